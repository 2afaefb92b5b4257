// Chooses how each image's values become levels. Opaque bytes need none of this.
//
// In `find_extremes` a tile is TILE_SIDE x TILE_SIDE pixels, and neighbouring threads take neighbouring columns.
// In `choose_conversions` a block takes one image: first the results of its tiles, and then its samples.
#include "values.cuh"

#ifndef GROUPS
#define GROUPS 1
#define GROUP_SAMPLES 1
#define GOLDEN 1u
#define LEVELS_WANTED 1
#define OFF_LEVEL 0.
#define NEAR_GROUND 1
#endif

// All are maxima, so the least values are negated. The "shown" ones leave out pixels with an alpha of 0.
enum { DARKEST, BRIGHTEST, DARKEST_SHOWN, BRIGHTEST_SHOWN, LOWEST_ALPHA, HIGHEST_ALPHA, EXTREMES };

__device__ __forceinline__ float infinity() { return __int_as_float(0x7f800000); }

template <class T>
__device__ __forceinline__ void widen(T* pair, T value) {
  value = value == value ? value : infinity();
  pair[0] = max(pair[0], -value), pair[1] = max(pair[1], value);
}

// The greatest over the threads whose numbers are equal modulo `step`, in each of them.
template <class T>
__device__ __forceinline__ T greatest(T value, int step, T* shared) {
  for (int distance = WARP / 2; distance >= step; distance /= 2) value = max(value, __shfl_xor_sync(~0u, value, distance));
  shared[threadIdx.x] = value;
  __syncthreads();
  for (int t = threadIdx.x % WARP; t < THREADS; t += WARP) value = max(value, shared[t]);
  __syncthreads();
  return value;
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
find_extremes(double* __restrict__ tile_extremes, const Image* __restrict__ images, const int* __restrict__ first_tiles,
              const int* __restrict__ count) {
  __shared__ Real shared[THREADS];
  const Tile tile = own_tile(first_tiles, count);
  const Image image = images[tile.row];
  const int tiles_across = groups(image.width, TILE_SIDE), top = tile.number / tiles_across * TILE_SIDE;
  const int x = tile.number % tiles_across * TILE_SIDE + threadIdx.x % TILE_SIDE;
  const int bottom = x < image.width ? min(top + TILE_SIDE, (int)image.height) : 0;

  Real extremes[EXTREMES];
  for (int k = 0; k < EXTREMES; k++) extremes[k] = -infinity();
  for (int y = top + threadIdx.x / TILE_SIDE; y < bottom; y += THREADS / TILE_SIDE) {
    const Real alpha = image.channels % 2 ? 1 : value_at(image, y, x, image.channels - 1);
    widen(extremes + LOWEST_ALPHA, alpha);
    for (int c = 0; c < colours_of(image); c++) {
      const Real value = value_at(image, y, x, c);
      widen(extremes + DARKEST, value);
      if (alpha > 0) widen(extremes + DARKEST_SHOWN, value);
    }
  }
#pragma unroll
  for (int k = 0; k < EXTREMES; k++) {
    const Real extreme = greatest(extremes[k], 1, shared);
    if (threadIdx.x == 0) tile_extremes[(long long)blockIdx.x * EXTREMES + k] = extreme;
  }
}

// Calls `visit(values)` for this thread's samples that show. Grey is repeated as three values.
template <class Visit>
__device__ __forceinline__ void for_samples(const Image& image, bool opaque, Visit visit) {
  const int area = image.height * image.width, samples = GROUPS * min(max(area / 256, 1), GROUP_SAMPLES);
  for (int n = threadIdx.x; n < samples; n += THREADS) {
    const int pixel = (unsigned long long)(n * GOLDEN) * area >> 32, y = pixel / (int)image.width, x = pixel % (int)image.width;
    if (!opaque && !(value_at(image, y, x, image.channels - 1) > 0)) continue;
    Real values[3];
    for (int c = 0; c < 3; c++) values[c] = value_at(image, y, x, min(c, colours_of(image) - 1));
    visit(values);
  }
}

// The median of the groups' greatest values. Thread t has those of group t % GROUPS.
__device__ __forceinline__ double bulk_end(double own, double* shared) {
  own = greatest(own, GROUPS, shared);
  int smaller = 0;
#pragma unroll 1
  for (int distance = 1; distance < GROUPS; distance++) smaller += __shfl_xor_sync(~0u, own, distance) < own;
  return greatest(smaller <= GROUPS / 2 ? own : (double)-infinity(), 1, shared);
}

__device__ __forceinline__ void choose_scale(Conversion& conversion, const Image& image, bool opaque, double darkest,
                                             double brightest, double* shared) {
  double step = 1;
  while (IS_INTEGER && brightest >= 256 * step) step *= 2;
  conversion.offset = (step - 1) / 2, conversion.gain = IS_INTEGER ? 1 / step : 255;

  const double to_levels = IS_INTEGER ? 255 / (256 * step - 1) : 255;
  double ends[2] = {-infinity(), -infinity()}, off_level = 0, off_step = 0;
  const auto weigh = [&](double value) {
    const double level = __dmul_rn(value, to_levels);
    off_level = max(off_level, fabs(level - rint(level)));
    off_step = max(off_step, fabs(value / step - rint(value / step)));
  };
  for_samples(image, opaque, [&](const Real(&values)[3]) {
    for (int c = 0; c < 3; c++)
      if (darkest < values[c] && values[c] < brightest) widen(ends, (double)values[c]), weigh(values[c]);
  });
  double low = -bulk_end(ends[0], shared), high = bulk_end(ends[1], shared);
  if (!(low < high)) low = darkest, high = brightest;
  weigh(low), weigh(high);
  off_level = greatest(off_level, 1, shared), off_step = greatest(off_step, 1, shared);

  const double span = high - low, levels = span * conversion.gain;
  const bool scaled_bytes = off_level <= OFF_LEVEL && levels > .5, shifted_bytes = IS_INTEGER && off_step == 0;
  const bool is_constant = span <= (IS_INTEGER ? 0 : 1e-5 * max(fabs(high), 1e-4));
  if (levels >= LEVELS_WANTED || scaled_bytes || shifted_bytes || is_constant) return;

  // The range ends at the furthest value that is still near the bulk, so that an outlier takes up none of it.
  double range[2] = {-low, high};
  const auto reach = [&](double value) {
    if (low - span / 2 <= value && value <= high + span / 2) widen(range, value);
  };
  reach(darkest), reach(brightest);
  for_samples(image, opaque, [&](const Real(&values)[3]) {
    for (int c = 0; c < 3; c++) reach(values[c]);
  });
  conversion.offset = -greatest(range[0], 1, shared);
  conversion.gain = 255 / (greatest(range[1], 1, shared) - conversion.offset);
}

__device__ __forceinline__ int choose_ground(const Conversion& conversion, const Image& image, double brightest) {
  __shared__ int counts[3];
  int &seen = counts[0], &lost_on_white = counts[1], &lost_on_black = counts[2];
  if (threadIdx.x < 3) counts[threadIdx.x] = 0;
  __syncthreads();
  const auto level = [&](Real value) { return (int)level_of(value, conversion.offset, conversion.gain); };
  for_samples(image, false, [&](const Real(&values)[3]) {
    atomicAdd(&seen, 1);
    if (level(min(values[0], min(values[1], values[2]))) > 255 - NEAR_GROUND) atomicAdd(&lost_on_white, 1);
    if (level(max(values[0], max(values[1], values[2]))) < NEAR_GROUND) atomicAdd(&lost_on_black, 1);
  });
  __syncthreads();
  if (seen ? 4 * lost_on_white <= seen : level(brightest) <= 255 - NEAR_GROUND) return 255;
  return 4 * lost_on_black <= seen ? 0 : 128;
}

// `tile_starts` is the `first_tiles` of `find_extremes`. A `gain` of 0 means that the caller gave no range.
// `ranges[image]` is the darkest and the brightest value, from which the host tells whether the image is at fault.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
choose_conversions(Conversion* __restrict__ conversions, double* __restrict__ ranges, double offset, double gain,
                   const double* __restrict__ tile_extremes, const int* __restrict__ tile_starts,
                   const Image* __restrict__ images) {
  __shared__ double shared[THREADS];
  const Image image = images[blockIdx.x];
  double extremes[EXTREMES];
#pragma unroll
  for (int k = 0; k < EXTREMES; k++) {
    double extreme = -infinity();
    for (int tile = tile_starts[blockIdx.x] + threadIdx.x; tile < tile_starts[blockIdx.x + 1]; tile += THREADS)
      extreme = max(extreme, tile_extremes[(long long)tile * EXTREMES + k]);
    extremes[k] = greatest(extreme, 1, shared);
  }
  const double highest_alpha = extremes[HIGHEST_ALPHA];
  const bool opaque = -extremes[LOWEST_ALPHA] == highest_alpha || highest_alpha <= 0;
  const bool sound_alpha = extremes[LOWEST_ALPHA] + highest_alpha < infinity();
  const double darkest = -(opaque ? extremes[DARKEST] : extremes[DARKEST_SHOWN]);
  const double brightest = opaque ? extremes[BRIGHTEST] : extremes[BRIGHTEST_SHOWN];

  Conversion conversion = {offset, gain, opaque ? 0 : 255 / highest_alpha, 0};
  if (gain == 0) choose_scale(conversion, image, opaque, darkest, brightest, shared);
  if (!opaque) conversion.ground = choose_ground(conversion, image, brightest);
  if (threadIdx.x > 0) return;
  conversions[blockIdx.x] = conversion;
  ranges[2 * blockIdx.x] = darkest, ranges[2 * blockIdx.x + 1] = sound_alpha ? brightest : infinity();
}
