// scikit-image's block norms. Include it after skimage.cuh.
#ifndef NORM
#define NORM 3
#endif

enum { L1, L1_SQRT, L2, L2_HYS, UNNORMALISED };
constexpr int BLOCK_LENGTH = CELLS_Y * CELLS_X * BINS;
constexpr float EPSILON = 1e-5f, CLIP = .2f;

// What a block's values are multiplied by: once, and for L2-Hys again after they are clipped.
struct alignas(8) Scales {
  float first, second;

  // `sum(term)` adds up `term(value)` over the block.
  template <class Sum>
  static __device__ Scales of(Sum sum) {
    if (NORM == UNNORMALISED) return {1, 1};
    if (NORM == L1 || NORM == L1_SQRT) return {__fdividef(1.f, sum([](float value) { return value; }) + EPSILON), 1};
    const float first = rsqrtf(sum([](float value) { return value * value; }) + EPSILON * EPSILON);
    if (NORM == L2) return {first, 1};
    const float most = __fdividef(CLIP, first);
    const float clipped_energy = sum([=](float value) { return fminf(value, most) * fminf(value, most); });
    return {first, rsqrtf(clipped_energy * first * first + EPSILON * EPSILON)};
  }

  __device__ float apply(float value) const {
    const float scaled = value * first;
    return NORM == L2_HYS ? fminf(scaled, CLIP) * second : NORM == L1_SQRT ? sqrtf(scaled) : scaled;
  }
};
