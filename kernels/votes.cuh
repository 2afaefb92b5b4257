// From the levels round a pixel to its Dalal-Triggs vote.
#include "dalal_triggs.cuh"
#include "resample.cuh"

__device__ __forceinline__ float brightness(unsigned level) { return GAMMA ? __fsqrt_rn((float)level) : (float)level; }

// Angles are measured in bins, and bin k is centred on k + 0.5. The arctangent's range is kept as it comes, a quarter
// turn to either side of 0, so the centres in it are numbered as positions 0 to BINS. The first and the last are one bin.
constexpr float HALF_TURN = SIGNED ? BINS * .5f : BINS;
constexpr int FIRST_BIN = -(SIGNED ? (BINS + 2) / 4 : (BINS + 1) / 2);
constexpr float FIRST_CENTRE = FIRST_BIN + .5f;

__host__ __device__ constexpr int bin_at(int position) { return (position + FIRST_BIN + BINS) % BINS; }

struct alignas(8) Vote {
  float angle;  // from FIRST_CENTRE to FIRST_CENTRE + BINS; NaN if the magnitude is 0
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

  // OpenCV's polynomial for the arctangent.
  constexpr float UNIT = HALF_TURN / 3.14159265f;
  const bool steep = fabsf(dx) < fabsf(dy);
  const float t = __fdividef(steep ? dx : dy, steep ? dy : dx), s = t * t;
  float angle = t * (.99978784f * UNIT + s * (-.32580840f * UNIT + s * (.15557865f * UNIT - s * (.044326556f * UNIT))));
  if (steep) angle = copysignf(HALF_TURN / 2, t) - angle;
  if (SIGNED && dx < 0) angle += HALF_TURN;
  if (FIRST_CENTRE > -HALF_TURN / 2 && angle < FIRST_CENTRE) angle += BINS;
  return {angle, quick_root(strongest)};
}
