// From source pixels to the vote of one pixel of a pyramid level.
#include "lattice.cuh"

// Two source rows or columns and their weights, which add up to 256.
struct Tap {
  int first, second;
  unsigned first_weight, second_weight;
};

// A weight of 256 is split between two reads of the same pixel, so that the product of two weights fits 16 bits.
__device__ __forceinline__ Tap unpack_tap(int tap) {
  const unsigned weight = (tap & 255) ? (tap & 255) : 128;
  return {tap >> 8, (tap + 255) >> 8, 256 - weight, weight};
}

// The 8-bit levels of one resized pixel. __dp2a multiplies two 16-bit weights by two bytes and adds them up.
__device__ __forceinline__ void resample(const Pixel* __restrict__ pixels, const Scan& scan, Tap y, Tap x,
                                         unsigned (&levels)[CHANNELS]) {
  const unsigned across = x.first_weight | x.second_weight << 16;
  for (int c = 0; c < CHANNELS; c++) levels[c] = 32768;
#pragma unroll
  for (int side = 0; side < 2; side++) {
    const unsigned start = scan.pixels + (side ? y.second : y.first) * scan.source_width;  // 32 bits are cheaper
    const unsigned weights = across * (side ? y.second_weight : y.first_weight);
    const unsigned left = pixels[start + x.first], right = pixels[start + x.second];
    const unsigned blue_green = __byte_perm(left, right, 0x5140);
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
