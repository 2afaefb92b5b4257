// From packed pixels to one pixel of a pyramid level.
#include "batch.cuh"

// The two source rows of a level's row, as places among the packed pixels, and their weights, which add up to 256.
struct alignas(16) RowTap {
  unsigned upper, lower;  // 32 bits are cheaper
  unsigned upper_weight, lower_weight;
};

// A weight of 256 is split between two reads of the same row, so that its product with a column's fits 16 bits.
__device__ __forceinline__ RowTap row_tap(int tap, const Origin& origin) {
  const unsigned weight = (tap & 255) ? (tap & 255) : 128, first = origin.pixels, width = origin.width;
  return {first + (tap >> 8) * width, first + ((tap + 255) >> 8) * width, 256 - weight, weight};
}

// The pixel to the right of `left` is read even if its weight is 0, so each packed image ends in a spare one.
struct ColumnTap {
  const Pixel* left;  // as if the row were the first of the packed pixels
  unsigned weights;  // the left one in the lower half
};

__device__ __forceinline__ ColumnTap column_tap(int tap, const Pixel* pixels) {
  const unsigned weight = tap & 255;
  ColumnTap column = {pixels + (tap >> 8), (256 - weight) | weight << 16};
#ifdef __CUDA_ARCH__
  asm("" : "+l"(column.left), "+r"(column.weights));  // or the compiler works them out again for every row
#endif
  return column;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 610  // these instructions came after the P100
__device__ __forceinline__ unsigned __dp2a_lo(unsigned pair, unsigned bytes, unsigned sum) {
  return sum + (pair & 0xFFFF) * (bytes & 255) + (pair >> 16) * (bytes >> 8 & 255);
}
__device__ __forceinline__ unsigned __dp2a_hi(unsigned pair, unsigned bytes, unsigned sum) {
  return __dp2a_lo(pair, bytes >> 16, sum);
}
#endif

// One resized pixel, with its levels in the third byte. __dp2a multiplies two 16-bit weights by two bytes and adds them up.
__device__ __forceinline__ void resample_unrounded(RowTap y, ColumnTap x, unsigned (&levels)[CHANNELS]) {
  for (int c = 0; c < CHANNELS; c++) levels[c] = 32768;
#pragma unroll
  for (int side = 0; side < 2; side++) {
    const Pixel* const pair = x.left + (side ? y.lower : y.upper);
    const unsigned weights = x.weights * (side ? y.lower_weight : y.upper_weight);
    const unsigned left = __ldg(pair), right = __ldg(pair + 1), blue_green = __byte_perm(left, right, 0x5140);
    levels[0] = __dp2a_lo(weights, blue_green, levels[0]);
#if CHANNELS == 3
    levels[1] = __dp2a_hi(weights, blue_green, levels[1]);
    levels[2] = __dp2a_lo(weights, __byte_perm(left, right, 0x0062), levels[2]);
#endif
  }
}

// The 8-bit levels of one resized pixel.
__device__ __forceinline__ void resample(RowTap y, ColumnTap x, unsigned (&levels)[CHANNELS]) {
  resample_unrounded(y, x, levels);
  for (int c = 0; c < CHANNELS; c++) levels[c] >>= 16;
}
