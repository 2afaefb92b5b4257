// Windows on their way to final boxes. gpuhog/backends/common/steps.py has the steps.
//
// Boxes are (x1, y1, x2, y2) in doubles, and products are never fused. Overlaps often equal their limit exactly, and
// taps often lie exactly between two steps, so the last bit must be the reference's. Candidates are few.
#include "image.cuh"

#ifndef VOTING_IOU
#define VOTING_IOU 0
#endif

struct Candidate {
  double region[4];
  double box[4];
  int number;  // of equal ranks, the lower number wins
  float score;
  int model;  // the template
  int image;
};

// A list has `capacity` places for each image, and a count for each that may be past the capacity. In a launch over a
// list, each block takes `per_block` consecutive places of one image, and a thread or a warp takes one of those.
struct Item {
  int image, number;
  int count;        // of the image's items
  long long first;  // the image's first place in the list

  __device__ Item(const int* __restrict__ counts, int capacity, int per_block, int in_block)
      : image(blockIdx.x / groups(capacity, per_block)), number(blockIdx.x % groups(capacity, per_block) * per_block + in_block),
        count(min(counts[image], capacity)), first((long long)image * capacity) {}

  __device__ bool exists() const { return number < count; }
  __device__ long long place() const { return first + number; }
};

constexpr int WIDE = 512;  // the threads of a block in which each warp takes an item

__device__ __forceinline__ Item item_of_thread(const int* __restrict__ counts, int capacity) {
  return Item(counts, capacity, THREADS, threadIdx.x);
}

__device__ __forceinline__ Item item_of_warp(const int* __restrict__ counts, int capacity) {
  return Item(counts, capacity, WIDE / WARP, threadIdx.x / WARP);
}

template <class Real>
struct Box {
  Real left, top, right, bottom;

  template <class Edge>
  __device__ Box(const Edge (&edges)[4]) : left(edges[0]), top(edges[1]), right(edges[2]), bottom(edges[3]) {}

  __device__ bool has_area() const { return right > left && bottom > top; }
  __device__ Real area() const { return times(right - left, bottom - top); }

  __device__ Real shared_area(const Box& other) const {
    const Real width = min(right, other.right) - max(left, other.left), height = min(bottom, other.bottom) - max(top, other.top);
    return width > 0 && height > 0 ? times(width, height) : 0;
  }

  __device__ Real iou(const Box& other) const {
    const Real shared = shared_area(other);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};
