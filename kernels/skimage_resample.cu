// Cuts the patches of pyramid levels out of images, in the working type.
//
// In `resample_patches` a tile is THREADS consecutive pixels of one patch, with a thread for each.
// In `check_pixels` a thread takes CHECKED_ROWS pixels of one column, and neighbouring threads take neighbouring ones.
#include "image.cuh"
#include "skimage_types.cuh"

constexpr int CHECKED_ROWS = 16;

struct Resampling {
  long long images;  // consecutive ones, from the origin's on
  long long row_taps;
  long long column_taps;
  long long height;
  long long width;
  long long patches;  // where its [image][row][column][channel] starts
};

// Summed down and then across, as the reference sums.
__device__ __forceinline__ Working mean(const char* plane, const Image& image, int side, int y, int x) {
  Working total = 0;
#pragma unroll 1
  for (int j = 0; j < side; j++) {
    const char* column = plane + min(x * side + j, (int)image.width - 1) * image.column_stride;
    Working part = 0;
    for (int i = 0; i < side; i++)
      part += __ldg((const Source*)(column + min(y * side + i, (int)image.height - 1) * image.row_stride));
    total += part;
  }
  return times(total, (Working)(1.f / (side * side)));  // exact, as the side is a power of two
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
resample_patches(Working* __restrict__ patches, const int* __restrict__ taps, const Resampling* __restrict__ jobs,
                 const Image* __restrict__ images, const Origin* __restrict__ origins,
                 const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Resampling job = jobs[tile.row];
  const int n = tile.number * THREADS + threadIdx.x, height = job.height, width = job.width;
  if (n / width / height >= job.images) return;

  const Origin origin = origins[tile.row];
  const Image image = images[origin.image + n / width / height];
  const int down = taps[job.row_taps + n / width % height], across = taps[job.column_taps + n % width];
  const Working lower = (down & 255) / 256.f, right = (across & 255) / 256.f;
#pragma unroll 1
  for (int c = 0; c < CHANNELS; c++) {
    const char* plane = (const char*)image.address + c * image.channel_stride;
    const auto blend_down = [&](int x) {
      const int side = origin.reduction;
      return dot(mean(plane, image, side, down >> 8, x), 1 - lower, mean(plane, image, side, (down + 255) >> 8, x), lower);
    };
    const Working value = dot(blend_down(across >> 8), 1 - right, blend_down((across + 255) >> 8), right);
    // The host learns of bad pixels only at the end, and no later kernel should meet NaN. Halving allows for rounding.
    patches[job.patches + (long long)n * CHANNELS + c] = !IS_FLOAT || is_allowed(value * .5f) ? value : 0;
  }
}

// Raises the flag of each image that has a pixel that is not allowed.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
check_pixels(int* flags, const Image* __restrict__ images, const int* __restrict__ first_tiles,
             const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  const Image image = images[tile.row];
  const int n = tile.number * THREADS + threadIdx.x, top = n / (int)image.width * CHECKED_ROWS, x = n % (int)image.width;
  const char* pixel = (const char*)(image.address + top * image.row_stride + x * image.column_stride);
  check_column(flags + tile.row, pixel, min((int)image.height - top, CHECKED_ROWS), image.row_stride, image.channel_stride);
}
