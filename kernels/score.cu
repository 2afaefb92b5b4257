// Correlates linear templates with the blocks, and lists the scores that reach a threshold. No descriptor is built.
//
// In `score_windows` a thread owns a patch of PATCH_ROWS x 4 windows, for a group of templates. Patches are numbered row
// by row through a scan, so only its last tile is partly empty. The windows of a patch share most of their blocks, and
// all of them share the weights: with the default descriptor, 81 loads of 16 bytes feed 1,680 multiplications.
// Windows that overhang the scan read whatever follows its blocks, and are dropped.
//
// In `score_lone_windows` every scan has one window. A tile is one template on it, and threads share out its values.
#include "hits.cuh"
#include "lattice.cuh"

#ifndef PATCH_ROWS
#define PATCH_ROWS 4
#define GROUP_TEMPLATES 1
#define STEP_ROWS 15  // the rows of a template that one step of the loop takes; it divides BLOCKS_Y
#endif

constexpr int QUAD = 4;
// Three tiles at once leave a thread 168 registers. Windows that are not one block apart share less, and need more.
constexpr int RESIDENT_TILES = WINDOW_STEP_Y * BLOCK_STEP_Y * WINDOW_STEP_X * BLOCK_STEP_X == 1 ? 3 : 2;
constexpr int PATCH_QUADS = groups((QUAD - 1) * WINDOW_STEP_X + (BLOCKS_X - 1) * BLOCK_STEP_X + 1, QUAD);
constexpr int WEIGHTS_IN_A_ROW = BLOCKS_X * GROUP_TEMPLATES, STEP_QUADS = groups(STEP_ROWS * WEIGHTS_IN_A_ROW, QUAD);
constexpr int STEPS = BLOCKS_Y / STEP_ROWS, LENGTH = BLOCKS_Y * BLOCK_LENGTH * BLOCKS_X;

typedef float PatchScores[GROUP_TEMPLATES][PATCH_ROWS][QUAD];

__device__ __forceinline__ float part(const float4& quad, int n) {
  return n == 0 ? quad.x : n == 1 ? quad.y : n == 2 ? quad.z : quad.w;
}

// Adds one value of STEP_ROWS rows of blocks. Lattice rows are `row_quads` apart.
__device__ __forceinline__ void add_step(PatchScores& scores, const float4* __restrict__ corner, int row_quads,
                                         const float4* __restrict__ weights) {
  float4 under[STEP_ROWS][PATCH_ROWS][PATCH_QUADS];  // [i][r] lies under row i of the windows in row r
  float4 weight_quad;
#pragma unroll
  for (int i = 0; i < STEP_ROWS; i++) {
#pragma unroll
    for (int r = 0; r < PATCH_ROWS; r++) {
      const bool lower_window_had_it = i >= WINDOW_STEP_Y && r + BLOCK_STEP_Y < PATCH_ROWS;
      const float4* row = corner + (r * WINDOW_STEP_Y + i * BLOCK_STEP_Y) * row_quads;
#pragma unroll
      for (int q = 0; q < PATCH_QUADS; q++)
        under[i][r][q] = lower_window_had_it ? under[i - WINDOW_STEP_Y][r + BLOCK_STEP_Y][q] : row[q];
    }
#pragma unroll
    for (int n = 0; n < WEIGHTS_IN_A_ROW; n++) {
      const int place = i * WEIGHTS_IN_A_ROW + n, column = n / GROUP_TEMPLATES, t = n % GROUP_TEMPLATES;
      if (place % QUAD == 0) weight_quad = weights[place / QUAD];
#pragma unroll
      for (int window = 0; window < PATCH_ROWS * QUAD; window++) {
        const int r = window / QUAD, j = window % QUAD, x = j * WINDOW_STEP_X + column * BLOCK_STEP_X;
        scores[t][r][j] += part(weight_quad, place % QUAD) * part(under[i][r][x / QUAD], x % QUAD);
      }
    }
  }
}

// `weights` is [group][step][value][row of the step][block column][template], with each step's value in whole quads.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_TILES)
score_windows(Hit* __restrict__ hits, int* __restrict__ hit_counts, int capacity, const Origin* __restrict__ origins,
              const float* __restrict__ blocks, const float4* __restrict__ weights,
              const float* __restrict__ biases, int templates, float threshold, const Scan* __restrict__ scans,
              const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  const Scan& scan = scans[tile.row];
  const int group_count = groups(templates, GROUP_TEMPLATES), group = tile.number % group_count;
  const int rows = scan.rows, columns = scan.columns, patches_across = groups(columns, QUAD);
  const int patch = tile.number / group_count * THREADS + threadIdx.x;
  const int top = patch / patches_across * PATCH_ROWS, left = patch % patches_across * QUAD;
  if (top >= rows) return;

  const int value_quads = (int)scan.stride / QUAD, row_quads = BLOCK_LENGTH * value_quads;
  const float4* corner = (const float4*)(blocks + scan.blocks + left * WINDOW_STEP_X) + top * WINDOW_STEP_Y * row_quads;
  weights += (long long)group * STEPS * BLOCK_LENGTH * STEP_QUADS;
  PatchScores scores = {};
#pragma unroll 1
  for (int step = 0; step < STEPS; step++, corner += (STEP_ROWS * BLOCK_STEP_Y - 1) * row_quads)
#pragma unroll 1
    for (int value = 0; value < BLOCK_LENGTH; value++, corner += value_quads, weights += STEP_QUADS)
      add_step(scores, corner, row_quads, weights);

  const int image = origins[tile.row].image, first_window = (int)scan.first_window + top * columns + left;
#pragma unroll
  for (int t = 0; t < GROUP_TEMPLATES; t++) {
    const int model = group * GROUP_TEMPLATES + t;
    if (model >= templates) return;
    const float bias = biases[model];
#pragma unroll
    for (int window = 0; window < PATCH_ROWS * QUAD; window++) {
      const int r = window / QUAD, j = window % QUAD;
      const float score = scores[t][r][j] + bias;
      if (score >= threshold && top + r < rows && left + j < columns)
        add_hit({first_window + r * columns + j, model, score}, image, hits, hit_counts, capacity);
    }
  }
}

// `weights` is [template][value], with the values in the order in which a window's blocks lie.
extern "C" __global__ void __launch_bounds__(THREADS)
score_lone_windows(Hit* __restrict__ hits, int* __restrict__ hit_counts, int capacity, const Origin* __restrict__ origins,
                   const float* __restrict__ blocks, const float* __restrict__ weights,
                   const float* __restrict__ biases, int templates, float threshold, const Scan* __restrict__ scans,
                   const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ float warp_sums[THREADS / WARP];
  const Tile tile = own_tile(first_tiles, count);
  const Scan scan = scans[tile.row];
  const int t = tile.number;
  float score = 0;
#pragma unroll 8
  for (int n = threadIdx.x; n < LENGTH; n += THREADS) score += weights[(long long)t * LENGTH + n] * blocks[scan.blocks + n];
  score = warp_total(score);
  if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = score;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < THREADS / WARP; warp++) score += warp_sums[warp];
  score += biases[t];
  if (score >= threshold)
    add_hit({(int)scan.first_window, t, score}, origins[tile.row].image, hits, hit_counts, capacity);
}
