// Greedy suppression: before the second stage in `shortlist_candidates`, and at the end in `select_boxes` or
// `select_dlib_boxes`.
//
// A block of WIDE threads takes one image. It sorts the candidates by rank, and then takes WIDE of them at a time, a
// thread for each. Each is first compared with all that are kept. Then the best that is left is kept and compared with
// the others, until none is left.
#include "candidates.cuh"

constexpr int WIDE = 512;
constexpr float VOTING_IOU = .3f, VOTING_SHARPNESS = 4;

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

template <class Real>
struct Box {
  Real left, top, right, bottom;
  int kind;

  Box() = default;
  __device__ Box(const double (&edges)[4], int kind)
      : left(edges[0]), top(edges[1]), right(edges[2]), bottom(edges[3]), kind(kind) {}

  static __device__ double product(double a, double b) { return __dmul_rn(a, b); }
  static __device__ float product(float a, float b) { return __fmul_rn(a, b); }

  __device__ Real area() const { return product(right - left, bottom - top); }
};

// A contest says which box of a candidate competes, in what precision, and when two that share some area clash.
struct ByIou {
  const int* kinds;
  double limit;
  __device__ Box<double> box(const Candidate& candidate) const { return {candidate.box, kinds[candidate.model]}; }
  __device__ bool exceeded(double shared, const Box<double>& a, const Box<double>& b) const {
    return shared / (a.area() + b.area() - shared) > limit;
  }
};

struct BySmaller {
  const int* kinds;
  float limit;
  __device__ Box<float> box(const Candidate& candidate) const { return {candidate.box, kinds[candidate.model]}; }
  __device__ bool exceeded(float shared, const Box<float>& a, const Box<float>& b) const {
    return __fdiv_rn(shared, min(a.area(), b.area())) > limit;
  }
};

struct AsDlib {
  const int* kinds;
  double limit, enclosing_limit;
  __device__ Box<double> box(const Candidate& candidate) const { return {candidate.region, kinds[candidate.model]}; }
  __device__ bool exceeded(double shared, const Box<double>& a, const Box<double>& b) const {
    const double across = max(a.right, b.right) - min(a.left, b.left), down = max(a.bottom, b.bottom) - min(a.top, b.top);
    return shared / (across * down) > enclosing_limit || shared / min(a.area(), b.area()) > limit;
  }
};

// Both have an area. Most pairs lie apart, and cost only the comparisons.
template <class Contest, class Real>
__device__ __forceinline__ bool clash(const Contest& contest, const Box<Real>& a, const Box<Real>& b) {
  if (a.left >= b.right || b.left >= a.right || a.top >= b.bottom || b.top >= a.bottom || a.kind != b.kind) return false;
  const Real width = min(a.right, b.right) - max(a.left, b.left), height = min(a.bottom, b.bottom) - max(a.top, b.top);
  return contest.exceeded(Box<Real>::product(width, height), a, b);
}

