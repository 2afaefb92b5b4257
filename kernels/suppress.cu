// Finds the fate of each ranked candidate. In `line_up_rivals` a thread takes one.
//
// In `suppress_rivals` a warp takes one. It looks for better rivals that clash with it, and waits for the fate of each.
// Warps draw their rivals in order of rank as they start, so a warp only ever waits for one that is running or done.
#include "contest.cuh"

// Of a box that is shrunk on each side by a share of its size.
__device__ __forceinline__ unsigned outline_of(const float (&edges)[4], float inset, const float* __restrict__ cells_per_pixel) {
  constexpr int LAST_CELL = 127;
  unsigned outline = 0;
#pragma unroll
  for (int k = 0; k < 4; k++) {
    const float edge = edges[k] + inset * (edges[k ^ 2] - edges[k]);
    const int cell = fminf(fmaxf(edge * cells_per_pixel[k % 2], 0), LAST_CELL);
    outline |= (k < 2 ? cell : LAST_CELL - cell) << 8 * k;
  }
  return outline;
}

// `tickets` has an entry for each image, and `chunk_counts` one for each chunk of each image's places.
// `cells_per_pixel[image]` is the scale of its outlines across, and then down.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
line_up_rivals(Rival* __restrict__ rivals, unsigned* __restrict__ outlines, int* __restrict__ fates,
               int* __restrict__ tickets, int* __restrict__ chunk_counts, const Key* __restrict__ keys,
               const Candidate* __restrict__ candidates, const int* __restrict__ counts, int capacity,
               const int* __restrict__ kinds, const float* __restrict__ cells_per_pixel, double limit) {
  const Item item = item_of_thread(counts, capacity);
  if (!item.exists()) return;
  const int index = keys[item.place()].index;
  const Candidate& candidate = candidates[item.first + index];
  Rival rival = {{}, candidate.score, kinds[candidate.model], index};
  for (int k = 0; k < 4; k++) rival.edges[k] = edges_of(candidate)[k];
  // If an IoU is past the limit, one box's centre is at most (1 / limit - 1) / 2 of the other's size from its centre.
  const float reach_inset = MEASURE == IOU ? .99f - .5f / (float)limit : 0, inset = MEASURE == IOU ? .5f : 0;
  rival.reach = outline_of(rival.edges, reach_inset, cells_per_pixel + 2 * item.image);
  rivals[item.place()] = rival;
  outlines[first_outline(item.image, capacity) + item.number] = outline_of(rival.edges, inset, cells_per_pixel + 2 * item.image);

  fates[item.place()] = UNDECIDED;
  if (item.number == 0) tickets[item.image] = 0;
  if (item.number % CHUNK == 0) chunk_counts[item.image * groups(capacity, CHUNK) + item.number / CHUNK] = 0;
}

struct Limits {
  double overlap;
  double enclosed;  // for dlib: of the rectangle round both boxes
};

// By how much an overlap is past its limit.
template <class Real>
__device__ __forceinline__ Real excess(const Box<Real>& a, const Box<Real>& b, Real limit, Real enclosed_limit) {
  if (MEASURE == IOU) return a.iou(b) - limit;
  const Real shared = a.shared_area(b);
  if (shared == 0) return -1;
  const Real of_smaller = shared / min(a.area(), b.area()) - limit;
  if (MEASURE == SMALLER) return of_smaller;
  const Real across = max(a.right, b.right) - min(a.left, b.left), down = max(a.bottom, b.bottom) - min(a.top, b.top);
  return max(of_smaller, shared / times(across, down) - enclosed_limit);
}

// The most that rounding a box's edges to floats changes an overlap, with room to spare.
__device__ __forceinline__ float rounding(const Box<float>& box) {
  const float reach = fabsf(box.left) + fabsf(box.top) + fabsf(box.right) + fabsf(box.bottom);
  return 1e-6f * __fdividef(reach, fminf(box.right - box.left, box.bottom - box.top));
}

// Doubles are slow on most GPUs, so they decide only what floats cannot.
__device__ __forceinline__ bool clash(const Rival& a, const Rival& b, const Candidate* __restrict__ candidates, Limits limits) {
  if (a.kind != b.kind) return false;
  const float rough = excess<float>(a.edges, b.edges, limits.overlap, limits.enclosed);
  if (MEASURE == SMALLER || fabsf(rough) > rounding(a.edges) + rounding(b.edges)) return rough > 0;
  return excess<double>(edges_of(candidates[a.index]), edges_of(candidates[b.index]), limits.overlap, limits.enclosed) > 0;
}

// Whether any of the lanes' rivals survives. A fate is all that passes from one warp to another, so it needs no fence.
__device__ __forceinline__ bool any_survives(unsigned pending, int first, int* fates) {
  while (__any_sync(~0u, pending)) {
    bool survives = false;
    for (unsigned left = pending; left && !survives; left &= left - 1) {
      const int fate = atomicOr(fates + lowest_rival(first, left), 0);
      if (fate == BEATEN) pending ^= left & -left;
      survives = fate >= SURVIVES;
    }
    if (__any_sync(~0u, survives)) return true;
  }
  return false;
}

// `listed` counts each image's listed survivors.
extern "C" __global__ void __launch_bounds__(WIDE, MEASURE == DLIB ? 1 : 2)
suppress_rivals(int* fates, int* tickets, int* chunk_counts, int* listed, const Rival* __restrict__ rivals,
                const unsigned* __restrict__ outlines, const Candidate* __restrict__ candidates,
                const int* __restrict__ counts, int capacity, double limit, double enclosed_limit, float threshold) {
  const Item item = item_of_warp(counts, capacity);
  if (!item.exists()) return;
  const bool leads = threadIdx.x % WARP == 0;
  const int number = __shfl_sync(~0u, leads ? atomicAdd(tickets + item.image, 1) : 0, 0);
  fates += item.first, rivals += item.first, candidates += item.first, outlines += first_outline(item.image, capacity);

  const Rival own = rivals[number];
  const int better = (float)limit < 1 || (float)enclosed_limit < 1 ? number : 0;
  bool beaten = !Box<float>(own.edges).has_area();
  for (int first = 0; first < better && !beaten; first += OUTLINE_TURN) {
    unsigned clashing = 0;
    for (unsigned left = find_touching(own.reach, outlines, first); left; left &= left - 1) {
      const int other = lowest_rival(first, left);
      if (other >= better) break;
      if (clash(own, Rival(rivals[other]), candidates, {limit, enclosed_limit})) clashing |= left & -left;
    }
    beaten = any_survives(clashing, first, fates);
  }
  if (!leads) return;
  const Fate fate = beaten ? BEATEN : own.score < threshold ? SURVIVES : IS_LISTED;
  atomicOr(fates + number, fate);
  if (fate != IS_LISTED) return;
  atomicAdd(chunk_counts + item.image * groups(capacity, CHUNK) + number / CHUNK, 1);
  atomicAdd(listed + item.image, 1);
}
