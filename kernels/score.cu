// Correlates a linear template with the blocks, and lists the windows that reach a threshold. No descriptor is built.
//
// A tile is 32 columns of windows by 4 * ROWS_PER_THREAD rows. A lane owns one column, so a warp's loads are
// contiguous, and ROWS_PER_THREAD rows of it. Those windows share most of their blocks: with the default descriptor,
// 22 loads of blocks and 4 of weights feed 120 multiplications.
#include "hits.cuh"
#include "lattice.cuh"

#ifndef ROWS_PER_THREAD
#define ROWS_PER_THREAD 8
#endif

constexpr int TILE_COLUMNS = 32, TILE_ROWS = THREADS / TILE_COLUMNS * ROWS_PER_THREAD;
constexpr int QUADS = groups(BLOCKS_Y, 4);
constexpr int UNROLLED_QUADS = ROWS_PER_THREAD > 1 ? QUADS : 1;
constexpr int UNROLLED_COLUMNS = BLOCKS_X * BLOCKS_Y <= 128 ? BLOCKS_X : 1;

// `weights` is [value][block column][block row, padded to whole quads].
extern "C" __global__ void __launch_bounds__(THREADS, BLOCK_STEP_Y == 1 ? 3 : 2)
score_windows(long long* __restrict__ hit_windows, float* __restrict__ hit_scores, int* __restrict__ hit_count,
              int capacity, const float* __restrict__ blocks, const float4* __restrict__ weights, float bias,
              float threshold, const Scan* __restrict__ scans, const int* __restrict__ first_tiles, int count) {
  const Tile tile = own_tile(first_tiles, count);
  const Scan scan = scans[tile.row];
  const int rows = scan.rows, columns = scan.columns, tiles_across = groups(columns, TILE_COLUMNS);
  const int top = tile.number / tiles_across * TILE_ROWS + threadIdx.x / TILE_COLUMNS * ROWS_PER_THREAD;
  const int x = tile.number % tiles_across * TILE_COLUMNS + threadIdx.x % TILE_COLUMNS;
  if (top >= rows || x >= columns) return;

  const int stride = scan.lattice_columns, last_row = scan.lattice_rows - 1;
  const float* plane = blocks + scan.blocks + x * WINDOW_STEP_X;
  float scores[ROWS_PER_THREAD] = {};
#pragma unroll 1
  for (int value = 0; value < BLOCK_LENGTH; value++, plane += stride)
#pragma unroll UNROLLED_COLUMNS
    for (int column = 0; column < BLOCKS_X; column++)
#pragma unroll UNROLLED_QUADS
      for (int quad = 0; quad < QUADS; quad++) {
        const float4 loaded = *weights++;
        const float weight[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (int k = 0; k < 4; k++)
#pragma unroll
          for (int r = 0; r < ROWS_PER_THREAD; r++)
            if (4 * quad + k < BLOCKS_Y) {
              // Windows below the scan read its last row, and are dropped.
              const int row = min(top * WINDOW_STEP_Y + (r * WINDOW_STEP_Y + (4 * quad + k) * BLOCK_STEP_Y), last_row);
              scores[r] += weight[k] * (plane + row * BLOCK_LENGTH * stride)[column * BLOCK_STEP_X];
            }
      }

#pragma unroll
  for (int r = 0; r < ROWS_PER_THREAD; r++)
    if (top + r < rows && scores[r] + bias >= threshold)
      add_hit(scan.first_window + (top + r) * columns + x, scores[r] + bias, hit_windows, hit_scores, hit_count, capacity);
}
