// The caller's values, and the 8-bit levels that they become. gpuhog/backends/common/levels.py has the rule.
#include "image.cuh"

#ifndef STORED
#define STORED unsigned short  // the type in memory
#define REAL float             // one that holds all its values, or nearly
#define IS_HALF 0
#define IS_INTEGER 1
#endif

typedef REAL Real;

constexpr int TILE_SIDE = 64;  // the largest reduction

// How one image's values become levels.
struct Conversion {
  double offset;
  double gain;
  double alpha_gain;  // 0 if every pixel is opaque
  long long ground;   // the level behind transparent pixels
};

__device__ __forceinline__ float from_half(unsigned bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float normal = __int_as_float((exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
  const float magnitude = exponent ? normal : fraction * 0x1p-24f;
  return bits >> 15 ? -magnitude : magnitude;
}

__device__ __forceinline__ Real value_at(const Image& image, int y, int x, int channel) {
  const long long offset = y * image.row_stride + x * image.column_stride + channel * image.channel_stride;
  const STORED stored = __ldg((const STORED*)(image.address + offset));
  return IS_HALF ? from_half(stored) : (Real)stored;
}

__device__ __forceinline__ int colours_of(const Image& image) { return image.channels < 3 ? 1 : 3; }

// NaN, which a hidden pixel may hold, becomes 0.
__device__ __forceinline__ unsigned level_of(Real value, Real offset, Real gain) {
  const Real level = (value - offset) * gain;
  return level > 0 ? (unsigned)rint(level < 255 ? level : (Real)255) : 0;
}
