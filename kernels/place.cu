// Turns hits into candidates: from the windows of pyramid levels to boxes in the image. A thread takes one hit.
#include "candidates.cuh"
#include "hits.cuh"

// One scan of a plan.
struct Placement {
  long long first_window;
  long long columns;
  long long y;  // the first window's corner in the level
  long long x;
  long long level_height;
  long long level_width;
  long long row_edges;  // the first window's rows in the table of edges, if the plan has a chain
  long long column_edges;
};

// An image's placements.
struct Span {
  long long first;
  long long count;
};

// `plans[image]` says which placements are its own. `inner[template]` is its region in the window, and then its box.
extern "C" __global__ void __launch_bounds__(THREADS)
place_hits(Candidate* __restrict__ candidates, const Hit* __restrict__ hits, const int* __restrict__ hit_counts,
           int capacity, const Image* __restrict__ images, const Span* __restrict__ plans,
           const Placement* __restrict__ placements, int stride_y, int stride_x, const double* __restrict__ inner,
           int templates, const int* __restrict__ edges, int chained) {
  const Item item = item_of_thread(hit_counts, capacity);
  if (!item.exists()) return;

  const Hit hit = hits[item.place()];
  const int image = item.image;
  int low = plans[image].first, high = low + plans[image].count;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    if (placements[middle].first_window <= hit.window) low = middle;
    else high = middle;
  }
  const Placement scan = placements[low];
  const int window = hit.window - scan.first_window, columns = scan.columns;
  const double x = scan.x + window % columns * stride_x, y = scan.y + window / columns * stride_y;

  Candidate& candidate = candidates[item.place()];
#pragma unroll
  for (int k = 0; k < 4; k++) {
    if (chained) {
      const int* const own = edges + 4 * (k % 2 ? scan.row_edges + window / columns : scan.column_edges + window % columns);
      candidate.region[k] = own[k / 2], candidate.box[k] = own[2 + k / 2];
      continue;
    }
    const double corner = k % 2 ? y : x, side = k % 2 ? images[image].height : images[image].width;
    const double level_side = k % 2 ? scan.level_height : scan.level_width;
    candidate.region[k] = (corner + inner[8 * hit.model + k]) * side / level_side;
    candidate.box[k] = (corner + inner[8 * hit.model + 4 + k]) * side / level_side;
  }
  candidate.number = hit.window * templates + hit.model;
  candidate.score = hit.score, candidate.model = hit.model, candidate.image = image;
}
