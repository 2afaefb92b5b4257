// The type of the caller's pixels, the values that they may have, and the type that scikit-image would work in.
#include "batch.cuh"

#ifndef PIXEL_BYTES
#define PIXEL_BYTES 1
#define SQRT 0
#endif

#if PIXEL_BYTES == 1
typedef unsigned char Source;
#elif PIXEL_BYTES == 2
typedef unsigned short Source;
#elif PIXEL_BYTES == 4
typedef float Source;
#else
typedef double Source;
#endif

#if PIXEL_BYTES == 4
typedef float Working;
#else
typedef double Working;
#endif

[[maybe_unused]] constexpr bool IS_FLOAT = PIXEL_BYTES >= 4;

// gpuhog/backends/common/reals.py has the rule. NaN fails both comparisons.
__device__ __forceinline__ bool is_allowed(Working value) {
  constexpr Working LARGEST = 1e15;
  return value >= (SQRT ? 0 : -LARGEST) && value <= LARGEST;
}

// Raises the flag if any of so many pixels, going down from this one, is not allowed.
__device__ __forceinline__ void check_column(int* flag, const char* pixel, int rows, long long row_stride,
                                             long long channel_stride) {
  bool allowed = true;
#pragma unroll 4
  for (int y = 0; y < rows; y++, pixel += row_stride)
    for (int c = 0; c < CHANNELS; c++) allowed &= is_allowed(__ldg((const Source*)(pixel + c * channel_stride)));
  if (!allowed) atomicOr(flag, 1);
}

// Never fused, since the last bit of a pixel or a strength can change a channel or a bin.
template <class T>
__device__ __forceinline__ T dot(T a, T x, T b, T y) { return times(a, x) + times(b, y); }
