// From source pixels to the vote of one pixel of a pyramid level.
#include "lattice.cuh"

// The two source rows of a level's row, as places among the packed pixels, and their weights, which add up to 256.
struct alignas(16) RowTap {
  unsigned upper, lower;  // 32 bits are cheaper
  unsigned upper_weight, lower_weight;
};

// A weight of 256 is split between two reads of the same row, so that its product with a column's fits 16 bits.
__device__ __forceinline__ RowTap row_tap(int tap, const Scan& scan) {
  const unsigned weight = (tap & 255) ? (tap & 255) : 128, first = scan.pixels, width = scan.source_width;
  return {first + (tap >> 8) * width, first + ((tap + 255) >> 8) * width, 256 - weight, weight};
}

// The pixel to the right of `left` is read even if its weight is 0, so each packed image ends in a spare one.
struct ColumnTap {
  unsigned left;
  unsigned weights;  // the left one in the lower half
};

__device__ __forceinline__ ColumnTap column_tap(int tap) {
  const unsigned weight = tap & 255;
  return {(unsigned)tap >> 8, (256 - weight) | weight << 16};
}

// The 8-bit levels of one resized pixel. __dp2a multiplies two 16-bit weights by two bytes and adds them up.
__device__ __forceinline__ void resample(const Pixel* __restrict__ pixels, RowTap y, ColumnTap x,
                                         unsigned (&levels)[CHANNELS]) {
  for (int c = 0; c < CHANNELS; c++) levels[c] = 32768;
#pragma unroll
  for (int side = 0; side < 2; side++) {
    const Pixel* const pair = pixels + (x.left + (side ? y.lower : y.upper));
    const unsigned weights = x.weights * (side ? y.lower_weight : y.upper_weight);
    const unsigned left = __ldg(pair), right = __ldg(pair + 1), blue_green = __byte_perm(left, right, 0x5140);
    levels[0] = __dp2a_lo(weights, blue_green, levels[0]);
#if CHANNELS == 3
    levels[1] = __dp2a_hi(weights, blue_green, levels[1]);
    levels[2] = __dp2a_lo(weights, __byte_perm(left, right, 0x0062), levels[2]);
#endif
  }
  for (int c = 0; c < CHANNELS; c++) levels[c] >>= 16;
}

__device__ __forceinline__ float brightness(unsigned level) { return GAMMA ? __fsqrt_rn((float)level) : (float)level; }

struct alignas(8) Vote {
  float position;  // in bins, from -0.5 to BINS - 0.5; bin k is centred on k
  float magnitude;
};

// `last_wins` is 1 where a tie between channels goes to the last, and 0 where it goes to the first.
__device__ __forceinline__ Vote vote(const float (&dxs)[CHANNELS], const float (&dys)[CHANNELS], int last_wins) {
  float dx = 0, dy = 0, strongest = 0;
#pragma unroll
  for (int c = 0; c < CHANNELS; c++) {
    // Unfused, since the last bit can change the winner. Floats of one sign are ordered as their bits are.
    const float strength = __fadd_rn(__fmul_rn(dxs[c], dxs[c]), __fmul_rn(dys[c], dys[c]));
    if (c == 0 || __float_as_int(strength) + last_wins > __float_as_int(strongest))
      dx = dxs[c], dy = dys[c], strongest = strength;
  }

  // OpenCV's arctangent, in units of one bin.
  constexpr float HALF_TURN = SIGNED ? BINS * .5f : BINS, UNIT = HALF_TURN / 3.14159265f;
  const float across = fabsf(dx), down = fabsf(dy);
  const float t = __fdividef(fminf(across, down), fmaxf(across, down) + 2.22e-16f), s = t * t;
  float angle = t * (.99978784f * UNIT + s * (-.32580840f * UNIT + s * (.15557865f * UNIT - s * (.044326556f * UNIT))));
  if (across < down) angle = HALF_TURN / 2 - angle;
  if (dx < 0) angle = HALF_TURN - angle;
  if (dy < 0) angle = BINS - angle;
  return {angle - .5f, root(strongest)};
}
