// Correlates linear templates with the blocks. No descriptor is built.
//
// In `score_windows` a lane owns a patch of PATCH_ROWS x 4 windows, for a group of templates. The windows of a patch
// share most of their blocks, and all of them share the weights: with the default descriptor, 81 loads of 16 bytes feed
// 1,680 multiplications. A tile is WARP patches, numbered row by row through a scan, and its warps share out the values
// of a block, so that a single frame has enough warps for a large GPU. Windows that overhang the scan read whatever
// follows its blocks, and are dropped.
//
// In `score_lone_windows` every scan has one window. A tile is one template on it, and threads share out its values.
#include "hits.cuh"
#include "lattice.cuh"

#ifndef PATCH_ROWS
#define PATCH_ROWS 4
#define GROUP_TEMPLATES 1
#define STEP_ROWS 15  // the rows of a template that one step of the loop takes; it divides BLOCKS_Y
#endif

constexpr int QUAD = 4, WARPS = 4;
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

// `weights` is [group][value][step][row of the step][block column][template], with each step in whole quads.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_TILES)
score_windows(float* __restrict__ scores, const long long* __restrict__ first_scores, int templates,
              const Origin* __restrict__ origins, const float* __restrict__ blocks, const float4* __restrict__ weights,
              const float* __restrict__ biases, const Scan* __restrict__ scans, const int* __restrict__ first_tiles,
              const int* __restrict__ count) {
  __shared__ float4 partial_sums[WARPS][PATCH_ROWS][WARP];
  const Tile tile = own_tile(first_tiles, count);
  const Scan& scan = scans[tile.row];
  const int group_count = groups(templates, GROUP_TEMPLATES), group = tile.number % group_count;
  const int rows = scan.rows, columns = scan.columns, patches_across = groups(columns, QUAD);
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, patch = tile.number / group_count * WARP + lane;
  const int top = patch / patches_across * PATCH_ROWS, left = patch % patches_across * QUAD;

  PatchScores sums = {};
  if (top < rows) {
    const int value_quads = (int)scan.stride / QUAD, row_quads = BLOCK_LENGTH * value_quads;
    const float4* const corner = (const float4*)(blocks + scan.blocks + left * WINDOW_STEP_X) + top * WINDOW_STEP_Y * row_quads;
    weights += (long long)group * BLOCK_LENGTH * STEPS * STEP_QUADS;
#pragma unroll 1
    for (int value = warp; value < BLOCK_LENGTH; value += WARPS)
#pragma unroll 1
      for (int step = 0; step < STEPS; step++)
        add_step(sums, corner + (value * value_quads + step * STEP_ROWS * BLOCK_STEP_Y * row_quads), row_quads,
                 weights + (value * STEPS + step) * STEP_QUADS);
  }

  // Warp r adds up row r of the patches.
#pragma unroll
  for (int t = 0; t < GROUP_TEMPLATES; t++) {
    const int model = group * GROUP_TEMPLATES + t;
    if (model >= templates) return;
    if (t > 0) __syncthreads();
#pragma unroll
    for (int r = 0; r < PATCH_ROWS; r++) partial_sums[warp][r][lane] = {sums[t][r][0], sums[t][r][1], sums[t][r][2], sums[t][r][3]};
    __syncthreads();
    if (warp >= PATCH_ROWS || top + warp >= rows) continue;
    const int first_window = (int)scan.first_window + (top + warp) * columns + left;
    float* const own = Scores{scores, first_scores, templates}.of_window(origins[tile.row], first_window) + model;
    const auto sum_of = [&](int other_warp, int j) { return part(partial_sums[other_warp][warp][lane], j); };
#pragma unroll
    for (int j = 0; j < QUAD; j++)
      if (left + j < columns) own[j * templates] = (sum_of(0, j) + sum_of(1, j)) + (sum_of(2, j) + sum_of(3, j)) + biases[model];
  }
}

// `weights` is [template][value], with the values in the order in which a window's blocks lie.
extern "C" __global__ void __launch_bounds__(THREADS)
score_lone_windows(float* __restrict__ scores, const long long* __restrict__ first_scores, int templates,
                   const Origin* __restrict__ origins, const float* __restrict__ blocks,
                   const float* __restrict__ weights, const float* __restrict__ biases, const Scan* __restrict__ scans,
                   const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ float warp_sums[WARPS];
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
  for (int warp = 1; warp < WARPS; warp++) score += warp_sums[warp];
  Scores{scores, first_scores, templates}.of_window(origins[tile.row], scan.first_window)[t] = score + biases[t];
}
