// Copies images of any strides into one buffer with a word to a colour pixel, so that resizing, which reads each
// image some forty times over, fetches a pixel with one load. An image can be listed several times, with
// different reductions.
//
// A tile is PIXELS_PER_THREAD * THREADS consecutive pixels of one output. Neighbouring threads take neighbouring pixels.
#include "batch.cuh"

constexpr int PIXELS_PER_THREAD = 8;

struct Image {
  long long address;  // of the blue or grey byte of the top left pixel
  long long row_stride;
  long long column_stride;
  long long channel_stride;  // from blue to green
  long long height;
  long long width;
  long long reduction;  // an output pixel is the mean of a square of this side, a power of two
  long long pixels;  // where it starts in the output; a spare pixel follows it
};

__device__ __forceinline__ void add_pixel(unsigned (&sums)[CHANNELS], const Image& image, int y, int x) {
  const unsigned char* source = (const unsigned char*)image.address + y * image.row_stride + x * image.column_stride;
  for (int c = 0; c < CHANNELS; c++) sums[c] += __ldg(source + c * image.channel_stride);
}

extern "C" __global__ void __launch_bounds__(THREADS)
pack_pixels(Pixel* __restrict__ pixels, const Image* __restrict__ images, const int* __restrict__ first_tiles,
            int count) {
  const Tile tile = own_tile(first_tiles, count);
  const Image image = images[tile.row];
  const int side = image.reduction, width = groups(image.width, side), height = groups(image.height, side);
  const int first = tile.number * PIXELS_PER_THREAD * THREADS + threadIdx.x, shift = 2 * (31 - __clz(side));
  if (tile.number == 0 && threadIdx.x == 0) pixels[image.pixels + height * width] = 0;
  int y = first / width, x = first % width;
#pragma unroll 1
  for (int n = first; n < first + PIXELS_PER_THREAD * THREADS && y < height; n += THREADS) {
    unsigned sums[CHANNELS] = {}, pixel = 0;
    if (side == 1) add_pixel(sums, image, y, x);
    else
#pragma unroll 1
      for (int i = y * side; i < (y + 1) * side; i++)
#pragma unroll 2
        for (int j = x * side; j < (x + 1) * side; j++)
          add_pixel(sums, image, min(i, (int)image.height - 1), min(j, (int)image.width - 1));
    for (int c = 0; c < CHANNELS; c++) pixel |= (sums[c] + side * side / 2) >> shift << 8 * c;
    pixels[image.pixels + n] = pixel;
    for (x += THREADS; x >= width; x -= width) y++;
  }
}
