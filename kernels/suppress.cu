// Greedy suppression: before the second stage in `shortlist_candidates`, and at the end in `select_boxes`.
//
// A block of WIDE threads takes one image. It sorts the candidates by rank, and then takes WIDE of them at a time, a
// thread for each. Each is first compared with all that are kept. Then the best that is left is kept and compared with
// the others, until none is left.
#include "candidates.cuh"

constexpr int WIDE = 512;

// The order is total, so results depend neither on the order of the hits nor on that of the threads.
struct alignas(16) Key {
  float rank;
  int index;  // among the image's candidates
  long long number;
};

// A bitonic sort in which every exchange puts the better key first, so that any count needs no padding.
__device__ __forceinline__ void sort(Key* keys, int count) {
  __syncthreads();
  for (long long size = 2; size / 2 < count; size *= 2)
    for (int distance = size / 2; distance > 0; distance /= 2) {
      const int mask = distance == size / 2 ? size - 1 : distance;  // a merge begins by comparing mirror places
      for (int pair = threadIdx.x; 2 * pair - (pair & (distance - 1)) < count; pair += WIDE) {
        const int i = 2 * pair - (pair & (distance - 1)), j = i ^ mask;
        if (j >= count) continue;
        const Key a = keys[i], b = keys[j];
        if (b.rank > a.rank || (b.rank == a.rank && b.number < a.number)) keys[i] = b, keys[j] = a;
      }
      __syncthreads();
    }
}

// The shortlist measures IoU in doubles. The final contest measures the share of the smaller box, in floats.
template <bool FINAL> struct Contest;

template <>
struct Contest<false> {
  typedef double Real;
  static __device__ double product(double a, double b) { return __dmul_rn(a, b); }
  static __device__ double share(double shared, double a, double b) { return shared / (a + b - shared); }
};

template <>
struct Contest<true> {
  typedef float Real;
  static __device__ float product(float a, float b) { return __fmul_rn(a, b); }
  static __device__ float share(float shared, float a, float b) { return __fdiv_rn(shared, min(a, b)); }
};

template <bool FINAL>
struct Box {
  typedef typename Contest<FINAL>::Real Real;
  Real left, top, right, bottom;
  int kind;

  Box() = default;
  __device__ Box(const Candidate& candidate, const int* kinds)
      : left(candidate.box[0]), top(candidate.box[1]), right(candidate.box[2]), bottom(candidate.box[3]),
        kind(kinds[candidate.model]) {}

  __device__ Real area() const { return Contest<FINAL>::product(right - left, bottom - top); }

  // Both have an area. Most pairs lie apart, and cost only the comparisons.
  __device__ bool clashes(const Box& other, Real limit) const {
    if (left >= other.right || other.left >= right || top >= other.bottom || other.top >= bottom) return false;
    const Real width = min(right, other.right) - max(left, other.left);
    const Real height = min(bottom, other.bottom) - max(top, other.top);
    if (kind != other.kind) return false;
    return Contest<FINAL>::share(Contest<FINAL>::product(width, height), area(), other.area()) > limit;
  }
};

// Fills `keys` with the wanted candidates that have an area, best first, and returns their number.
template <bool FINAL>
__device__ __forceinline__ int rank(Key* keys, const Candidate* candidates, int count, const int* kinds, double size_prior) {
  __shared__ int ranked;
  if (threadIdx.x == 0) ranked = 0;
  __syncthreads();
  for (int n = threadIdx.x; n < count; n += WIDE) {
    const Box<FINAL> box(candidates[n], kinds);
    if (candidates[n].number < 0 || !(box.right > box.left && box.bottom > box.top)) continue;
    const float rank = candidates[n].score + __dmul_rn(size_prior, log2((double)(box.bottom - box.top)));
    keys[atomicAdd(&ranked, 1)] = {rank, n, candidates[n].number};
  }
  __syncthreads();
  const int total = ranked;
  sort(keys, total);
  return total;
}

