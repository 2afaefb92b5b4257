// What every kernel knows about a batch.
//
// A launch covers a whole table (of images, or of scans) with a one-dimensional grid. Each row of the table owns a
// run of thread blocks, its tiles, so the number of launches does not grow with images or pyramid levels.
//
// The host defines the macros. The defaults let a file compile by itself.
#ifndef CHANNELS
#define CHANNELS 3
#endif

constexpr int THREADS = 128;

#if CHANNELS == 1
typedef unsigned char Pixel;
#else
typedef unsigned int Pixel;  // blue in the lowest byte, then green and red
#endif

struct Tile {
  int row;     // of the table
  int number;  // among that row's tiles
};

// first_tiles[i] is the first tile of row i, for each of `count` rows.
__device__ __forceinline__ Tile own_tile(const int* __restrict__ first_tiles, int count) {
  const int tile = blockIdx.x;
  int low = 0, high = count;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    if (first_tiles[middle] <= tile) low = middle;
    else high = middle;
  }
  return {low, tile - first_tiles[low]};
}

__host__ __device__ constexpr int groups(int count, int size) { return (count + size - 1) / size; }
