// The lists of windows that reach a threshold: `capacity` places for each image.
//
// Hits come in no order. `hit_counts` counts them all, also those past the capacity, which are not stored.
struct Hit {
  int window;  // in its plan
  int model;   // the template
  float score;
};

__device__ __forceinline__ void add_hit(Hit hit, int image, Hit* __restrict__ hits, int* __restrict__ hit_counts,
                                        int capacity) {
  const int slot = atomicAdd(hit_counts + image, 1);
  if (slot >= 0 && slot < capacity) hits[(long long)image * capacity + slot] = hit;
}
