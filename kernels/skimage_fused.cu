// From the pixels of crops, or of whole images, to their descriptors in one launch. Pixels have any strides.
//
// An image is cut into parts of PART_ROWS x PART_COLUMNS cells, which overlap so that each block lies in one of them.
// A crop is a single part. A tile is PARTS parts side by side, with a thread for each SPAN columns of their pixels,
// so loads are contiguous and no pixel is stored anywhere.
//   1. For each row of cells, a thread adds its pixels' votes to its own column of `column_sums`. Then a thread for each
//      cell and bin sums those across.
//   2. A thread finds the two scales of one block.
//   3. Neighbouring threads write neighbouring values of a row of blocks.
#include "skimage_gradient.cuh"
#include "skimage_norms.cuh"

#ifndef PARTS
#define PARTS 3
#define PART_ROWS 7
#define PART_COLUMNS 5
#define IS_CUT 0  // whether an image has several parts
#define SPAN 1    // it divides CELL_X
#define RUN 8     // the rows of pixels that a thread loads at once; it divides CELL_Y
#define ROW_STRIDE 47  // 0 if it is left to the launch. Knowing it saves two instructions for each load
#endif

constexpr int PART_HEIGHT = PART_ROWS * CELL_Y, PART_WIDTH = PART_COLUMNS * CELL_X, TILE_COLUMNS = PARTS * PART_COLUMNS;
constexpr int PART_BLOCKS_Y = PART_ROWS - CELLS_Y + 1, PART_BLOCKS_X = PART_COLUMNS - CELLS_X + 1;
constexpr int PART_THREADS = PART_WIDTH / SPAN, CELL_THREADS = CELL_X / SPAN;
constexpr int BLOCK_ROW = CELLS_X * BINS;  // the values of a block that lie together among the cells

struct alignas(16) Shared {
  float column_sums[BINS + 1][THREADS];  // the last row takes the votes for no bin
  float cells[PART_ROWS][TILE_COLUMNS * BINS];
  Scales scales[PART_BLOCKS_Y][PARTS][PART_BLOCKS_X];
  long long first_values[PARTS];  // where each part's first block goes
};

// A part's image, and its first cell. The last part of a row or a column moves back to end with the cells, and so
// writes some of its neighbour's blocks again, with the same bits.
__device__ __forceinline__ Place part_place(int part, int blocks_y, int blocks_x) {
  if (!IS_CUT) return {part, 0, 0};
  const Place at = place(part, groups(blocks_y, PART_BLOCKS_Y), groups(blocks_x, PART_BLOCKS_X));
  return {at.image, min(at.y * PART_BLOCKS_Y, blocks_y - PART_BLOCKS_Y), min(at.x * PART_BLOCKS_X, blocks_x - PART_BLOCKS_X)};
}

// One thread's columns of pixels.
struct Columns {
  const char* pixel;  // the first, in the next row that votes
  int row_stride, column_stride;
  int before, after;  // where the neighbours are. The gradient across an image's outline is zero, so there they mirror
  long long channel_stride;
  Level above[SPAN][CHANNELS], here[SPAN][CHANNELS];

  __device__ const char* moved(const char* from, int rows) const { return from + (long long)rows * row_stride; }
  __device__ Level level(const char* from, int rows, int c) const { return level_at(moved(from + c * channel_stride, rows)); }

  __device__ void begin(bool at_top) {
    for (int j = 0; j < SPAN; j++)
      for (int c = 0; c < CHANNELS; c++)
        above[j][c] = level(pixel + j * column_stride, at_top ? 1 : -1, c), here[j][c] = level(pixel + j * column_stride, 0, c);
  }

  // All loads come first, so that they are under way together.
  __device__ void vote(float* sums, bool to_bottom, const double* __restrict__ hypots) {
    const char* const past_the_run = moved(pixel, to_bottom ? RUN - 2 : RUN);
    Level down[RUN][SPAN][CHANNELS], across[RUN][SPAN][CHANNELS];
#pragma unroll
    for (int i = 0; i < RUN; i++)
#pragma unroll
      for (int c = 0; c < CHANNELS; c++) {
        Level row[SPAN + 2];
        row[0] = level(pixel + before, i, c), row[SPAN + 1] = level(pixel + after, i, c);
#pragma unroll
        for (int j = 0; j < SPAN; j++) {
          const int offset = j * column_stride;
          const Level below = i + 1 < RUN ? level(pixel + offset, i + 1, c) : level(past_the_run + offset, 0, c);
          down[i][j][c] = below - above[j][c];
          row[j + 1] = above[j][c] = here[j][c], here[j][c] = below;
        }
#pragma unroll
        for (int j = 0; j < SPAN; j++) across[i][j][c] = row[j + 2] - row[j];
      }
    pixel = moved(pixel, RUN);
#pragma unroll
    for (int n = 0; n < RUN * SPAN; n++) {
      const int i = n / SPAN, j = n % SPAN;
      Strongest strongest(down[i][j][0], across[i][j][0]);
#pragma unroll
      for (int c = 1; c < CHANNELS; c++) strongest.offer(down[i][j][c], across[i][j][c], hypots);
      sums[strongest.bin() * THREADS] += strongest.magnitude();
    }
  }
};

