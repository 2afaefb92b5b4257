// Reads each image once, whatever its type and strides, and writes its 8-bit pixels and all their reductions. A colour
// pixel becomes a word, so that resizing, which reads each image some forty times over, fetches it with one load.
//
// A tile is TILE_SIDE x TILE_SIDE pixels. A thread takes squares of 2x2, and neighbouring threads take neighbouring
// ones. Their sums are then added up in shared memory, four at a time, so that every mean is rounded only once.
#include "values.cuh"

#ifndef PLAIN
#define PLAIN 0  // whether the values are levels already, and none is hidden
#define LUMA_RED 1
#define LUMA_GREEN 1
#define LUMA_BLUE 1
#endif

constexpr int SQUARES = TILE_SIDE / 2;

// Levels with blue first. Past the image's last row and column, those are repeated.
__device__ __forceinline__ void read_pixel(unsigned (&levels)[CHANNELS], const Image& image, const Conversion& conversion,
                                           int blue_first, int y, int x) {
  y = min(y, (int)image.height - 1), x = min(x, (int)image.width - 1);
  const bool blends = !PLAIN && conversion.alpha_gain > 0;
  const unsigned opacity = blends ? level_of(value_at(image, y, x, image.channels - 1), 0, conversion.alpha_gain) : 255;
  const auto level = [&](int channel) {
    const Real value = value_at(image, y, x, channel);
    if (PLAIN) return (unsigned)value;
    const unsigned own = level_of(value, conversion.offset, conversion.gain);
    return (own * opacity + (unsigned)conversion.ground * (255 - opacity) + 127) / 255;
  };
  if (CHANNELS == 3)
    for (int c = 0; c < CHANNELS; c++) levels[c] = level(blue_first ? c : 2 - c);
  else if (image.channels < 3) levels[0] = level(0);
  else levels[0] = (LUMA_RED * level(0) + LUMA_GREEN * level(1) + LUMA_BLUE * level(2) + (1 << 14)) >> 15;
}

// One reduction of an image, among the packed pixels.
struct Target {
  Pixel* pixels;
  int height, width, side;

  __device__ Target(Pixel* first, const Image& image, int side)
      : pixels(first), height(groups(image.height, side)), width(groups(image.width, side)), side(side) {}

  __device__ Target next(const Image& image) const { return Target(pixels + height * width + 1, image, 2 * side); }

  // From the sums of a square. The last pixel also fills the spare one.
  __device__ void write(int y, int x, const unsigned (&sums)[CHANNELS]) const {
    if (y >= height || x >= width) return;
    unsigned pixel = 0;
    for (int c = 0; c < CHANNELS; c++) pixel |= (sums[c] + side * side / 2) >> 2 * (31 - __clz(side)) << 8 * c;
    pixels[y * width + x] = pixel;
    if (y == height - 1 && x == width - 1) pixels[height * width] = pixel;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 4)
pack_pixels(Pixel* __restrict__ pixels, int blue_first, const Conversion* __restrict__ conversions,
            const Image* __restrict__ images, const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ unsigned square_sums[CHANNELS][SQUARES][SQUARES];
  const Tile tile = own_tile(first_tiles, count);
  const Image image = images[tile.row];
  const Conversion conversion = PLAIN ? Conversion{} : conversions[tile.row];
  const int tiles_across = groups(image.width, TILE_SIDE), largest = image.largest_reduction;
  const int top = tile.number / tiles_across * TILE_SIDE, left = tile.number % tiles_across * TILE_SIDE;

  Target target(pixels + image.pixels, image, 1);
  const Target halved = target.next(image);
#pragma unroll 2
  for (int n = threadIdx.x; n < SQUARES * SQUARES; n += THREADS) {
    const int i = n / SQUARES, j = n % SQUARES, y = top + 2 * i, x = left + 2 * j;
    if (largest == 1 && (y >= image.height || x >= image.width)) continue;
    unsigned sums[CHANNELS] = {};
#pragma unroll
    for (int k = 0; k < 4; k++) {
      unsigned levels[CHANNELS];
      read_pixel(levels, image, conversion, blue_first, y + k / 2, x + k % 2);
      target.write(y + k / 2, x + k % 2, levels);
      for (int c = 0; c < CHANNELS; c++) sums[c] += levels[c];
    }
    if (largest > 1) halved.write(y / 2, x / 2, sums);
    for (int c = 0; c < CHANNELS; c++) square_sums[c][i][j] = sums[c];
  }

  // The sums of a square replace those of its top left quarter.
  for (target = halved.next(image); target.side <= largest; target = target.next(image)) {
    const int across = TILE_SIDE / target.side, quarter = target.side / 4;
    __syncthreads();
    for (int n = threadIdx.x; n < across * across; n += THREADS) {
      const int i = n / across * 2 * quarter, j = n % across * 2 * quarter;
      unsigned sums[CHANNELS];
      for (int c = 0; c < CHANNELS; c++) {
        const auto& plane = square_sums[c];
        sums[c] = plane[i][j] + plane[i][j + quarter] + plane[i + quarter][j] + plane[i + quarter][j + quarter];
        square_sums[c][i][j] = sums[c];
      }
      target.write(top / target.side + n / across, left / target.side + n % across, sums);
    }
  }
}