// Fills `keys` with the wanted candidates that have an area, best first, and returns their number.
template <class Contest>
__device__ __forceinline__ int rank(Key* keys, const Candidate* candidates, int count, Contest contest, double size_prior) {
  __shared__ int ranked;
  if (threadIdx.x == 0) ranked = 0;
  __syncthreads();
  for (int n = threadIdx.x; n < count; n += WIDE) {
    const auto box = contest.box(candidates[n]);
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
template <class Contest>
__device__ __forceinline__ int suppress(Key* kept, const Key* keys, int count, const Candidate* candidates,
                                        Contest contest, int most) {
  typedef decltype(contest.box(*candidates)) Competitor;
  __shared__ int winners[3];  // one is being found, one may still be read, and one is cleared
  __shared__ Competitor rivals[WIDE];  // in global memory, a box is three loads away, each waiting for the last
  const int t = threadIdx.x;
  int kept_count = 0, round = 0;
  if (t == 0) winners[0] = WIDE;
  __syncthreads();
  for (int first = 0; first < count && kept_count < most; first += WIDE) {
    const Key key = keys[min(first + t, count - 1)];
    const auto box = contest.box(candidates[key.index]);
    bool alive = first + t < count;
    for (int first_kept = 0; first_kept < kept_count; first_kept += WIDE) {
      const int some = min(kept_count - first_kept, WIDE);
      if (t < some) rivals[t] = contest.box(candidates[kept[first_kept + t].index]);
      __syncthreads();
      for (int k = 0; k < some && alive; k++) alive = !clash(contest, box, rivals[k]);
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
      alive = alive && winner != t && !clash(contest, box, rivals[winner]);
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
  const ByIou contest{kinds, limit};
  const int ranked = rank(keys, candidates, span.count, contest, size_prior);
  const int count = suppress(kept, keys, ranked, candidates, contest, most[blockIdx.x]);
  if (threadIdx.x == 0) first_slot = atomicAdd(listed, count);
  __syncthreads();
  const int stored = first_slot + count <= capacity ? count : 0;
  if (threadIdx.x == 0) short_spans[blockIdx.x] = {stored ? first_slot : 0, stored};
  for (int n = threadIdx.x; n < stored; n += WIDE) {
    shortlist[first_slot + n] = candidates[kept[n].index];
    shortlist[first_slot + n].number = n;
  }
}

// The weighted mean of the candidates that are like the winner. Their offsets from it are summed, which floats hold well.
__device__ __forceinline__ void vote(float* mean, const Candidate& winner, const Candidate* candidates, int count,
                                     const int* kinds) {
  const double* const box = winner.box;
  float total = 0, sums[4] = {};
  for (int n = 0; n < count; n++) {
    const double* const other = candidates[n].box;
    const float width = min(box[2], other[2]) - max(box[0], other[0]);
    const float height = min(box[3], other[3]) - max(box[1], other[1]);
    if (kinds[winner.model] != kinds[candidates[n].model] || width <= 0 || height <= 0) continue;
    const float areas = (box[2] - box[0]) * (box[3] - box[1]) + (other[2] - other[0]) * (other[3] - other[1]);
    const float likeness = fmaxf(width * height / (areas - width * height) - VOTING_IOU, 0);
    const float weight = likeness * expf(VOTING_SHARPNESS * fminf(candidates[n].score - winner.score, 0));
    total += weight;
    for (int k = 0; k < 4; k++) sums[k] += weight * (float)(other[k] - box[k]);
  }
  for (int k = 0; k < 4; k++) mean[k] = box[k] + sums[k] / total;
}

// The results have `capacity` places for each image. `box_counts`, which starts at 0, also counts those past it.
struct Results {
  float* boxes;
  float* scores;
  int* models;
  int* box_counts;
  int capacity;
};

template <class Contest>
__device__ __forceinline__ void select_by(Results results, Key* keys, Key* kept, const Candidate* candidates, Span span,
                                          Contest contest, bool may_clash, bool votes, double size_prior,
                                          float threshold) {
  candidates += span.first, keys += span.first, kept += span.first;
  int count = rank(keys, candidates, span.count, contest, size_prior);
  if (may_clash) count = suppress(kept, keys, count, candidates, contest, count);
  else kept = keys;

  for (int n = threadIdx.x; n < count; n += WIDE) kept[n].rank = candidates[kept[n].index].score, kept[n].number = n;
  sort(kept, count);
  for (int n = threadIdx.x; n < count && kept[n].rank >= threshold; n += WIDE) {
    atomicAdd(results.box_counts + blockIdx.x, 1);
    if (n >= results.capacity) continue;
    const Candidate& candidate = candidates[kept[n].index];
    const long long slot = (long long)blockIdx.x * results.capacity + n;
    if (votes) vote(results.boxes + 4 * slot, candidate, candidates, span.count, contest.kinds);
    else for (int k = 0; k < 4; k++) results.boxes[4 * slot + k] = candidate.box[k];
    results.scores[slot] = candidate.score, results.models[slot] = candidate.model;
  }
}

extern "C" __global__ void __launch_bounds__(WIDE, 1)
select_boxes(float* __restrict__ boxes, float* __restrict__ scores, int* __restrict__ models, int* box_counts,
             int capacity, Key* keys, Key* kept, Candidate* candidates, const Span* __restrict__ spans,
             const Image* __restrict__ images, const int* __restrict__ kinds, double size_prior, double limit,
             int votes, float threshold) {
  const Span span = spans[blockIdx.x];
  for (long long n = threadIdx.x; n < 4 * span.count; n += WIDE) {
    double& edge = candidates[span.first + n / 4].box[n % 4];
    edge = min(max(edge, 0.), (double)(n % 2 ? images[blockIdx.x].height : images[blockIdx.x].width));
  }
  select_by({boxes, scores, models, box_counts, capacity}, keys, kept, candidates, span, BySmaller{kinds, (float)limit},
            limit < 1, votes, size_prior, threshold);
}

extern "C" __global__ void __launch_bounds__(WIDE, 1)
select_dlib_boxes(float* __restrict__ boxes, float* __restrict__ scores, int* __restrict__ models, int* box_counts,
                  int capacity, Key* keys, Key* kept, const Candidate* candidates, const Span* __restrict__ spans,
                  const int* __restrict__ kinds, double size_prior, double limit, double enclosing_limit,
                  float threshold) {
  select_by({boxes, scores, models, box_counts, capacity}, keys, kept, candidates, spans[blockIdx.x],
            AsDlib{kinds, limit, enclosing_limit}, min(limit, enclosing_limit) < 1, false, size_prior, threshold);
}
