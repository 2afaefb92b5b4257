// The list of windows that reach a threshold.
//
// A hit's number is `window * templates + template`.
// Hits come in no order. `hit_count` counts them all, also those past `capacity`, which are not stored.
__device__ __forceinline__ void add_hit(long long number, float score, long long* __restrict__ hit_numbers,
                                        float* __restrict__ hit_scores, int* __restrict__ hit_count, int capacity) {
  const int slot = atomicAdd(hit_count, 1);
  if (slot < capacity) hit_numbers[slot] = number, hit_scores[slot] = score;
}
