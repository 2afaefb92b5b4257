// Says where the images of one array lie, with a thread for each.
#include "image.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
place_stack(Image* __restrict__ images, int count, const char* pixels, long long image_stride, long long row_stride,
            long long column_stride, long long channel_stride) {
  const int n = blockIdx.x * THREADS + threadIdx.x;
  if (n >= count) return;
  Image& image = images[n];
  image.address = (long long)(pixels + n * image_stride);
  image.row_stride = row_stride, image.column_stride = column_stride, image.channel_stride = channel_stride;
}
