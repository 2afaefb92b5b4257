// Makes one level of a chain from the one before, for all the images that have it. gpuhog/backends/reference/chain.py
// has the arithmetic, of which nothing may be fused or reordered.
//
// A tile is TILE_ROWS x THREADS pixels, and a thread takes a column of it. The last few columns of a level, its tail, are
// blended in doubles, which are slow on most GPUs. So there a thread takes a single pixel.
#include "batch.cuh"

constexpr int TILE_ROWS = 8;

// One level of one image.
struct Link {
  long long source;  // where the level before starts among the packed pixels
  long long source_height;
  long long source_width;
  long long target;  // and where this one does. A spare pixel follows it
  long long height;
  long long width;
  long long row_positions;
  long long column_positions;
  long long body;  // how many of its columns are computed in floats
};

// Doubles are slow on most GPUs, so a few threads unpack the rows' positions for all.
struct Row {
  unsigned above, below;  // among the packed pixels
  double wide_lower;
  float upper, lower;  // the shares of those two
};

__device__ __forceinline__ float level_of(unsigned pixel, int channel) { return biased_level(pixel, channel) - LEVEL_BIAS; }

// The upper left, upper right, lower left and lower right one.
__device__ __forceinline__ void load_neighbours(unsigned (&four)[4], const Pixel* pixels, const Row& row, int left, int last) {
#pragma unroll
  for (int k = 0; k < 4; k++) four[k] = __ldg(pixels + ((k / 2 ? row.below : row.above) + min(left + k % 2, last)));
}

// Grey is rounded, and colour is cut off.
__device__ __forceinline__ unsigned body_pixel(const unsigned (&four)[4], const Row& row, float right) {
  const float left = 1 - right;
  const float shares[4] = {row.upper * left, row.upper * right, row.lower * left, row.lower * right};
  unsigned pixel = 0;
#pragma unroll
  for (int c = 0; c < CHANNELS; c++) {
    float blend = -0.f;
#pragma unroll
    for (int k = 0; k < 4; k++)  // the bias cancels exactly, which leaves the rounded product
      blend = __fadd_rn(blend, fmaf(shares[k], biased_level(four[k], c), times(shares[k], -LEVEL_BIAS)));
    // Adding the float below a half rounds every value as adding a half in doubles would.
    pixel |= (unsigned)(CHANNELS == 1 ? __fadd_rn(blend, 0x1.fffffep-2f) : blend) << 8 * c;
  }
  return pixel;
}

__device__ __forceinline__ float blended(float first, float second, float share) {
  return __fadd_rn(__fmul_rn(1 - share, first), __fmul_rn(share, second));
}

__device__ __forceinline__ double blended(double first, double second, double share) {
  return __dmul_rn(1 - share, first) + __dmul_rn(share, second);
}

#if CHANNELS == 1
typedef float TailReal;
#else
typedef double TailReal;
#endif

__device__ __forceinline__ unsigned tail_pixel(const unsigned (&four)[4], const Row& row, TailReal right) {
  unsigned pixel = 0;
  for (int c = 0; c < CHANNELS; c++) {
    const double top = blended((TailReal)level_of(four[0], c), (TailReal)level_of(four[1], c), right);
    const double bottom = blended((TailReal)level_of(four[2], c), (TailReal)level_of(four[3], c), right);
    pixel |= (unsigned)(TailReal)blended(top, bottom, row.wide_lower) << 8 * c;
  }
  return pixel;
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
resize_link(Pixel* pixels, const double* __restrict__ positions, const Link* __restrict__ links,
            const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ Row rows[TILE_ROWS];
  const Tile tile = own_tile(first_tiles, count);
  const Link link = links[tile.row];
  const int tiles_across = groups(link.width, THREADS), t = threadIdx.x;
  const int top = tile.number / tiles_across * TILE_ROWS, column = tile.number % tiles_across * THREADS + t;
  const int height = min(TILE_ROWS, (int)link.height - top), width = link.width;
  const double x = positions[link.column_positions + min(column, width - 1)];
  if (t < TILE_ROWS) {
    const double y = positions[link.row_positions + top + min(t, height - 1)];
    const long long above = y, below = min(above + 1, link.source_height - 1);
    const double lower = y - above;
    rows[t] = {(unsigned)(link.source + above * link.source_width), (unsigned)(link.source + below * link.source_width),
               lower, (float)(1 - lower), (float)lower};
  }
  __syncthreads();
  Pixel* const target = pixels + link.target + top * link.width;
  const int last_source = link.source_width - 1, body = link.body;

  if (column < body) {
    const int left = x;
    const float right = x - left;
    unsigned fours[TILE_ROWS][4];  // all loads come first, so that they are under way together
#pragma unroll
    for (int r = 0; r < TILE_ROWS; r++) load_neighbours(fours[r], pixels, rows[r], left, last_source);
#pragma unroll
    for (int r = 0; r < TILE_ROWS; r++)
      if (r < height) target[r * width + column] = body_pixel(fours[r], rows[r], right);
  }

  const int first_of_tail = max(column - t, body), end = min(column - t + THREADS, width);
  for (int n = THREADS - 1 - t; n < (end - first_of_tail) * TILE_ROWS; n += THREADS) {
    const int r = n % TILE_ROWS, own_column = first_of_tail + n / TILE_ROWS;
    const double own_x = positions[link.column_positions + own_column];
    unsigned four[4];
    load_neighbours(four, pixels, rows[r], own_x, last_source);
    if (r < height) target[r * width + own_column] = tail_pixel(four, rows[r], own_x - (int)own_x);
  }
  if (top + height == link.height && column == width - 1) target[height * width] = 0;
}
