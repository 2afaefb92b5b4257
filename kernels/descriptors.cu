// Copies blocks into the descriptors of windows.
//
// A tile is one window. Neighbouring threads write neighbouring values of it.
#include "lattice.cuh"

constexpr int LENGTH = BLOCKS_X * BLOCKS_Y * BLOCK_LENGTH;

// `features` has a row for each window of the launch, which is for each tile.
extern "C" __global__ void __launch_bounds__(THREADS)
copy_descriptors(float* __restrict__ features, const float* __restrict__ blocks, const Scan* __restrict__ scans,
                 const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  const Scan scan = scans[tile.row];
  const int columns = scan.columns, stride = scan.stride;
  const int top = tile.number / columns * WINDOW_STEP_Y, left = tile.number % columns * WINDOW_STEP_X;
  for (int n = threadIdx.x; n < LENGTH; n += THREADS) {
    const int value = n % BLOCK_LENGTH, block = n / BLOCK_LENGTH;
    const int y = top + block % BLOCKS_Y * BLOCK_STEP_Y, x = left + block / BLOCKS_Y * BLOCK_STEP_X;
    features[(long long)blockIdx.x * LENGTH + n] = blocks[scan.blocks + (y * BLOCK_LENGTH + value) * stride + x];
  }
}
