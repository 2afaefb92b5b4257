// The second stage, for a run of places in the shortlist that is called its slots. Between `place_regions` and
// `apply_layer`, the descriptor's own kernels and any convolutions turn each slot's taps into features.
//
// In `place_regions` and `finish_candidates` a block takes one slot, and in `align_candidates` a thread does.
// `apply_layer` is a matrix product. A warp takes SIDE slots by SIDE rows of the layer, and its lanes take neighbouring
// values, so 16 contiguous loads feed 64 multiplications. A block's four warps share their slots.
#include "candidates.cuh"

constexpr int SIDE = 8, LARGEST_REDUCTION = 64, COLOUR_SAMPLES = 4, MAX_COLOUR_CELLS = 64, PLACE_INPUTS = 6;
constexpr int OUTPUTS = 5;  // of the network, for each template: four offsets and a score
constexpr double LARGEST_OFFSET = .7, LEAST_GAP = -.1, WIDEST_GAP = .2;

// A slot has `height + 2 * halo_y` row taps, and then its column taps. `*count` becomes the number of slots in use: none,
// if the shortlist has overflowed.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
place_regions(int* __restrict__ taps, Origin* __restrict__ origins, int* __restrict__ count,
              const Candidate* __restrict__ shortlist, const int* __restrict__ listed, int capacity, int first_slot,
              int slots, const Image* __restrict__ images, int height, int width, int halo_y, int halo_x) {
  const int slot = blockIdx.x, used = *listed > capacity ? 0 : min(max(*listed - first_slot, 0), slots);
  if (slot == 0 && threadIdx.x == 0) *count = used;
  if (slot >= used) return;

  const Candidate& candidate = shortlist[first_slot + slot];
  const double step_y = (candidate.region[3] - candidate.region[1]) / height;
  const double step_x = (candidate.region[2] - candidate.region[0]) / width;
  int reduction = 1;
  while (reduction < LARGEST_REDUCTION && 2 * reduction <= min(step_y, step_x)) reduction *= 2;
  if (threadIdx.x == 0) origins[slot] = origin_of(images, candidate.image, reduction);

  const int row_taps = height + 2 * halo_y, all_taps = row_taps + width + 2 * halo_x;
  for (int n = threadIdx.x; n < all_taps; n += THREADS) {
    const bool down = n < row_taps;
    const double place = down ? n + .5 - halo_y : n - row_taps + .5 - halo_x;
    const double centre = candidate.region[down] + __dmul_rn(down ? step_y : step_x, place);
    const int side = down ? images[candidate.image].height : images[candidate.image].width;
    const long long last = 256 * ((side - 1) / reduction), period = max(2 * last, 1ll);
    const long long tap = rint(centre * (256 / reduction) - 128), folded = (tap < 0 ? -tap : tap) % period;
    taps[(long long)slot * all_taps + n] = min(folded, 2 * last - folded);
  }
}

// `outputs[slot][row] = features[slot] . weights[row] + biases[row]`.
extern "C" __global__ void __launch_bounds__(THREADS, 3)
apply_layer(float* __restrict__ outputs, const float* __restrict__ features, const float* __restrict__ weights,
            const float* __restrict__ biases, int rows, int length, const int* __restrict__ count) {
  const int tiles_across = groups(rows, SIDE * THREADS / WARP), lane = threadIdx.x % WARP, slots = *count;
  const int first_slot = blockIdx.x / tiles_across * SIDE;
  const int first_row = (blockIdx.x % tiles_across * (THREADS / WARP) + threadIdx.x / WARP) * SIDE;
  if (first_slot >= slots || first_row >= rows) return;

  features += (long long)first_slot * length, weights += (long long)first_row * length;
  const int last_slot = min(slots - first_slot, SIDE) - 1, last_row = min(rows - first_row, SIDE) - 1;
  float sums[SIDE][SIDE] = {};
#pragma unroll 2
  for (int k = lane; k < length; k += WARP) {
    float feature[SIDE], weight[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; i++)
      feature[i] = features[min(i, last_slot) * length + k], weight[i] = weights[min(i, last_row) * length + k];
#pragma unroll
    for (int n = 0; n < SIDE * SIDE; n++) sums[n / SIDE][n % SIDE] = fmaf(feature[n / SIDE], weight[n % SIDE], sums[n / SIDE][n % SIDE]);
  }
#pragma unroll
  for (int n = 0; n < SIDE * SIDE; n++) {
    const int i = n / SIDE, j = n % SIDE;
    if (i > last_slot || j > last_row) continue;
    const float sum = warp_total(sums[i][j]);
    if (lane == 0) outputs[(long long)(first_slot + i) * rows + first_row + j] = sum + biases[first_row + j];
  }
}

// A template gives four offsets: a shift in x and y, and the logarithms of a stretch.
__device__ __forceinline__ double limited(double offset) { return min(max(offset, -LARGEST_OFFSET), LARGEST_OFFSET); }

__device__ __forceinline__ double centre(const double* box, int axis) { return (box[axis] + box[axis + 2]) / 2; }
__device__ __forceinline__ double side(const double* box, int axis) { return box[axis + 2] - box[axis]; }
__device__ __forceinline__ void put(double* box, int axis, double centre, double side) {
  box[axis] = centre - side / 2, box[axis + 2] = centre + side / 2;
}

