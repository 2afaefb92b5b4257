// One convolution of a second stage, with its ReLU and its pooling, for all the slots that are in use.
//
// A thread takes GROUP filters at POSITIONS positions. If those are pooled they make one point, and share most of their
// loads. If not, they lie a warp's width apart. Either way, neighbouring lanes take neighbouring points, and all of a
// warp's lanes take the same filters. The result is stored as [slot][channel][row][column].
#include "batch.cuh"

#ifndef FILTERS
#define FILTERS 32
#define GROUP 16
#define SIDE 3
#define POOLS 1
#define SOURCE_CHANNELS 32
#define SOURCE_LENGTH 4608
#define ROW_STRIDE 12  // in the source
#define CHANNEL_STRIDE 144
#define TARGET_ROWS 5
#define TARGET_COLUMNS 5
#endif

constexpr int POSITIONS = 4, POINTS = TARGET_ROWS * TARGET_COLUMNS;
constexpr int THREAD_POINTS = POOLS ? 1 : POSITIONS, POOLING = POOLS ? 2 : 1;
constexpr int UNROLLED_CHANNELS = SIDE == 1 ? 4 : 1, UNROLLED_ROWS = SIDE <= 3 ? SIDE : 1;

// `weights` is [group][source channel][row of the patch][column of the patch][filter].
extern "C" __global__ void __launch_bounds__(THREADS, 3)
convolve(float* __restrict__ target, const float* __restrict__ source, const float4* __restrict__ weights,
         const float* __restrict__ biases, const int* __restrict__ count) {
  const int warp = blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP, group = warp % (FILTERS / GROUP);
  const int first_point = warp / (FILTERS / GROUP) * THREAD_POINTS * WARP + threadIdx.x % WARP;  // among all the slots'
  const int points = *count * POINTS;
  if (first_point >= points) return;

  const float* patches[POSITIONS];
#pragma unroll
  for (int i = 0; i < POSITIONS; i++) {
    const int point = min(first_point + i % THREAD_POINTS * WARP, points - 1), own = point % POINTS;
    const int corner = POOLING * (own / TARGET_COLUMNS * ROW_STRIDE + own % TARGET_COLUMNS);
    patches[i] = source + ((long long)(point / POINTS) * SOURCE_LENGTH + corner) + (POOLS ? i / 2 * ROW_STRIDE + i % 2 : 0);
  }
  weights += group * SOURCE_CHANNELS * SIDE * SIDE * (GROUP / 4);

  float sums[POSITIONS][GROUP] = {};
#pragma unroll UNROLLED_CHANNELS
  for (int channel = 0; channel < SOURCE_CHANNELS; channel++)
#pragma unroll UNROLLED_ROWS
    for (int y = 0; y < SIDE; y++)
#pragma unroll
      for (int x = 0; x < SIDE; x++)
#pragma unroll
        for (int quad = 0; quad < GROUP / 4; quad++) {
          const float4 four = weights[((channel * SIDE + y) * SIDE + x) * (GROUP / 4) + quad];
          const float weight[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
          for (int i = 0; i < POSITIONS; i++) {
            const float value = (patches[i] + channel * CHANNEL_STRIDE + y * ROW_STRIDE)[x];
#pragma unroll
            for (int k = 0; k < 4; k++) sums[i][4 * quad + k] = fmaf(value, weight[k], sums[i][4 * quad + k]);
          }
        }

#pragma unroll
  for (int i = 0; i < THREAD_POINTS; i++) {
    const int point = first_point + i * WARP;
    if (point >= points) return;
    float* const results = target + ((long long)(point / POINTS) * FILTERS + group * GROUP) * POINTS + point % POINTS;
#pragma unroll
    for (int k = 0; k < GROUP; k++) {
      const float sum = POOLS ? fmaxf(fmaxf(sums[0][k], sums[1][k]), fmaxf(sums[2][k], sums[3][k])) : sums[i][k];
      results[k * POINTS] = fmaxf(sum + biases[group * GROUP + k], 0);
    }
  }
}
