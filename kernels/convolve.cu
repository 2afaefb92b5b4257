// One convolution of a second stage, with its ReLU and its pooling, for all the slots that are in use.
//
// A thread takes VISITS visits of the patch, which are one point if they are pooled, and FILTERS channels of the result.
// So 7 loads feed 32 multiplications. Grids are stored as (row, channel, column), so neighbouring threads read
// neighbouring values. gpuhog/geometry/convolution.py says what `corners` and `taps` hold.
#include "batch.cuh"

constexpr int VISITS = 4, FILTERS = 8;

// `corners` and `places` have an entry for each visit, and repeat their last up to a whole tile. A place is where the
// visit's point has its first channel. `weights` is [tap][channel].
extern "C" __global__ void __launch_bounds__(THREADS, 4)
convolve(float* __restrict__ target, const float* __restrict__ source, const float4* __restrict__ weights,
         const float* __restrict__ biases, const int* __restrict__ corners, const int* __restrict__ taps,
         const int* __restrict__ places, int tiles, int patch_length, int channels, int pools, int source_length,
         int target_length, int channel_stride, const int* __restrict__ count) {
  const long long thread = (long long)blockIdx.x * THREADS + threadIdx.x;
  const int filter_groups = channels / FILTERS, first_channel = thread % filter_groups * FILTERS;
  const int first_visit = thread / filter_groups % tiles * VISITS;
  const long long slot = thread / filter_groups / tiles;
  if (slot >= *count) return;

  const float* patches[VISITS];
#pragma unroll
  for (int i = 0; i < VISITS; i++) patches[i] = source + slot * source_length + corners[first_visit + i];
  weights += first_channel / 4;
  float sums[VISITS][FILTERS] = {};
#pragma unroll 4
  for (int k = 0; k < patch_length; k++, weights += channels / 4) {
    const float4 low = weights[0], high = weights[1];
    const float weight[FILTERS] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < VISITS; i++) {
      const float value = patches[i][taps[k]];
#pragma unroll
      for (int j = 0; j < FILTERS; j++) sums[i][j] = fmaf(value, weight[j], sums[i][j]);
    }
  }

  target += slot * target_length;
#pragma unroll
  for (int j = 0; j < FILTERS; j++) {
    float largest = 0;
#pragma unroll
    for (int i = 0; i < VISITS; i++) {
      largest = fmaxf(sums[i][j] + biases[first_channel + j], pools ? largest : 0);
      if (!pools || i == VISITS - 1) target[places[first_visit + i] + (first_channel + j) * channel_stride] = largest;
    }
  }
}