extern "C" __global__ void __launch_bounds__(THREADS)
align_candidates(Candidate* __restrict__ shortlist, int first_slot, const float* __restrict__ outputs, int rows,
                 int axis_for_x, int axis_for_y, const int* __restrict__ count) {
  const int slot = blockIdx.x * THREADS + threadIdx.x;
  if (slot >= *count) return;
  Candidate& candidate = shortlist[first_slot + slot];
  const float* const offsets = outputs + (long long)slot * rows + 4 * candidate.model;
  for (int axis = 0; axis < 2; axis++) {
    const double scale = exp(limited(offsets[2 + (axis ? axis_for_y : axis_for_x)]));
    double *const region = candidate.region, *const box = candidate.box;
    const double middle = centre(box, axis), moved = middle + limited(offsets[axis]) * side(region, axis);
    put(region, axis, moved + (centre(region, axis) - middle) * scale, side(region, axis) * scale);
    put(box, axis, moved, side(box, axis) * scale);
  }
}

// Input k of a box's place: its size, its shape, and its gaps to the left, top, right and bottom edge.
__device__ __forceinline__ float place_input(const double* box, const Image& image, int k) {
  if (k < 2) return log2(k == 0 ? side(box, 1) / image.height : side(box, 0) / side(box, 1));
  const double share = box[k - 2] / (k % 2 ? image.height : image.width);
  return min(max(k < 4 ? share : 1 - share, LEAST_GAP), WIDEST_GAP);
}

// The mean of one channel, red first, over one cell of a grid. The taps start at the window, past the halo.
__device__ __forceinline__ float cell_colour(const Pixel* pixels, int row_stride, const int* row_taps, const int* column_taps,
                                             int height, int width, int rows, int columns, int cell, int channel) {
  int sum = 0;
  for (int n = 0; n < COLOUR_SAMPLES * COLOUR_SAMPLES; n++) {
    const int i = cell / columns * COLOUR_SAMPLES + n / COLOUR_SAMPLES, j = cell % columns * COLOUR_SAMPLES + n % COLOUR_SAMPLES;
    const int y = (row_taps[(2 * i + 1) * height / (2 * COLOUR_SAMPLES * rows)] + 128) >> 8;
    const int x = (column_taps[(2 * j + 1) * width / (2 * COLOUR_SAMPLES * columns)] + 128) >> 8;
    sum += pixels[y * row_stride + x] >> (CHANNELS == 3 ? 8 * (2 - channel) : 0) & 255;
  }
  return sum / (255.f * COLOUR_SAMPLES * COLOUR_SAMPLES);
}

// The last `units` of a slot's outputs are the hidden units' sums over the features. Any before them are offsets.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
finish_candidates(Candidate* shortlist, int first_slot, const float* __restrict__ outputs, int rows, int units,
                  const float* __restrict__ extra_weights, const float* __restrict__ output_weights,
                  const float* __restrict__ output_biases, float scan_weight, int sees_place, int colour_rows,
                  int colour_columns, const Pixel* __restrict__ pixels, const int* __restrict__ taps,
                  const Origin* __restrict__ origins, const Image* __restrict__ images, int height, int width,
                  int halo_y, int halo_x, const int* __restrict__ count) {
  __shared__ float extras[PLACE_INPUTS + 3 * MAX_COLOUR_CELLS];
  __shared__ float warp_sums[THREADS / WARP][OUTPUTS];
  const int slot = blockIdx.x, t = threadIdx.x, colours = 3 * colour_rows * colour_columns;
  if (slot >= *count) return;
  Candidate& candidate = shortlist[first_slot + slot];
  outputs += (long long)slot * rows;

  const int places = sees_place ? PLACE_INPUTS : 0;
  if (t < places) extras[t] = place_input(candidate.box, images[candidate.image], t);
  const int* const row_taps = taps + (long long)slot * (height + width + 2 * (halo_y + halo_x)) + halo_y;
  for (int n = t; n < colours; n += THREADS)
    extras[places + n] = cell_colour(pixels + origins[slot].pixels, origins[slot].width, row_taps,
                                     row_taps + height + halo_y + halo_x, height, width, colour_rows, colour_columns,
                                     n / 3, n % 3);
  __syncthreads();

  float own[OUTPUTS] = {};
  for (int unit = t; unit < units; unit += THREADS) {
    float sum = outputs[rows - units + unit];
    for (int k = 0; k < places + colours; k++) sum += extra_weights[k * units + unit] * extras[k];
#pragma unroll
    for (int k = 0; k < OUTPUTS; k++) own[k] += fmaxf(sum, 0) * output_weights[(candidate.model * OUTPUTS + k) * units + unit];
  }
#pragma unroll
  for (int k = 0; k < OUTPUTS; k++) {
    own[k] = warp_total(own[k]);
    if (t % WARP == 0) warp_sums[t / WARP][k] = own[k];
  }
  __syncthreads();
  if (t > 0) return;

#pragma unroll
  for (int k = 0; k < OUTPUTS; k++) {
    for (int warp = 1; warp < THREADS / WARP; warp++) own[k] += warp_sums[warp][k];
    own[k] += output_biases[candidate.model * OUTPUTS + k];
    if (rows > units && k < 4) own[k] += outputs[4 * candidate.model + k];
  }
  candidate.score = scan_weight * candidate.score + (1 - scan_weight) * own[4];
#pragma unroll
  for (int axis = 0; axis < 2; axis++) {
    const double moved = centre(candidate.box, axis) + limited(own[axis]) * side(candidate.region, axis);
    put(candidate.box, axis, moved, side(candidate.box, axis) * exp(limited(own[2 + axis])));
  }
}
