// From the levels round a pixel to its Dalal-Triggs vote.
#include "dalal_triggs.cuh"
#include "resample.cuh"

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
