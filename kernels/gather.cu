// Lists the survivors of a contest in order of rank: as a shortlist for the second stage, or as final boxes. A warp
// takes one rival.
#include "contest.cuh"

#ifndef VOTING_SHARPNESS
#define VOTING_SHARPNESS 0
#endif

// How many listed survivors are better than this one.
__device__ __forceinline__ int listed_before(const Item& item, const int* __restrict__ fates,
                                             const int* __restrict__ chunk_counts, int capacity) {
  const int lane = threadIdx.x % WARP, chunk = item.number / CHUNK;
  int count = 0;
#pragma unroll
  for (int n = lane; n < CHUNK; n += WARP) count += n < item.number % CHUNK && fates[item.first + chunk * CHUNK + n] == IS_LISTED;
  for (int n = lane; n < chunk; n += WARP) count += chunk_counts[item.image * groups(capacity, CHUNK) + n];
  return warp_total(count);
}

// The places in an image's shortlist that one round of the second stage fills.
struct Round {
  int first;
  int last;  // exclusive
};

// The round's candidates of all the images also get consecutive slots: `slot_places[slot]` is a place in `shortlist`.
// `slots_needed` counts them all, also those past `slot_capacity`.
extern "C" __global__ void __launch_bounds__(WIDE, 2)
gather_shortlist(Candidate* __restrict__ shortlist, int* __restrict__ shortlist_counts, int shortlist_capacity,
                 int* __restrict__ slot_places, int* slots_needed, int slot_capacity, const Round* __restrict__ rounds,
                 const int* __restrict__ listed, const int* __restrict__ fates, const int* __restrict__ chunk_counts,
                 const Rival* __restrict__ rivals, const Candidate* __restrict__ candidates,
                 const int* __restrict__ counts, int capacity) {
  const Item item = item_of_warp(counts, capacity);
  if (!item.exists() || fates[item.place()] != IS_LISTED) return;
  const int number = listed_before(item, fates, chunk_counts, capacity), lane = threadIdx.x % WARP;
  const Round round = rounds[item.image];
  if (number < round.first || number >= round.last) return;
  const auto slots_of = [&](int image) { return max(min(listed[image], rounds[image].last) - rounds[image].first, 0); };
  int earlier_slots = 0;
  for (int image = lane; image < item.image; image += WARP) earlier_slots += slots_of(image);
  const int slot = warp_total(earlier_slots) + number - round.first, place = item.image * shortlist_capacity + number;
  if (lane > 0) return;

  Candidate candidate = candidates[item.first + rivals[item.place()].index];
  candidate.number = number;
  shortlist[place] = candidate;
  if (slot < slot_capacity) slot_places[slot] = place;
  if (number > round.first) return;
  shortlist_counts[item.image] = round.first + slots_of(item.image);
  atomicAdd(slots_needed, slots_of(item.image));
}

// The weighted mean of the rivals that are like the winner. Their offsets from it are summed, which floats hold well.
__device__ __forceinline__ void vote(Rival& winner, const Rival* __restrict__ rivals, const unsigned* __restrict__ outlines,
                                     int count) {
  float total = 0, sums[4] = {};
  for (int first = 0; first < count; first += OUTLINE_TURN)
    for (unsigned left = find_touching(winner.reach, outlines, first); left && lowest_rival(first, left) < count; left &= left - 1) {
      const Rival voter = rivals[lowest_rival(first, left)];
      const float likeness = Box<float>(winner.edges).iou(voter.edges) - (float)VOTING_IOU;
      if (voter.kind != winner.kind || likeness <= 0) continue;
      const float weight = likeness * expf((float)VOTING_SHARPNESS * fminf(voter.score - winner.score, 0));
      total += weight;
      for (int k = 0; k < 4; k++) sums[k] += weight * (voter.edges[k] - winner.edges[k]);
    }
  total = warp_total(total);
#pragma unroll
  for (int k = 0; k < 4; k++) winner.edges[k] += warp_total(sums[k]) / total;
}

// The results have `box_capacity` places for each image.
extern "C" __global__ void __launch_bounds__(WIDE, 2)
gather_boxes(float* __restrict__ boxes, float* __restrict__ scores, int* __restrict__ models, int box_capacity, int votes,
             const unsigned* __restrict__ outlines, const int* __restrict__ fates, const int* __restrict__ chunk_counts,
             const Rival* __restrict__ rivals, const Candidate* __restrict__ candidates, const int* __restrict__ counts,
             int capacity) {
  const Item item = item_of_warp(counts, capacity);
  if (!item.exists() || fates[item.place()] != IS_LISTED) return;
  const int number = listed_before(item, fates, chunk_counts, capacity);
  if (number >= box_capacity) return;
  Rival winner = rivals[item.place()];
  const Candidate& candidate = candidates[item.first + winner.index];
  if (votes) vote(winner, rivals + item.first, outlines + first_outline(item.image, capacity), item.count);
  if (threadIdx.x % WARP > 0) return;

  const long long place = (long long)item.image * box_capacity + number;
#pragma unroll
  for (int k = 0; k < 4; k++) boxes[4 * place + k] = votes ? winner.edges[k] : (float)candidate.box[k];
  scores[place] = winner.score, models[place] = candidate.model;
}
