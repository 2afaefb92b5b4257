// From cells to normalised blocks, and from those to the descriptors or the scores of windows.
//
// In `normalise_cells` a warp takes one block, and in `score_blocks` one window and template; its lanes take
// neighbouring values.
// In `copy_blocks` a tile is COPY_TILE consecutive values of one window.
#include "hits.cuh"
#include "skimage.cuh"
#include "skimage_norms.cuh"

#ifndef BLOCKS_Y
#define BLOCKS_Y 5  // blocks in a window
#define BLOCKS_X 3
#endif

constexpr int COPY_TILE = 16 * THREADS, LENGTH = BLOCKS_Y * BLOCKS_X * BLOCK_LENGTH;

// The sum of `term(k)` for every k below `count`, in each lane.
template <class Term>
__device__ __forceinline__ float warp_sum(int count, Term term) {
  float sum = 0;
#pragma unroll 4
  for (int k = threadIdx.x % WARP; k < count; k += WARP) sum += term(k);
  return warp_total(sum);
}

// `row_cells[CELLS_Y * y + i]` is row i of the cells of the blocks in row y, and likewise for columns.
extern "C" __global__ void __launch_bounds__(THREADS)
normalise_cells(float* __restrict__ blocks, const float* __restrict__ cells, const int* __restrict__ row_cells,
                const int* __restrict__ column_cells, const Patch* __restrict__ patches,
                const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Patch patch = patches[tile.row];
  const int n = tile.number * (THREADS / WARP) + threadIdx.x / WARP;
  const Place block = place(n, patch.block_rows, patch.block_columns);
  if (block.image >= patch.images) return;

  const auto value = [&](int k) {
    const int y = row_cells[block.y * CELLS_Y + k / BINS / CELLS_X], x = column_cells[block.x * CELLS_X + k / BINS % CELLS_X];
    return cells[patch.cells + ((block.image * patch.cell_rows + y) * patch.cell_columns + x) * BINS + k % BINS];
  };
  const Scales scales = Scales::of([&](auto term) { return warp_sum(BLOCK_LENGTH, [&](int k) { return term(value(k)); }); });
  for (int k = threadIdx.x % WARP; k < BLOCK_LENGTH; k += WARP)
    blocks[patch.blocks + (long long)n * BLOCK_LENGTH + k] = scales.apply(value(k));
}

// Where value k of a window is. `row_blocks[BLOCKS_Y * y + i]` is row i of the blocks of the windows in row y.
__device__ __forceinline__ long long value_index(const Patch& patch, Place window, int k,
                                                 const int* __restrict__ row_blocks,
                                                 const int* __restrict__ column_blocks) {
  const int y = row_blocks[window.y * BLOCKS_Y + k / BLOCK_LENGTH / BLOCKS_X];
  const int x = column_blocks[window.x * BLOCKS_X + k / BLOCK_LENGTH % BLOCKS_X];
  const int block = (window.image * (int)patch.block_rows + y) * (int)patch.block_columns + x;
  return patch.blocks + (long long)block * BLOCK_LENGTH + k % BLOCK_LENGTH;
}

// `features` has a row for each window of the launch.
extern "C" __global__ void __launch_bounds__(THREADS)
copy_blocks(float* __restrict__ features, const float* __restrict__ blocks, const int* __restrict__ row_blocks,
            const int* __restrict__ column_blocks, const Patch* __restrict__ patches,
            const int* __restrict__ first_tiles, const int* __restrict__ count) {
  constexpr int PARTS = (LENGTH - 1) / COPY_TILE + 1;
  const Tile tile = own_tile(first_tiles, count);
  const Patch patch = patches[tile.row];
  const Place window = place(tile.number / PARTS, patch.rows, patch.columns);
  const int first = tile.number % PARTS * COPY_TILE;
  float* const part = features + (long long)(blockIdx.x / PARTS) * LENGTH + first;
  for (int k = threadIdx.x; k < min(COPY_TILE, LENGTH - first); k += THREADS)
    part[k] = blocks[value_index(patch, window, first + k, row_blocks, column_blocks)];
}

// The second bound allows 64 registers. Left to itself, the compiler spills to get down to 32.
extern "C" __global__ void __launch_bounds__(THREADS, 8)
score_blocks(float* __restrict__ scores, const long long* __restrict__ first_scores, int templates,
             const Origin* __restrict__ origins, const float* __restrict__ blocks, const float* __restrict__ weights,
             const float* __restrict__ biases,
             const int* __restrict__ row_blocks, const int* __restrict__ column_blocks,
             const Patch* __restrict__ patches, const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  const Patch patch = patches[tile.row];
  const int t = tile.number % templates, n = tile.number / templates * (THREADS / WARP) + threadIdx.x / WARP;
  const Place window = place(n, patch.rows, patch.columns);
  if (window.image >= patch.images) return;

  weights += (long long)t * LENGTH;
  const float score = biases[t] + warp_sum(LENGTH, [&](int k) {
    return weights[k] * blocks[value_index(patch, window, k, row_blocks, column_blocks)];
  });
  if (threadIdx.x % WARP == 0)
    Scores{scores, first_scores, templates}.of_window(origins[tile.row], patch.first_window + n)[t] = score;
}
