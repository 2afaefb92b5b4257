// An image as the caller gave it, and where it lies once it is packed.
#include "batch.cuh"

// The first four fields are written anew for every batch. Strides are in bytes.
struct Image {
  long long address;
  long long row_stride;
  long long column_stride;
  long long channel_stride;
  long long height;
  long long width;
  long long channels;
  long long pixels;             // where it starts among the packed pixels
  long long largest_reduction;  // all powers of two up to this are packed, in turn, each followed by a spare pixel
};

__device__ __forceinline__ Origin origin_of(const Image* __restrict__ images, int number, int reduction) {
  const int height = images[number].height, width = images[number].width;
  long long pixels = images[number].pixels;
  for (int side = 1; side < reduction; side *= 2) pixels += groups(height, side) * groups(width, side) + 1;
  return {number, reduction, pixels, groups(width, reduction)};
}
