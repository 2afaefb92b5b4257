// Copies images of any strides into one buffer with a word to a colour pixel, so that resizing, which reads each
// image some forty times over, fetches a pixel with one load. An image can be listed several times, with
// different reductions.
//
// A tile is PIXELS_PER_THREAD * THREADS consecutive pixels of one output. Neighbouring threads take neighbouring pixels.
#include "batch.cuh"

constexpr int PIXELS_PER_THREAD = 4;

struct Image {
  long long address;  // of the blue or grey byte of the top left pixel
  long long row_stride;
  long long column_stride;
  long long channel_stride;  // from blue to green
  long long height;
  long long width;
  long long reduction;  // an output pixel is the mean of a square of this side
  long long pixels;  // where it starts in the output
};

extern "C" __global__ void __launch_bounds__(THREADS)
pack_pixels(Pixel* __restrict__ pixels, const Image* __restrict__ images, const int* __restrict__ first_tiles,
            int count) {
  const Tile tile = own_tile(first_tiles, count);
  const Image image = images[tile.row];
  const int side = image.reduction, width = groups(image.width, side), total = groups(image.height, side) * width;
  for (int k = 0; k < PIXELS_PER_THREAD; k++) {
    const int n = (tile.number * PIXELS_PER_THREAD + k) * THREADS + threadIdx.x;
    if (n >= total) return;
    unsigned sums[CHANNELS] = {}, pixel = 0;
    for (int i = 0; i < side; i++)
      for (int j = 0; j < side; j++) {
        const int y = min(n / width * side + i, (int)image.height - 1), x = min(n % width * side + j, (int)image.width - 1);
        const unsigned char* source = (const unsigned char*)image.address + y * image.row_stride + x * image.column_stride;
        for (int c = 0; c < CHANNELS; c++) sums[c] += __ldg(source + c * image.channel_stride);
      }
    for (int c = 0; c < CHANNELS; c++) pixel |= (sums[c] + side * side / 2) / (side * side) << 8 * c;
    pixels[image.pixels + n] = pixel;
  }
}
