// From packed pixels to normalised blocks in one pass. No per-pixel value reaches global memory.
//
// A tile is `tile_rows` x TILE_COLUMNS lattice points of one scan. Thread t owns pixel column t of the tile and walks
// down it in bands of PITCH_Y rows. For each band:
//   1. It resizes its pixels, and shows them to its two neighbours in shared memory.
//   2. It adds its votes to the column sums, held in registers, of the OPEN rows of blocks that cover the band.
//      Every bin gets a share, mostly zero: that is cheaper than indexing memory by bin, and needs no atomics.
//   3. The oldest open row is now complete. Its column sums go to shared memory, where a thread sums one plane (a bin of
//      a row of cells) across a RUN of blocks.
//   4. When HELD_ROWS rows of blocks have gathered, a thread normalises one block.
#include "tiles.cuh"
#include "votes.cuh"

#ifndef TILE_THREADS
#define TILE_THREADS 128
#define TILE_COLUMNS 15
#define MOST_TILE_ROWS 32
#define HELD_ROWS 8
#define RUN 3
#define ROW_WEIGHTS 1  // [cell][pixel of the block]. As literals they take neither loads nor registers
#define COLUMN_WEIGHTS 1
#endif

constexpr int OPEN = groups(BLOCK_Y, PITCH_Y), PLANES = CELLS_Y * BINS;
constexpr int RUNS = groups(TILE_COLUMNS, RUN), RUN_COLUMNS = (RUNS * RUN - 1) * PITCH_X + BLOCK_X;
// A multiprocessor holds this many threads at least, which sets how many registers each may use: 128, 168 or 255.
constexpr int HELD_VALUES = OPEN * (PLANES + CELLS_Y) + (PITCH_Y + 2) * CHANNELS;
constexpr int RESIDENT_THREADS = HELD_VALUES <= 76 ? 512 : HELD_VALUES <= 100 ? 384 : 256;

constexpr int STRIP_ROWS = strip_rows(PITCH_Y);

struct alignas(16) Shared {
  float column_sums[PLANES][padded(RUN_COLUMNS > TILE_THREADS ? RUN_COLUMNS : TILE_THREADS)];
  float held_blocks[HELD_ROWS * TILE_COLUMNS][padded(BLOCK_LENGTH)];
  RowTap row_taps[(MOST_TILE_ROWS + OPEN - 1) * PITCH_Y + 2];
  Strip<float, STRIP_ROWS> band[PITCH_Y / STRIP_ROWS][CHANNELS][TILE_THREADS + 2];  // with the column on either side of the tile
  float brightness[256];
};

__device__ constexpr float row_weight(int cell, int pixel) {
  constexpr float weights[CELLS_Y * BLOCK_Y] = {ROW_WEIGHTS};
  return pixel < BLOCK_Y ? weights[cell * BLOCK_Y + pixel] : 0;
}

__device__ constexpr float column_weight(int cell, int pixel) {
  constexpr float weights[CELLS_X * BLOCK_X] = {COLUMN_WEIGHTS};
  return weights[cell * BLOCK_X + pixel];
}

__device__ __forceinline__ void resize(float (&values)[CHANNELS], int row, ColumnTap column, const Shared& shared) {
  unsigned sums[CHANNELS];
  resample_unrounded(shared.row_taps[row], column, sums);
  // One instruction picks the level out of the sum, and multiplies it by the size of a float.
  for (int c = 0; c < CHANNELS; c++) values[c] = *(const float*)((const char*)shared.brightness + __dp2a_hi(4u, sums[c], 0u));
}

// [k] is the row of blocks that began k bands ago. Entry n of a cell sums the votes for position n and all above it. A
// vote's share in that is one saturated subtraction; its share in one bin would be three.
typedef float ColumnSums[OPEN][CELLS_Y][BINS + 1];

__device__ __forceinline__ void add_vote(ColumnSums& sums, Vote vote, int row) {
#pragma unroll
  for (int n = 0; n <= BINS; n++) {
    const float share = n ? saturated_fma(vote.angle, 1, 1 - n - FIRST_CENTRE) : 1.f;
#pragma unroll
    for (int k = 0; k < OPEN; k++)
#pragma unroll
      for (int cell = 0; cell < CELLS_Y; cell++)
        if (const float weight = row_weight(cell, k * PITCH_Y + row))
          sums[k][cell][n] = fmaf(share, __fmul_rn(vote.magnitude, weight), sums[k][cell][n]);
  }
}

