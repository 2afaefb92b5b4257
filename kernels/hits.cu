// From scores to lists of hits, which have `capacity` places for each image and are in no order.
//
// A second stage needs only the best few of very many hits. So `grade_hits` first counts how many each grade has, and
// `list_hits` takes the best grades, whole, that fit a quota.
//
// A tile is THREAD_SCORES x THREADS consecutive scores of one level.
#include "hits.cuh"

#ifndef GRADES
#define GRADES 128
#define THREAD_SCORES 4
#endif

constexpr int LANE_GRADES = GRADES / WARP;
constexpr float GRADES_PER_SCORE = GRADES / 8.f;

// The scores of one pyramid level of one image.
struct Level {
  long long image;
  long long first_score;   // among those of the batch
  long long first_number;  // among those of the image
  long long count;
  long long bonuses;  // where those of its templates start. One of minus infinity marks a size that is not wanted
};

// A thread's scores, and which of them are hits.
struct OwnScores {
  Level level;
  int first, templates;
  unsigned hits = 0;  // bit n is for the score at `first + n * THREADS`
  const float* scores;
  const double* bonuses;

  __device__ OwnScores(const Level& level, int tile, const float* all_scores, const double* all_bonuses, int templates,
                       float threshold)
      : level(level), first(tile * THREAD_SCORES * THREADS + threadIdx.x), templates(templates),
        scores(all_scores + level.first_score + first), bonuses(all_bonuses + level.bonuses) {
#pragma unroll
    for (int n = 0; n < THREAD_SCORES; n++)
      hits |= (first + n * THREADS < (int)level.count && scores[n * THREADS] >= threshold) << n;
  }

  // Grade 0 is the best. A better rank never has a worse grade, and an unwanted size has GRADES.
  __device__ int grade(int n, float best_rank) const {
    const float rank = scores[n * THREADS] + bonuses[(unsigned)(first + n * THREADS) % templates];
    return rank < -3.4e38f ? GRADES : (int)fminf(fmaxf((best_rank - rank) * GRADES_PER_SCORE, 0), GRADES - 1);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
clear_grades(int* __restrict__ grade_counts) {
  for (int grade = threadIdx.x; grade < GRADES; grade += THREADS) grade_counts[blockIdx.x * GRADES + grade] = 0;
}

// `grade_counts` is [image][grade], and `totals` sums it over the grades.
extern "C" __global__ void __launch_bounds__(THREADS, 8)
grade_hits(int* __restrict__ grade_counts, int* __restrict__ totals, const float* __restrict__ scores, int templates,
           float threshold, const double* __restrict__ bonuses, float best_rank, const Level* __restrict__ levels,
           const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ int counts[GRADES + 1];
  for (int grade = threadIdx.x; grade <= GRADES; grade += THREADS) counts[grade] = 0;
  const Tile tile = own_tile(first_tiles, count);
  const OwnScores own(levels[tile.row], tile.number, scores, bonuses, templates, threshold);
  __syncthreads();
  for (unsigned hits = own.hits; hits; hits &= hits - 1) atomicAdd(counts + own.grade(__ffs(hits) - 1, best_rank), 1);
  __syncthreads();
  int total = 0;
  for (int grade = threadIdx.x; grade < GRADES; grade += THREADS)
    if (counts[grade]) atomicAdd(grade_counts + own.level.image * GRADES + grade, counts[grade]), total += counts[grade];
  total = warp_total(total);
  if (total && threadIdx.x % WARP == 0) atomicAdd(totals + own.level.image, total);
}

// How many of the best grades fit a quota together. Each warp works that out for itself.
__device__ __forceinline__ int grades_within(int quota, const int* __restrict__ grade_counts) {
  const int lane = threadIdx.x % WARP;
  struct alignas(16) Counts {
    int of_grade[LANE_GRADES];
  } const counts = ((const Counts*)grade_counts)[lane];
  int sums[LANE_GRADES], own_total = 0;
#pragma unroll
  for (int n = 0; n < LANE_GRADES; n++) sums[n] = own_total += counts.of_grade[n];
  int up_to_lane = own_total;
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const int lower = __shfl_sync(~0u, up_to_lane, max(lane - distance, 0));
    up_to_lane += lane >= distance ? lower : 0;
  }
  int grades = 0;
#pragma unroll
  for (int n = 0; n < LANE_GRADES; n++) grades += up_to_lane - own_total + sums[n] <= quota;
  return warp_total(grades);
}

// Only the images that are `wanted` get any. A negative quota takes every hit, and `hit_counts` then also counts those
// past the capacity, which are not stored.
extern "C" __global__ void __launch_bounds__(THREADS, 8)
list_hits(Hit* __restrict__ hits, int* __restrict__ hit_counts, int capacity, const int* __restrict__ wanted,
          const int* __restrict__ quotas, const int* __restrict__ grade_counts, const float* __restrict__ scores,
          int templates, float threshold, const double* __restrict__ bonuses, float best_rank,
          const Level* __restrict__ levels, const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  const int image = levels[tile.row].image;
  if (!wanted[image]) return;
  const OwnScores own(levels[tile.row], tile.number, scores, bonuses, templates, threshold);
  if (!__any_sync(~0u, own.hits)) return;
  const int grades = quotas[image] < 0 ? GRADES : grades_within(quotas[image], grade_counts + image * GRADES);
  unsigned taken = own.hits;
  for (unsigned left = own.hits; left; left &= left - 1)
    if (own.grade(__ffs(left) - 1, best_rank) >= grades) taken ^= left & -left;
  if (!taken) return;

  for (int slot = atomicAdd(hit_counts + image, __popc(taken)); taken && slot < capacity; taken &= taken - 1, slot++) {
    const int offset = (__ffs(taken) - 1) * THREADS, number = own.level.first_number + own.first + offset;
    hits[(long long)image * capacity + slot] = {number / templates, number % templates, own.scores[offset]};
  }
}
