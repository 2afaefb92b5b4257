// Ranks each image's candidates. A thread takes one candidate, or one key.
//
// The sort is a merge sort in which a key finds its new place by itself: it counts the better keys in each of the WAYS
// sorted runs that are being merged. So a few launches sort any number of keys, however their ranks are spread.
#include "contest.cuh"

#ifndef WAYS
#define WAYS 8
#endif

constexpr int SEARCHES = 8;  // under way at once

// Final boxes are first clipped to their image.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
rank_candidates(Key* __restrict__ keys, Candidate* __restrict__ candidates, const int* __restrict__ counts, int capacity,
                const Image* __restrict__ images, double size_prior) {
  const Item item = item_of_thread(counts, capacity);
  if (!item.exists()) return;
  Candidate& candidate = candidates[item.place()];
  double height = edges_of(candidate)[3] - edges_of(candidate)[1];
  if (MEASURE == SMALLER) {
    float clipped[4];
#pragma unroll
    for (int k = 0; k < 4; k++) {
      const float side = k % 2 ? images[item.image].height : images[item.image].width;
      candidate.box[k] = clipped[k] = fminf(fmaxf(candidate.box[k], 0), side);
    }
    height = clipped[3] - clipped[1];
  }
  const float rank = size_prior && height > 0 ? candidate.score + times(size_prior, log2(height)) : candidate.score;
  // The bits of a negative float grow as it falls. Those of the others are flipped to do the same.
  const unsigned bits = __float_as_int(rank), falling = rank < 0 ? bits : ~bits & 0x7fffffff;
  keys[item.place()] = {(unsigned long long)falling << 32 | candidate.number, item.number};
}

// `run` keys in a row are sorted already. It is a power of two.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
merge_keys(Key* __restrict__ keys, const Key* __restrict__ runs, int run, const int* __restrict__ counts, int capacity) {
  const Item item = item_of_thread(counts, capacity);
  if (!item.exists()) return;
  const Key own = runs[item.place()];
  const int first = item.number / run / WAYS * WAYS * run, ways = min((item.count - first - 1) / run + 1, WAYS);
  const unsigned count = item.count - first;
  runs += item.first + first;

  int place = first;
  for (int first_way = 0; first_way < ways; first_way += SEARCHES) {
    unsigned starts[SEARCHES], ends[SEARCHES];  // of the better keys in each run
#pragma unroll
    for (int n = 0; n < SEARCHES; n++) starts[n] = ends[n] = first_way + n < ways ? (first_way + n) * run : count;
    for (unsigned span = run; span > 0; span /= 2) {
      const unsigned step = max(span / 2, 1u);
#pragma unroll
      for (int n = 0; n < SEARCHES; n++) {
        const unsigned probe = ends[n] + step - 1;
        ends[n] += (runs[min(probe, count - 1)].order < own.order) & (probe < count) ? step : 0;
      }
    }
#pragma unroll
    for (int n = 0; n < SEARCHES; n++) place += ends[n] - starts[n];
  }
  keys[item.first + place] = own;
}