// The oldest open row of blocks has been published, and makes way for a new one.
__device__ __forceinline__ void open_row(ColumnSums& sums) {
#pragma unroll
  for (int cell = 0; cell < CELLS_Y; cell++)
#pragma unroll
    for (int n = 0; n <= BINS; n++) {
#pragma unroll
      for (int k = OPEN - 1; k > 0; k--) sums[k][cell][n] = sums[k - 1][cell][n];
      sums[0][cell][n] = 0;
    }
}

// Rounding keeps the sums in order, so no bin is negative.
__device__ __forceinline__ void publish_row(const ColumnSums& sums, Shared& shared) {
#pragma unroll
  for (int cell = 0; cell < CELLS_Y; cell++) {
    const float(&oldest)[BINS + 1] = sums[OPEN - 1][cell];
#pragma unroll
    for (int n = 0; n < BINS; n++)
      shared.column_sums[cell * BINS + bin_at(n)][threadIdx.x] = oldest[n] - oldest[n + 1] + (n ? -0.f : oldest[BINS]);
  }
}

// Step 3, for the first `count` blocks of the tile.
__device__ __forceinline__ void sum_across(int held_row, int count, Shared& shared) {
#pragma unroll 1
  for (int item = threadIdx.x; item < RUNS * PLANES; item += TILE_THREADS) {
    const int first = item / PLANES * RUN, plane = item % PLANES;
    if (first >= count) return;
    const float* const columns = shared.column_sums[plane] + first * PITCH_X;
    float cells[RUN][CELLS_X] = {};
#pragma unroll
    for (int block = 0; block < RUN; block++)
#pragma unroll
      for (int i = 0; i < BLOCK_X; i++)
#pragma unroll
        for (int cell = 0; cell < CELLS_X; cell++)
          if (const float weight = column_weight(cell, i))
            cells[block][cell] = fmaf(weight, columns[block * PITCH_X + i], cells[block][cell]);
#pragma unroll
    for (int block = 0; block < RUN; block++)
#pragma unroll
      for (int cell = 0; cell < CELLS_X; cell++)
        if (TILE_COLUMNS % RUN == 0 || first + block < TILE_COLUMNS)
          shared.held_blocks[held_row * TILE_COLUMNS + first + block][cell * PLANES + plane] = cells[block][cell];
  }
}

// Step 4, for so many of the held rows and columns. A block's values are `stride` apart from `first_block` on.
__device__ __forceinline__ void normalise(float* __restrict__ first_block, int stride, int rows, int columns, float clip,
                                          const Shared& shared) {
  constexpr int UNROLLED = BLOCK_LENGTH <= 48 ? BLOCK_LENGTH : 4;  // a longer block is read thrice, to spare registers
  const int row = threadIdx.x / TILE_COLUMNS, column = threadIdx.x % TILE_COLUMNS;
  if (row >= rows || column >= columns) return;
  const float* const values = shared.held_blocks[threadIdx.x];
  float energy = 0, clipped_energy = 0;
#pragma unroll UNROLLED
  for (int n = 0; n < BLOCK_LENGTH; n++) energy = fmaf(values[n], values[n], energy);
  const float first = first_scale(energy), most = __fdividef(clip, first);
#pragma unroll UNROLLED
  for (int n = 0; n < BLOCK_LENGTH; n++) clipped_energy = fmaf(fminf(values[n], most), fminf(values[n], most), clipped_energy);
  const float scale = first * second_scale(clipped_energy * first * first);
  float* block = first_block + row * BLOCK_LENGTH * stride + column;
#pragma unroll UNROLLED
  for (int n = 0; n < BLOCK_LENGTH; n++, block += stride) *block = fminf(values[n], most) * scale;
}

extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_THREADS / TILE_THREADS)
fused_blocks(float* __restrict__ blocks, const Pixel* __restrict__ pixels, const int* __restrict__ taps, float clip,
             int tile_rows, const Scan* __restrict__ scans, const Origin* __restrict__ origins,
             const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ Shared shared;
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Scan scan = scans[tile.row];
  const Origin origin = origins[tile.row];
  const int t = threadIdx.x, lattice_columns = scan.lattice_columns, stride = scan.stride;
  const int tiles_across = groups(lattice_columns, TILE_COLUMNS);
  const int top = tile.number / tiles_across * tile_rows, left = tile.number % tiles_across * TILE_COLUMNS;
  const int rows = min(tile_rows, (int)scan.lattice_rows - top), columns = min(TILE_COLUMNS, lattice_columns - left);
  const int height = (rows - 1) * PITCH_Y + BLOCK_Y, width = (columns - 1) * PITCH_X + BLOCK_X, bands = rows + OPEN - 1;

  // Pixel n has the tap n + 1. The last band may overhang the blocks.
  for (int n = t; n < bands * PITCH_Y + 2; n += TILE_THREADS)
    shared.row_taps[n] = row_tap(taps[scan.row_taps + top * PITCH_Y + min(n, height + 1)], origin);
  for (int level = t; level < 256; level += TILE_THREADS) shared.brightness[level] = brightness(level);
  const int* const column_taps = taps + scan.column_taps + left * PITCH_X;
  const ColumnTap own_tap = column_tap(column_taps[min(t, width) + 1], pixels);
  // The last threads, which have the least to do in step 3, also resize a pixel on one side of the tile.
  const int outer_row = (TILE_THREADS - 1 - t) / 2, outer_column = t % 2 ? width + 1 : 0;
  const ColumnTap outer_tap = column_tap(column_taps[outer_column], pixels);
  const int last_wins = left * PITCH_X + t >= scan.tie_column;
  float* const first_block = blocks + scan.blocks + top * BLOCK_LENGTH * stride + left;
  __syncthreads();

  float last_rows[2][CHANNELS];  // of this thread's column, so far
  for (int row = 0; row < 2; row++) resize(last_rows[row], row, own_tap, shared);
  ColumnSums sums = {};
  for (int band = 0, held = 0;; band++) {
    if (outer_row < PITCH_Y && band < bands) {
      float outer[CHANNELS];
      resize(outer, band * PITCH_Y + outer_row + 1, outer_tap, shared);
      for (int c = 0; c < CHANNELS; c++)
        shared.band[outer_row / STRIP_ROWS][c][outer_column].rows[outer_row % STRIP_ROWS] = outer[c];
    }
    const bool works = t < width && band < bands;
    float own[PITCH_Y + 2][CHANNELS];  // from the row above the band to the row below it
    if (works) {
      for (int c = 0; c < CHANNELS; c++) own[0][c] = last_rows[0][c], own[1][c] = last_rows[1][c];
#pragma unroll
      for (int row = 0; row < PITCH_Y; row++) resize(own[row + 2], band * PITCH_Y + row + 2, own_tap, shared);
#pragma unroll
      for (int row = 0; row < PITCH_Y; row++)
        for (int c = 0; c < CHANNELS; c++) shared.band[row / STRIP_ROWS][c][t + 1].rows[row % STRIP_ROWS] = own[row + 1][c];
    }
    __syncthreads();
    if (works) {
      open_row(sums);
#pragma unroll
      for (int row = 0; row < PITCH_Y; row++) {
        float dx[CHANNELS], dy[CHANNELS];
        for (int c = 0; c < CHANNELS; c++) {
          const auto* const strips = shared.band[row / STRIP_ROWS][c] + t;
          dx[c] = strips[2].rows[row % STRIP_ROWS] - strips[0].rows[row % STRIP_ROWS];
          dy[c] = own[row + 2][c] - own[row][c];
        }
        add_vote(sums, vote(dx, dy, last_wins), row);
      }
      publish_row(sums, shared);
      for (int c = 0; c < CHANNELS; c++) last_rows[0][c] = own[PITCH_Y][c], last_rows[1][c] = own[PITCH_Y + 1][c];
    }
    if (held == HELD_ROWS || band == bands) {
      normalise(first_block + (band - (OPEN - 1) - held) * BLOCK_LENGTH * stride, stride, held, columns, clip, shared);
      held = 0;
    }
    if (band == bands) return;
    __syncthreads();
    if (band >= OPEN - 1) sum_across(held++, columns, shared);
  }
}
