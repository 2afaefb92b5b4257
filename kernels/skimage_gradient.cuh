// One pixel's vote, with scikit-image's choice of channel and bin. Floats decide nearly every pixel, and doubles are
// used only close to a tie or to the edge of a bin.
#include "skimage.cuh"
#include "skimage_types.cuh"

#ifndef SQRT
#define SQRT 0
#define BIN_OF_45 2  // degrees, as NumPy bins them
#define BIN_OF_90 4
#define BIN_OF_135 6
#endif

#if PIXEL_BYTES <= 2 && !SQRT
typedef float Real;  // differences of whole numbers are exact
#else
typedef Working Real;
#endif

// What a pixel adds inside a window, on its top or bottom line, and on its left or right line.
struct alignas(16) Gradient {
  float bin;  // BINS stands for none
  float magnitude, across, down;
};

// `hypots[256 * a + b]` is NumPy's hypot(a, b), which can differ in the last bit between vectors of equal length.
__device__ __forceinline__ Working exact_length(double down, double across, const double* __restrict__ hypots) {
  const double a = fabs(down), b = fabs(across);
  if (PIXEL_BYTES != 4 && a < 256 && b < 256 && a == (int)a && b == (int)b) return hypots[256 * (int)a + (int)b];
  return sqrt(dot(a, a, b, b));
}

__device__ __forceinline__ int exact_bin(double down, double across) {
  double degrees = times(atan2(down, across), 180 / 3.141592653589793);
  degrees = degrees < 0 ? degrees + 180 : degrees < 180 ? degrees : 0;  // a tiny negative angle becomes 180
  const int edge = degrees * (BINS / 180.) + .5;
  return edge - (degrees < times(180. / BINS, (double)edge));
}

__device__ __forceinline__ int bin_of(Real down, Real across) {
  if (down == 0) return 0;
  if (across == 0) return BIN_OF_90;
  const float rise = fabsf((float)down), run = fabsf((float)across);
  const float t = __fdividef(fminf(rise, run), fmaxf(rise, run) + 1e-37f), s = t * t;
  constexpr float UNIT = BINS / 3.14159265f, MARGIN = BINS * (.012f / 180);  // the polynomial is 0.0096 degrees off
  float angle = t * (.99978784f * UNIT + s * (-.32580840f * UNIT + s * (.15557865f * UNIT - s * (.044326556f * UNIT))));
  if (run < rise) angle = BINS * .5f - angle;
  if ((down < 0) != (across < 0)) angle = BINS - angle;
  if (fabsf(angle - floorf(angle) - .5f) < .5f - MARGIN) return angle;
  return down == across ? BIN_OF_45 : down == -across ? BIN_OF_135 : exact_bin(down, across);
}

// On the patch's outline, only the share along it has a meaning.
__device__ __forceinline__ Gradient gradient_at(const char* pixels, const Patch& patch, Place at,
                                                const double* __restrict__ hypots) {
  const char* pixel = pixels + patch.offset + at.image * patch.image_stride + at.y * patch.row_stride +
                      at.x * patch.column_stride;
  const long long rows = at.y > 0 && at.y + 1 < patch.height ? patch.row_stride : 0;
  const long long columns = at.x > 0 && at.x + 1 < patch.width ? patch.column_stride : 0;
  const auto value = [&](long long offset) {
    const Real level = __ldg((const Source*)(pixel + offset));
    return SQRT ? (Real)sqrt(level) : level;
  };

  Real down = 0, across = 0;
  float strongest = 0, most_down = 0, most_across = 0;
#pragma unroll 1
  for (int c = 0; c < CHANNELS; c++, pixel += patch.channel_stride) {
    const Real other_down = value(rows) - value(-rows), other_across = value(columns) - value(-columns);
    const float rise = fabsf((float)other_down), run = fabsf((float)other_across), other = dot(rise, rise, run, run);
    bool wins = c == 0 || other > strongest;
    if (c > 0 && fabsf(other - strongest) < strongest * 2e-6f && (other_down != down || other_across != across))
      wins = exact_length(other_down, other_across, hypots) > exact_length(down, across, hypots);
    if (wins) down = other_down, across = other_across, strongest = other;
    most_down = fmaxf(most_down, rise), most_across = fmaxf(most_across, run);
  }
  return {(float)bin_of(down, across), times(strongest, rsqrtf(strongest + 1e-37f)), most_across, most_down};
}