// Fills `kept` with the first `most` survivors of the sorted keys, and returns their number.
template <bool FINAL>
__device__ __forceinline__ int suppress(Key* kept, const Key* keys, int count, const Candidate* candidates,
                                        const int* kinds, double limit, int most) {
  __shared__ int winners[3];  // one is being found, one may still be read, and one is cleared
  __shared__ Box<FINAL> rivals[WIDE];  // in global memory, a box is three loads away, each waiting for the last
  const int t = threadIdx.x;
  int kept_count = 0, round = 0;
  if (t == 0) winners[0] = WIDE;
  __syncthreads();
  for (int first = 0; first < count && kept_count < most; first += WIDE) {
    const Key key = keys[min(first + t, count - 1)];
    const Box<FINAL> box(candidates[key.index], kinds);
    bool alive = first + t < count;
    for (int first_kept = 0; first_kept < kept_count; first_kept += WIDE) {
      const int some = min(kept_count - first_kept, WIDE);
      if (t < some) rivals[t] = {candidates[kept[first_kept + t].index], kinds};
      __syncthreads();
      for (int k = 0; k < some && alive; k++) alive = !box.clashes(rivals[k], limit);
      __syncthreads();
    }
    rivals[t] = box;
    while (kept_count < most) {
      int& winner = winners[round];
      round = (round + 1) % 3;
      if (alive) atomicMin(&winner, t);
      if (t == 0) winners[round] = WIDE;
      __syncthreads();
      if (winner == WIDE) break;
      if (winner == t) kept[kept_count] = key;
      kept_count++;
      alive = alive && winner != t && !box.clashes(rivals[winner], limit);
    }
  }
  __syncthreads();
  return kept_count;
}

// Survivors go to `shortlist`, which all images share. `listed` counts them all; if that passes `capacity`, the host
// makes room and runs the batch again. `keys` and `kept` have a place for each candidate.
extern "C" __global__ void __launch_bounds__(WIDE, 1)
shortlist_candidates(Candidate* __restrict__ shortlist, Span* __restrict__ short_spans, int* listed, int capacity,
                     Key* keys, Key* kept, const Candidate* __restrict__ candidates, const Span* __restrict__ spans,
                     const int* __restrict__ kinds, double size_prior, double limit, const int* __restrict__ most) {
  __shared__ int first_slot;
  const Span span = spans[blockIdx.x];
  candidates += span.first, keys += span.first, kept += span.first;
  const int ranked = rank<false>(keys, candidates, span.count, kinds, size_prior);
  const int count = suppress<false>(kept, keys, ranked, candidates, kinds, limit, most[blockIdx.x]);
  if (threadIdx.x == 0) first_slot = atomicAdd(listed, count);
  __syncthreads();
  const int stored = first_slot + count <= capacity ? count : 0;
  if (threadIdx.x == 0) short_spans[blockIdx.x] = {stored ? first_slot : 0, stored};
  for (int n = threadIdx.x; n < stored; n += WIDE) {
    shortlist[first_slot + n] = candidates[kept[n].index];
    shortlist[first_slot + n].number = n;
  }
}

// The results have `capacity` places for each image. `box_counts`, which starts at 0, also counts those past it.
extern "C" __global__ void __launch_bounds__(WIDE, 1)
select_boxes(float* __restrict__ boxes, float* __restrict__ scores, int* __restrict__ models, int* box_counts,
             int capacity, Key* keys, Key* kept, Candidate* candidates, const Span* __restrict__ spans,
             const Image* __restrict__ images, const int* __restrict__ kinds, double size_prior, double limit,
             float threshold) {
  const Span span = spans[blockIdx.x];
  candidates += span.first, keys += span.first, kept += span.first;
  for (long long n = threadIdx.x; n < 4 * span.count; n += WIDE) {
    double& edge = candidates[n / 4].box[n % 4];
    edge = min(max(edge, 0.), (double)(n % 2 ? images[blockIdx.x].height : images[blockIdx.x].width));
  }
  int count = rank<true>(keys, candidates, span.count, kinds, size_prior);
  if (limit < 1) count = suppress<true>(kept, keys, count, candidates, kinds, limit, count);
  else kept = keys;

  for (int n = threadIdx.x; n < count; n += WIDE) kept[n].rank = candidates[kept[n].index].score, kept[n].number = n;
  sort(kept, count);
  for (int n = threadIdx.x; n < count && kept[n].rank >= threshold; n += WIDE) {
    atomicAdd(box_counts + blockIdx.x, 1);
    if (n >= capacity) continue;
    const Candidate& candidate = candidates[kept[n].index];
    const long long slot = (long long)blockIdx.x * capacity + n;
    for (int k = 0; k < 4; k++) boxes[4 * slot + k] = candidate.box[k];
    scores[slot] = candidate.score, models[slot] = candidate.model;
  }
}