// Sums the columns of each cell, and clears them for the next row of cells.
__device__ __forceinline__ void close_row(float* cells, Shared& shared) {
#pragma unroll
  for (int first = 0; first < TILE_COLUMNS * BINS; first += THREADS) {
    const int n = first + threadIdx.x, cell = n % TILE_COLUMNS, bin = n / TILE_COLUMNS;
    if (bin >= BINS) return;
    float sum = -0.f;
#pragma unroll
    for (int j = 0; j < CELL_THREADS; j++) sum += shared.column_sums[bin][cell * CELL_THREADS + j];
#pragma unroll
    for (int j = 0; j < CELL_THREADS; j++) shared.column_sums[bin][cell * CELL_THREADS + j] = 0;
    cells[cell * BINS + bin] = sum * (1.f / CELL_Y / CELL_X);
  }
}

__device__ __forceinline__ void find_scales(Shared& shared) {
  for (int n = threadIdx.x; n < PART_BLOCKS_Y * PARTS * PART_BLOCKS_X; n += THREADS) {
    const int x = n % PART_BLOCKS_X, part = n / PART_BLOCKS_X % PARTS, y = n / PART_BLOCKS_X / PARTS;
    const int first = (part * PART_COLUMNS + x) * BINS;
    shared.scales[y][part][x] = Scales::of([&](auto term) {
      float sum = 0;
#pragma unroll 1
      for (int i = 0; i < CELLS_Y; i++)
#pragma unroll
        for (int k = 0; k < BLOCK_ROW; k++) sum += term(shared.cells[y + i][first + k]);
      return sum;
    });
  }
}

// Rows of blocks are `row_length` apart in `features`.
__device__ __forceinline__ void write_blocks(float* __restrict__ features, int row_length, int parts, const Shared& shared) {
#pragma unroll 1
  for (int n = threadIdx.x; n < PART_BLOCKS_X * BLOCK_LENGTH; n += THREADS) {
    const int x = n / BLOCK_LENGTH, i = n % BLOCK_LENGTH / BLOCK_ROW, first = x * BINS + n % BLOCK_ROW;
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
      if (part >= parts) break;
      float* const target = features + shared.first_values[part] + n;
#pragma unroll
      for (int y = 0; y < PART_BLOCKS_Y; y++)
        target[y * row_length] = shared.scales[y][part][x].apply(shared.cells[y + i][part * PART_COLUMNS * BINS + first]);
    }
  }
}

// `parts` counts those of all the images. `*flag` is raised by any pixel that is not allowed. Strides are in bytes.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
fused_descriptors(float* __restrict__ features, int* flag, const char* __restrict__ pixels, long long image_stride,
                  int row_stride, int column_stride, long long channel_stride, int height, int width, int parts,
                  const double* __restrict__ hypots) {
  __shared__ Shared shared;
  if (ROW_STRIDE) row_stride = ROW_STRIDE;
  const int t = threadIdx.x, own_parts = min(parts - (int)blockIdx.x * PARTS, PARTS), own_part = t / PART_THREADS;
  const int blocks_y = IS_CUT ? height / CELL_Y - CELLS_Y + 1 : PART_BLOCKS_Y;
  const int blocks_x = IS_CUT ? width / CELL_X - CELLS_X + 1 : PART_BLOCKS_X;
  // Spare threads repeat the last part, which costs less than a branch in the loop. Nothing of theirs is written.
  const Place part = part_place(blockIdx.x * PARTS + min(own_part, own_parts - 1), blocks_y, blocks_x);
  if (t % PART_THREADS == 0 && own_part < PARTS)
    shared.first_values[own_part] = (((long long)part.image * blocks_y + part.y) * blocks_x + part.x) * BLOCK_LENGTH;
  for (int bin = 0; bin <= BINS; bin++) shared.column_sums[bin][t] = 0;

  const int top = part.y * CELL_Y, in_part = t % PART_THREADS * SPAN, x = part.x * CELL_X + in_part;
  pixels += part.image * image_stride + (long long)top * row_stride + (long long)x * column_stride;
  if (IS_FLOAT)  // the pixels that fill no cell count too, so the check reaches up to a cell past the part
    for (int j = 0; j < SPAN; j++) {
      const int rows = min(height - top, PART_HEIGHT + CELL_Y - 1);
      check_column(flag, pixels + j * column_stride, rows, row_stride, channel_stride);
      if (in_part + j < CELL_X && x + j + PART_WIDTH < width)
        check_column(flag, pixels + (long long)(j + PART_WIDTH) * column_stride, rows, row_stride, channel_stride);
    }

  const int before = x > 0 ? -column_stride : column_stride, after = (x + SPAN < width ? SPAN : SPAN - 2) * column_stride;
  Columns column = {pixels, row_stride, column_stride, before, after, channel_stride};
  column.begin(top == 0);
#pragma unroll 1
  for (int row = 0; row < PART_ROWS; row++) {
#pragma unroll 1
    for (int y = RUN; y <= CELL_Y; y += RUN) column.vote(&shared.column_sums[0][t], top + row * CELL_Y + y == height, hypots);
    __syncthreads();
    close_row(shared.cells[row], shared);
    __syncthreads();
  }
  find_scales(shared);
  __syncthreads();
  write_blocks(features, blocks_x * BLOCK_LENGTH, own_parts, shared);
}
