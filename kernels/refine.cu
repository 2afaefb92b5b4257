// The second stage, for a run of shortlisted candidates that is called its slots. Between `place_regions` and the
// kernels after it, the descriptor's own kernels, any convolutions and a layer turn each slot's taps into outputs.
//
// A warp takes one slot, except in `align_candidates`, where a thread does.
#include "candidates.cuh"

#ifndef LARGEST_OFFSET
#define LARGEST_REDUCTION 1
#define LARGEST_OFFSET 0.
#define COLOUR_SAMPLES 1
#define MAX_COLOUR_CELLS 1
#define PLACE_INPUTS 1
#define LEAST_GAP 0.
#define WIDEST_GAP 0.
#define SHARE_OF_A_FRAME 1.
#define OBJECT_SCORE 0.
#endif

constexpr int WARPS = THREADS / WARP;
constexpr int OUTPUTS = 5;  // of the network, for each template: four offsets and a score

__device__ __forceinline__ int slot_of_warp() { return blockIdx.x * WARPS + threadIdx.x / WARP; }

// A slot has `height + 2 * halo_y` row taps, and then its column taps. `*count` becomes the number of slots in use: none,
// if more are needed than there is room for.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
place_regions(int* __restrict__ taps, Origin* __restrict__ origins, int* __restrict__ count,
              const Candidate* __restrict__ shortlist, const int* __restrict__ slot_places, int first_slot, int slots,
              const int* __restrict__ slots_needed, int slot_capacity, const Image* __restrict__ images, int height,
              int width, int halo_y, int halo_x) {
  const int slot = slot_of_warp(), lane = threadIdx.x % WARP;
  const int used = *slots_needed > slot_capacity ? 0 : min(max(*slots_needed - first_slot, 0), slots);
  if (slot == 0 && lane == 0) *count = used;
  if (slot >= used) return;

  const Candidate& candidate = shortlist[slot_places[first_slot + slot]];
  const double step_y = (candidate.region[3] - candidate.region[1]) / height;
  const double step_x = (candidate.region[2] - candidate.region[0]) / width;
  const int whole_step = min(min(step_y, step_x), (double)LARGEST_REDUCTION), reduction = 1 << (31 - __clz(max(whole_step, 1)));
  if (lane == 0) origins[slot] = origin_of(images, candidate.image, reduction);

  const int row_taps = height + 2 * halo_y, all_taps = row_taps + width + 2 * halo_x;
  for (int n = lane; n < all_taps; n += WARP) {
    const bool down = n < row_taps;
    const double place = (down ? n - halo_y : n - row_taps - halo_x) + .5f;
    const double centre = candidate.region[down] + times(down ? step_y : step_x, place);
    const int side = down ? images[candidate.image].height : images[candidate.image].width;
    const long long last = 256 * ((side - 1) / reduction), period = max(2 * last, 1ll);
    const long long tap = rint(centre * (256 / reduction) - 128), folded = (tap < 0 ? -tap : tap) % period;
    taps[(long long)slot * all_taps + n] = min(folded, 2 * last - folded);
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
align_candidates(Candidate* __restrict__ shortlist, const int* __restrict__ slot_places, int first_slot,
                 const float* __restrict__ outputs, int rows, int axis_for_x, int axis_for_y, const int* __restrict__ count) {
  const int slot = blockIdx.x * THREADS + threadIdx.x;
  if (slot >= *count) return;
  Candidate& candidate = shortlist[slot_places[first_slot + slot]];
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
__device__ __forceinline__ float place_input(const double* box, const Image& image, int usual_height, int usual_width,
                                             int k) {
  const float width = side(box, 0), height = side(box, 1);
  const bool down = k == 0 || k % 2;
  const float image_side = down ? image.height : image.width;
  const float least_frame = (down ? height : width) * (float)(1 / SHARE_OF_A_FRAME);
  const float frame = fminf(fmaxf(least_frame, down ? usual_height : usual_width), image_side);
  if (k < 2) return log2f(k == 0 ? height / frame : width / height);
  const float gap = k < 4 ? box[k - 2] : image_side - box[k - 2];
  return fminf(fmaxf(gap / frame, LEAST_GAP), WIDEST_GAP);
}

// The mean red, green and blue of one cell of a grid. The taps start at the window, past the halo.
__device__ __forceinline__ void cell_colour(float* colour, const Pixel* __restrict__ pixels, int row_stride,
                                            const int* __restrict__ row_taps, const int* __restrict__ column_taps,
                                            int height, int width, int rows, int columns, int cell) {
  int ys[COLOUR_SAMPLES], xs[COLOUR_SAMPLES], sums[3] = {};
#pragma unroll
  for (int n = 0; n < COLOUR_SAMPLES; n++) {
    const int i = cell / columns * COLOUR_SAMPLES + n, j = cell % columns * COLOUR_SAMPLES + n;
    ys[n] = (row_taps[(2 * i + 1) * height / (2 * COLOUR_SAMPLES * rows)] + 128) >> 8;
    xs[n] = (column_taps[(2 * j + 1) * width / (2 * COLOUR_SAMPLES * columns)] + 128) >> 8;
  }
#pragma unroll
  for (int n = 0; n < COLOUR_SAMPLES * COLOUR_SAMPLES; n++) {
    const unsigned pixel = pixels[ys[n / COLOUR_SAMPLES] * row_stride + xs[n % COLOUR_SAMPLES]];
    for (int c = 0; c < 3; c++) sums[c] += pixel >> (CHANNELS == 3 ? 8 * (2 - c) : 0) & 255;
  }
  for (int c = 0; c < 3; c++) colour[c] = sums[c] * (1 / (255.f * COLOUR_SAMPLES * COLOUR_SAMPLES));
}

// A slot's outputs are the hidden units' sums over the features.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
finish_candidates(Candidate* shortlist, const int* __restrict__ slot_places, int first_slot,
                  const float* __restrict__ outputs, int units, const float* __restrict__ extra_weights,
                  const float* __restrict__ output_weights, const float* __restrict__ output_biases, float scan_weight,
                  int sees_place, int usual_height, int usual_width, int colour_rows, int colour_columns,
                  const Pixel* __restrict__ pixels, const int* __restrict__ taps, const Origin* __restrict__ origins,
                  const Image* __restrict__ images, int height, int width, int halo_y, int halo_x,
                  const int* __restrict__ count) {
  __shared__ float all_extras[WARPS][PLACE_INPUTS + 3 * MAX_COLOUR_CELLS];
  float* const extras = all_extras[threadIdx.x / WARP];
  const int slot = slot_of_warp(), lane = threadIdx.x % WARP;
  const int places = sees_place ? PLACE_INPUTS : 0, cells = colour_rows * colour_columns;
  const bool in_use = slot < *count;
  Candidate& candidate = shortlist[in_use ? slot_places[first_slot + slot] : 0];
  if (in_use) {
    if (lane < places) extras[lane] = place_input(candidate.box, images[candidate.image], usual_height, usual_width, lane);
    const int* const row_taps = taps + (long long)slot * (height + width + 2 * (halo_y + halo_x)) + halo_y;
    for (int cell = lane; cell < cells; cell += WARP)
      cell_colour(extras + places + 3 * cell, pixels + origins[slot].pixels, origins[slot].width, row_taps,
                  row_taps + height + halo_y + halo_x, height, width, colour_rows, colour_columns, cell);
  }
  __syncthreads();
  if (!in_use) return;

  const int model = candidate.model;
  outputs += (long long)slot * units;
  float own[OUTPUTS] = {};
  for (int unit = lane; unit < units; unit += WARP) {
    float sum = outputs[unit];
#pragma unroll 9
    for (int k = 0; k < places + 3 * cells; k++) sum += extra_weights[k * units + unit] * extras[k];
#pragma unroll
    for (int k = 0; k < OUTPUTS; k++) own[k] += fmaxf(sum, 0) * output_weights[(model * OUTPUTS + k) * units + unit];
  }
#pragma unroll
  for (int k = 0; k < OUTPUTS; k++) own[k] = warp_total(own[k]) + output_biases[model * OUTPUTS + k];

  if (lane == 0) candidate.score = scan_weight * candidate.score + (1 - scan_weight) * own[4];
  if (lane >= 2) return;
  const int axis = lane;
  const double moved = centre(candidate.box, axis) + limited(axis ? own[1] : own[0]) * side(candidate.region, axis);
  put(candidate.box, axis, moved, side(candidate.box, axis) * expf(limited(axis ? own[3] : own[2])));
}

// Sets `goes_on[image]` if the worse half of a full shortlist holds an object that no better candidate has found. A
// warp takes one candidate. `lengths[image]` is the length of a full one.
extern "C" __global__ void __launch_bounds__(WIDE, 2)
find_new_objects(int* goes_on, const Candidate* __restrict__ shortlist, const int* __restrict__ counts, int capacity,
                 const int* __restrict__ lengths, const int* __restrict__ kinds) {
  const Item item = item_of_warp(counts, capacity);
  if (!item.exists() || item.count != lengths[item.image] || item.number < item.count / 2) return;
  const Candidate& own = shortlist[item.place()];
  if (own.score < (float)OBJECT_SCORE) return;

  const Box<float> box(own.box);
  constexpr int LOADS = 8;  // under way at once in each lane
  for (int first = 0; first < item.number; first += LOADS * WARP) {
    const Candidate* const others = shortlist + item.first + first + threadIdx.x % WARP;
    unsigned objects = 0;
#pragma unroll
    for (int n = 0; n < LOADS; n++)
      objects |= (first + n * WARP + (int)threadIdx.x % WARP < item.number && others[n * WARP].score >= (float)OBJECT_SCORE) << n;
    bool is_known = false;
    for (; objects && !is_known; objects &= objects - 1) {
      const Candidate& other = others[(__ffs(objects) - 1) * WARP];
      is_known = kinds[other.model] == kinds[own.model] && box.iou(other.box) > (float)VOTING_IOU;
    }
    if (__any_sync(~0u, is_known)) return;
  }
  if (threadIdx.x % WARP == 0) atomicOr(goes_on + item.image, 1);
}
