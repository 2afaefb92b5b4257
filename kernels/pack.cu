// Copies images of any strides into one buffer with a word to a colour pixel, so that resizing, which reads each
// image some forty times over, fetches a pixel with one load.
//
// A tile is PIXELS_PER_THREAD * THREADS consecutive pixels of one image. Neighbouring threads take neighbouring pixels.
#include "batch.cuh"

constexpr int PIXELS_PER_THREAD = 8;

struct Image {
  long long address;  // of the blue or grey byte of the top left pixel
  long long row_stride;
  long long column_stride;
  long long channel_stride;  // from blue to green
  long long height;
  long long width;
  long long pixels;  // where it starts in the output
};

extern "C" __global__ void __launch_bounds__(THREADS)
pack_pixels(Pixel* __restrict__ pixels, const Image* __restrict__ images, const int* __restrict__ first_tiles,
            int count) {
  const Tile tile = own_tile(first_tiles, count);
  const Image image = images[tile.row];
  const unsigned width = image.width, total = image.height * image.width;
#pragma unroll
  for (int k = 0; k < PIXELS_PER_THREAD; k++) {
    const unsigned n = (tile.number * PIXELS_PER_THREAD + k) * THREADS + threadIdx.x;
    if (n >= total) continue;
    const unsigned char* source =
        (const unsigned char*)image.address + n / width * image.row_stride + n % width * image.column_stride;
    unsigned pixel = 0;
    for (int c = 0; c < CHANNELS; c++) pixel |= __ldg(source + c * image.channel_stride) << 8 * c;
    pixels[image.pixels + n] = pixel;
  }
}
