// What every kernel knows about a batch.
//
// A launch covers a whole table (of images, or of scans) with a one-dimensional grid. Each row of the table owns a
// run of thread blocks, its tiles, so the number of launches does not grow with images or pyramid levels.
//
// The host defines the macros. The defaults are placeholders that let a file compile by itself.
#pragma once
#ifndef CHANNELS
#define CHANNELS 3
#endif

[[maybe_unused]] constexpr int THREADS = 128, WARP = 32;

#if CHANNELS == 1
typedef unsigned char Pixel;
#else
typedef unsigned int Pixel;  // blue in the lowest byte, then green and red
#endif

// Where a scan's pixels come from. A table of these runs beside every table of scans.
struct Origin {
  long long image;
  long long reduction;  // the scan's taps point at the means of squares of this side
  long long pixels;     // where those start among the packed pixels
  long long width;      // and how many a row has
};

struct Tile {
  int row;     // of the table; -1 if there is no work for this block
  int number;  // among that row's tiles
};

// first_tiles[i] is the first tile of row i, and its last entry ends the grid. Only the first `*count` rows are in use:
// the second stage is launched for a capacity, and the number of its candidates never leaves the device.
__device__ __forceinline__ Tile own_tile(const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const int tile = blockIdx.x;
  int low = 0, high = *count;
  if (tile >= first_tiles[high]) return {-1, 0};
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    if (first_tiles[middle] <= tile) low = middle;
    else high = middle;
  }
  return {low, tile - first_tiles[low]};
}

__host__ __device__ constexpr int groups(int count, int size) { return (count + size - 1) / size; }

// 2**23 plus one byte of a word. That takes one quick instruction, and a conversion takes a slow one.
constexpr float LEVEL_BIAS = 8388608.f;
__device__ __forceinline__ float biased_level(unsigned pixel, int channel) {
  return __int_as_float(__byte_perm(pixel, __float_as_int(LEVEL_BIAS), 0x7440 + channel));
}

// And back, for any whole number that has that bias.
__device__ __forceinline__ int unbiased(float biased) { return __float_as_int(biased) - __float_as_int(LEVEL_BIAS); }

// A product that is never fused with a sum, so that its last bit is the reference's.
__device__ __forceinline__ float times(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double times(double a, double b) { return __dmul_rn(a, b); }

// Clipped to 0..1, and 0 for NaN. With denormals flushed, as CuPy has it, the compiler would spend two instructions.
__device__ __forceinline__ float saturated_fma(float a, float b, float c) {
#ifdef __CUDA_ARCH__
  float result;
  asm("fma.rn.ftz.sat.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
  return result;
#else
  return __saturatef(fmaf(a, b, c));
#endif
}

// One instruction, and up to 2 ulp off.
__device__ __forceinline__ float quick_root(float x) {
#ifdef __CUDA_ARCH__
  float root;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x));
  return root;
#else
  return sqrtf(x) * 1.0000002f;
#endif
}

// The sum over a warp, in each of its lanes. The order of the additions is fixed.
template <class T>
__device__ __forceinline__ T warp_total(T value) {
#pragma unroll
  for (int distance = WARP / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}
