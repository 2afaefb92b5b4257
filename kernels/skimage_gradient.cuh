// One pixel's vote, with scikit-image's choice of channel and bin. Floats decide nearly every pixel, and doubles are
// used only close to a tie or to the edge of a bin.
#include "skimage.cuh"
#include "skimage_types.cuh"

#ifndef BIN_OF_45
#define BIN_OF_45 2  // degrees, as NumPy bins them
#define BIN_OF_90 4
#define BIN_OF_135 6
#endif
#ifndef BIN_EDGES
#define BIN_EDGES 1  // only that of 0 degrees
#endif

#if PIXEL_BYTES <= 2 && !SQRT
typedef int Level;
typedef float Real;  // differences of whole numbers are exact
#else
typedef Working Level, Real;
#endif

__device__ __forceinline__ Level level_at(const char* address) {
  const Level level = __ldg((const Source*)address);
  return SQRT ? (Level)sqrt((Real)level) : level;
}

// What a pixel adds inside a window, on its top or bottom line, and on its left or right line.
struct alignas(16) Gradient {
  float bin;  // BINS stands for none
  float magnitude, across, down;
};

// `hypots[256 * a + b]` is NumPy's hypot(a, b), which can differ in the last bit between vectors of equal length.
__device__ __noinline__ Working exact_length(double down, double across, const double* __restrict__ hypots) {
  const double a = fabs(down), b = fabs(across);
  if (PIXEL_BYTES != 4 && a < 256 && b < 256 && a == (int)a && b == (int)b) return hypots[256 * (int)a + (int)b];
  return sqrt(dot(a, a, b, b));
}

#ifdef BYTE_EDGES
// The slopes of bytes are at least 1 / 255**2 apart. BYTE_EDGES has one from the middle of such a gap for each edge
// below 90 degrees, and the other edges mirror those. The nudge puts 45, 90 and 135 degrees in the bin that they begin.
__device__ __forceinline__ int bin_of(float down, float across) {
  constexpr float edges[] = {BYTE_EDGES}, NUDGE = 2e-6f, SCALE = 1 << 24;  // at which each term is 0 or 1
  constexpr int MINUS_INFINITY = -0x800000;  // the bits of finite negative floats are below its own
  const float slope = fmaf(across, __fdividef(1.f, down), -NUDGE);
  float bin = LEVEL_BIAS;
#pragma unroll
  for (int k = 1; 2 * k < BINS; k++) bin += saturated_fma(fabsf(slope), -SCALE, SCALE * edges[k - 1]);
  return __float_as_int(slope) < MINUS_INFINITY ? BINS - 1 - unbiased(bin) : unbiased(bin);
}
#else
// [edge][cosine, sine, angle, remainder], from gpuhog/backends/cuda/bin_edges.py.
__device__ const double EDGES[4 * (BINS + 1)] = {BIN_EDGES};

// atan2, correctly rounded beside an edge: there it is the edge's angle plus the tiny turn from the edge.
__device__ __forceinline__ double angle_of(double down, double across) {
  const double rise = fabs(down), rough = atan2(rise, across);
  const double* const edge = EDGES + 4 * (int)fmin(rough * (BINS / 3.141592653589793) + .5, (double)BINS);  // NaN too
  const double cosine = edge[0], sine = edge[1], angle = edge[2], remainder = edge[3];
  if (!(fabs(rough - angle) < 1e-12)) return copysign(rough, down);
  const double product = times(across, sine);
  const double cross = fma(rise, cosine, -product) - fma(across, sine, -product);  // the product's rounding cancels
  return copysign(angle + (remainder + cross / dot(across, cosine, rise, sine)), down);
}

__device__ __noinline__ int exact_bin(double down, double across) {
  double degrees = times(angle_of(down, across), 180 / 3.141592653589793);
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
#endif

// The gradient of the strongest channel so far.
struct Strongest {
  Real down, across;
  float strength;

  __device__ Strongest(Real down, Real across) : down(down), across(across) {
    const float rise = down, run = across;
    strength = fmaf(rise, rise, times(run, run));
  }

  __device__ void offer(Real other_down, Real other_across, const double* __restrict__ hypots) {
    const Strongest other(other_down, other_across);
    bool wins = other.strength > strength;
    if (fabsf(other.strength - strength) < strength * 2e-6f)
      wins = !mirrors(other) && exact_length(other.down, other.across, hypots) > exact_length(down, across, hypots);
    if (wins) *this = other;
  }

  // Nearly all ties are such, and need no doubles.
  __device__ bool mirrors(const Strongest& other) const {
    const Real rise = fabs(down), run = fabs(across), other_rise = fabs(other.down), other_run = fabs(other.across);
    return (rise == other_rise && run == other_run) || (rise == other_run && run == other_rise);
  }

  __device__ int bin() const { return bin_of(down, across); }
  __device__ float magnitude() const { return quick_root(strength); }
};

// On the patch's outline, only the share along it has a meaning.
__device__ __forceinline__ Gradient gradient_at(const char* pixels, const Patch& patch, Place at,
                                                const double* __restrict__ hypots) {
  const char* pixel = pixels + patch.offset + at.image * patch.image_stride + at.y * patch.row_stride +
                      at.x * patch.column_stride;
  const long long rows = at.y > 0 && at.y + 1 < patch.height ? patch.row_stride : 0;
  const long long columns = at.x > 0 && at.x + 1 < patch.width ? patch.column_stride : 0;

  Strongest strongest(0, 0);
  float most_down = 0, most_across = 0;
#pragma unroll 1
  for (int c = 0; c < CHANNELS; c++, pixel += patch.channel_stride) {
    const Real down = level_at(pixel + rows) - level_at(pixel - rows);
    const Real across = level_at(pixel + columns) - level_at(pixel - columns);
    if (c == 0) strongest = Strongest(down, across);
    else strongest.offer(down, across, hypots);
    most_down = fmaxf(most_down, fabsf((float)down)), most_across = fmaxf(most_across, fabsf((float)across));
  }
  return {(float)strongest.bin(), strongest.magnitude(), most_across, most_down};
}
