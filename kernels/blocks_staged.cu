// The same blocks as blocks_fused.cu, in plain steps through global memory, for geometries that do not fit its
// registers.
//
// A tile is THREADS consecutive items of one scan, with a thread for each: pixels in `store_votes`, cells of blocks in
// `sum_cells`, and blocks in `normalise_blocks`. Neighbouring threads take neighbouring columns.
#include "votes.cuh"

__device__ __forceinline__ int pixel_rows(const Scan& scan) { return (scan.lattice_rows - 1) * PITCH_Y + BLOCK_Y; }
__device__ __forceinline__ int pixel_columns(const Scan& scan) { return (scan.lattice_columns - 1) * PITCH_X + BLOCK_X; }

// `levels` is [row][column][channel], with a border of one pixel, as resize.cu stores it.
extern "C" __global__ void __launch_bounds__(THREADS)
store_votes(Vote* __restrict__ votes, const unsigned char* __restrict__ levels, const Scan* __restrict__ scans,
            const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Scan scan = scans[tile.row];
  const int n = tile.number * THREADS + threadIdx.x, y = n / pixel_columns(scan), x = n % pixel_columns(scan);
  if (y >= pixel_rows(scan)) return;

  const int width = pixel_columns(scan) + 2;
  const unsigned char* pixel = levels + (scan.levels + (y + 1) * width + x + 1) * CHANNELS;
  float dx[CHANNELS], dy[CHANNELS];
  for (int c = 0; c < CHANNELS; c++) {
    dx[c] = brightness(pixel[c + CHANNELS]) - brightness(pixel[c - CHANNELS]);
    dy[c] = brightness(pixel[c + width * CHANNELS]) - brightness(pixel[c - width * CHANNELS]);
  }
  votes[scan.votes + n] = vote(dx, dy, x >= scan.tie_column);
}

extern "C" __global__ void __launch_bounds__(THREADS, 8)
sum_cells(float* __restrict__ blocks, const Vote* __restrict__ votes, const float* __restrict__ row_weights,
          const float* __restrict__ column_weights, const Scan* __restrict__ scans,
          const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Scan scan = scans[tile.row];
  const int n = tile.number * THREADS + threadIdx.x, columns = scan.lattice_columns, stride = scan.stride;
  const int x = n % columns, cell = n / columns % (CELLS_X * CELLS_Y), y = n / columns / (CELLS_X * CELLS_Y);
  if (y >= scan.lattice_rows) return;

  const int cell_x = cell / CELLS_Y, cell_y = cell % CELLS_Y;
  const Vote* corner = votes + scan.votes + y * PITCH_Y * pixel_columns(scan) + x * PITCH_X;
  float* histogram = blocks + scan.blocks + (y * BLOCK_LENGTH + cell * BINS) * stride + x;
  for (int bin = 0; bin < BINS; bin++) histogram[bin * stride] = 0;
  for (int i = max(cell_y * CELL_Y - CELL_Y / 2, 0); i < BLOCK_Y && counts_toward(i, cell_y, CELL_Y); i++)
    for (int j = max(cell_x * CELL_X - CELL_X / 2, 0); j < BLOCK_X && counts_toward(j, cell_x, CELL_X); j++) {
      const Vote vote = corner[i * pixel_columns(scan) + j];
      const float weight = vote.magnitude * row_weights[cell_y * BLOCK_Y + i] * column_weights[cell_x * BLOCK_X + j];
      const float position = fmaxf(vote.angle - FIRST_CENTRE, 0), lower = floorf(position);
      const float upper_share = weight * (position - lower);
      histogram[bin_at(lower) * stride] += weight - upper_share;
      histogram[bin_at(lower + 1) * stride] += upper_share;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
normalise_blocks(float* __restrict__ blocks, float clip, const Scan* __restrict__ scans,
                 const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Scan scan = scans[tile.row];
  const int n = tile.number * THREADS + threadIdx.x, columns = scan.lattice_columns, stride = scan.stride;
  if (n / columns >= scan.lattice_rows) return;

  float* block = blocks + scan.blocks + n / columns * BLOCK_LENGTH * stride + n % columns;
  float energy = 0, clipped_energy = 0;
#pragma unroll 4
  for (int k = 0; k < BLOCK_LENGTH; k++) energy += block[k * stride] * block[k * stride];
  const float scale = first_scale(energy);
#pragma unroll 4
  for (int k = 0; k < BLOCK_LENGTH; k++) {
    const float value = block[k * stride] = fminf(block[k * stride] * scale, clip);
    clipped_energy += value * value;
  }
#pragma unroll 4
  for (int k = 0; k < BLOCK_LENGTH; k++) block[k * stride] *= second_scale(clipped_energy);
}
