// A linear layer of a second stage: `outputs[slot][row] = features[slot] . weights[row] + biases[row]`.
//
// A warp takes SIDE slots by SIDE rows of the layer, and its lanes take neighbouring values, so 16 contiguous loads feed
// 64 multiplications. A block's four warps share their slots.
#include "batch.cuh"

#ifndef LENGTH
#define LENGTH 576  // of a slot's features
#endif

constexpr int SIDE = 8, PRODUCTS = SIDE * SIDE;

// `weights` is padded to whole tiles of rows.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
apply_layer(float* __restrict__ outputs, const float* __restrict__ features, const float* __restrict__ weights,
            const float* __restrict__ biases, int rows, const int* __restrict__ count) {
  const int tiles_across = groups(rows, SIDE * THREADS / WARP), lane = threadIdx.x % WARP, slots = *count;
  const int first_slot = blockIdx.x / tiles_across * SIDE;
  const int first_row = (blockIdx.x % tiles_across * (THREADS / WARP) + threadIdx.x / WARP) * SIDE;
  if (first_slot >= slots || first_row >= rows) return;

  features += (long long)first_slot * LENGTH + lane, weights += (long long)first_row * LENGTH + lane;
  const int used_slots = slots - first_slot;
  float sums[PRODUCTS] = {};
#pragma unroll 2
  for (int k = lane; k < LENGTH; k += WARP, features += WARP, weights += WARP) {
    float feature[SIDE], weight[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; i++) feature[i] = i < used_slots ? features[i * LENGTH] : 0, weight[i] = weights[i * LENGTH];
#pragma unroll
    for (int n = 0; n < PRODUCTS; n++) sums[n] = fmaf(feature[n / SIDE], weight[n % SIDE], sums[n]);
  }

  // At each step a lane hands half of its sums to another and adds up the other half, until it has two totals.
#pragma unroll
  for (int step = 0; step < 5; step++) {
    const int distance = WARP / 2 >> step, half = PRODUCTS / 2 >> step;
#pragma unroll
    for (int n = 0; n < PRODUCTS / 2; n++) {
      const bool upper = lane & distance;
      if (n < half) sums[n] = (upper ? sums[half + n] : sums[n]) + __shfl_xor_sync(~0u, upper ? sums[n] : sums[half + n], distance);
    }
  }
#pragma unroll
  for (int n = 0; n < PRODUCTS / WARP; n++) {
    const int product = lane * (PRODUCTS / WARP) + n, slot = first_slot + product / SIDE, row = first_row + product % SIDE;
    if (slot < slots && row < rows) outputs[(long long)slot * rows + row] = sums[n] + biases[row];
  }
}
