// Correlates linear templates with the blocks, and lists the scores that reach a threshold. No descriptor is built.
//
// In `score_windows` a tile is one template on 32 columns of windows by 4 * ROWS_PER_THREAD rows. A lane owns one
// column, so a warp's loads are contiguous, and ROWS_PER_THREAD rows of it. Those windows share most of their blocks:
// with the default descriptor, 22 loads of blocks and 4 of weights feed 120 multiplications.
//
// In `score_lone_windows` every scan has one window. A tile is one template on it, and threads share out its values.
#include "hits.cuh"
#include "lattice.cuh"

#ifndef ROWS_PER_THREAD
#define ROWS_PER_THREAD 8
#endif

constexpr int TILE_COLUMNS = WARP, TILE_ROWS = THREADS / TILE_COLUMNS * ROWS_PER_THREAD;
constexpr int QUADS = groups(BLOCKS_Y, 4), TEMPLATE_QUADS = BLOCK_LENGTH * BLOCKS_X * QUADS;
constexpr int UNROLLED_QUADS = ROWS_PER_THREAD > 1 ? QUADS : 1;
constexpr int UNROLLED_COLUMNS = BLOCKS_X * BLOCKS_Y <= 128 ? BLOCKS_X : 1;
// Three tiles at once leave a thread 168 registers. That is just enough for windows one block apart, of usual blocks.
constexpr int RESIDENT_TILES = WINDOW_STEP_Y * BLOCK_STEP_Y == 1 && BLOCK_LENGTH <= 36 ? 3 : 2;

// `weights` is [template][value][block column][block row, padded with zeros to whole quads].
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_TILES)
score_windows(Hit* __restrict__ hits, int* __restrict__ hit_counts, int capacity, const Origin* __restrict__ origins,
              const float* __restrict__ blocks, const float4* __restrict__ weights,
              const float* __restrict__ biases, int templates, float threshold, const Scan* __restrict__ scans,
              const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  const Scan scan = scans[tile.row];
  const int t = tile.number % templates, place = tile.number / templates;
  const int rows = scan.rows, columns = scan.columns, tiles_across = groups(columns, TILE_COLUMNS);
  const int top = place / tiles_across * TILE_ROWS + threadIdx.x / TILE_COLUMNS * ROWS_PER_THREAD;
  const int x = place % tiles_across * TILE_COLUMNS + threadIdx.x % TILE_COLUMNS;
  if (top >= rows || x >= columns) return;

  const int stride = scan.lattice_columns, last_row = scan.lattice_rows - 1;
  const float* plane = blocks + scan.blocks + x * WINDOW_STEP_X;
  weights += (long long)t * TEMPLATE_QUADS;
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

  const float bias = biases[t];
#pragma unroll
  for (int r = 0; r < ROWS_PER_THREAD; r++)
    if (top + r < rows && scores[r] + bias >= threshold)
      add_hit({(int)scan.first_window + (top + r) * columns + x, t, scores[r] + bias}, origins[tile.row].image, hits,
              hit_counts, capacity);
}

extern "C" __global__ void __launch_bounds__(THREADS)
score_lone_windows(Hit* __restrict__ hits, int* __restrict__ hit_counts, int capacity, const Origin* __restrict__ origins,
                   const float* __restrict__ blocks, const float4* __restrict__ weights,
                   const float* __restrict__ biases, int templates, float threshold, const Scan* __restrict__ scans,
                   const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ float warp_sums[THREADS / WARP];
  const Tile tile = own_tile(first_tiles, count);
  const Scan scan = scans[tile.row];
  const int t = tile.number, stride = scan.lattice_columns;
  float score = 0;
#pragma unroll 2
  for (int n = threadIdx.x; n < TEMPLATE_QUADS; n += THREADS) {
    const int column = n % BLOCKS_X, value = n / BLOCKS_X % BLOCK_LENGTH, quad = n / BLOCKS_X / BLOCK_LENGTH;
    const float4 loaded = weights[(long long)t * TEMPLATE_QUADS + (value * BLOCKS_X + column) * QUADS + quad];
    const float weight[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int k = 0; k < 4; k++) {
      const int row = min(4 * quad + k, BLOCKS_Y - 1) * BLOCK_STEP_Y;
      score += weight[k] * blocks[scan.blocks + ((row * BLOCK_LENGTH + value) * stride + column * BLOCK_STEP_X)];
    }
  }
  score = warp_total(score);
  if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = score;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < THREADS / WARP; warp++) score += warp_sums[warp];
  score += biases[t];
  if (score >= threshold)
    add_hit({(int)scan.first_window, t, score}, origins[tile.row].image, hits, hit_counts, capacity);
}
