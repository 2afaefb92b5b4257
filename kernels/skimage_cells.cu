// From pixels to the histograms of cells.
//
// A tile is THREADS consecutive items of one patch, with a thread for each. Crops share no pixels, so
// `histograms_from_pixels` does all in one step, with a thread for each cell. Overlapping windows do, so
// `store_gradients` first takes each pixel once, and `histograms_from_gradients` then sums each distinct cell.
#include "skimage_gradient.cuh"

constexpr int FIRST_IS_EDGE = 1, LAST_IS_EDGE = 2;
constexpr bool SUMS_ARE_SHARED = BINS <= 64;

__device__ __forceinline__ bool on_edge(int span, int line, int side) {
  return (line == 0 && (span & FIRST_IS_EDGE)) || (line == side - 1 && (span & LAST_IS_EDGE));
}

// A thread's histogram is a column of `shared`, so it needs no atomics and meets no bank conflicts.
template <class GradientAt>
__device__ __forceinline__ void sum_histogram(float* __restrict__ cells, const int* __restrict__ row_spans,
                                              const int* __restrict__ column_spans, const Patch& patch, int n,
                                              float* shared, GradientAt gradient) {
  const Place cell = place(n, patch.cell_rows, patch.cell_columns);
  if (cell.image >= patch.images) return;
  constexpr int STEP = SUMS_ARE_SHARED ? THREADS : 1;
  float* const histogram = cells + patch.cells + (long long)n * BINS;
  float* const sums = SUMS_ARE_SHARED ? shared + threadIdx.x : histogram;
  for (int bin = 0; bin < BINS; bin++) sums[bin * STEP] = 0;

  const int row_span = row_spans[cell.y], column_span = column_spans[cell.x];
#pragma unroll 1
  for (int i = 0; i < CELL_Y; i++)
#pragma unroll 1
    for (int j = 0; j < CELL_X; j++) {
      const Gradient vote = gradient({cell.image, (row_span >> 2) + i, (column_span >> 2) + j});
      const bool level = on_edge(row_span, i, CELL_Y), upright = on_edge(column_span, j, CELL_X);
      const int bin = level && upright ? BINS : level ? 0 : upright ? BIN_OF_90 : (int)vote.bin;
      if (bin < BINS) sums[bin * STEP] += level ? vote.across : upright ? vote.down : vote.magnitude;
    }
  for (int bin = 0; bin < BINS; bin++) histogram[bin] = sums[bin * STEP] * (1.f / CELL_Y / CELL_X);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
histograms_from_pixels(float* __restrict__ cells, const char* __restrict__ pixels,
                       const double* __restrict__ hypots, const int* __restrict__ row_spans,
                       const int* __restrict__ column_spans, const Patch* __restrict__ patches,
                       const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ float shared[(SUMS_ARE_SHARED ? BINS : 1) * THREADS];
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Patch patch = patches[tile.row];
  sum_histogram(cells, row_spans, column_spans, patch, tile.number * THREADS + threadIdx.x, shared,
                [&](Place at) { return gradient_at(pixels, patch, at, hypots); });
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
store_gradients(Gradient* __restrict__ gradients, const char* __restrict__ pixels, const double* __restrict__ hypots,
                const Patch* __restrict__ patches, const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Patch patch = patches[tile.row];
  const int n = tile.number * THREADS + threadIdx.x;
  const Place at = place(n, patch.height, patch.width);
  if (at.image < patch.images) gradients[patch.gradients + n] = gradient_at(pixels, patch, at, hypots);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
histograms_from_gradients(float* __restrict__ cells, const Gradient* __restrict__ gradients,
                          const int* __restrict__ row_spans, const int* __restrict__ column_spans,
                          const Patch* __restrict__ patches, const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ float shared[(SUMS_ARE_SHARED ? BINS : 1) * THREADS];
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Patch patch = patches[tile.row];
  const int height = patch.height, width = patch.width;
  sum_histogram(cells, row_spans, column_spans, patch, tile.number * THREADS + threadIdx.x, shared,
                [&](Place at) { return gradients[patch.gradients + (at.image * height + at.y) * width + at.x]; });
}
