// Stores the pixels of each scan with their halo, for descriptors that go on in plain steps through global memory.
//
// A tile is THREADS consecutive pixels of one scan, with a thread for each.
#include "lattice.cuh"
#include "resample.cuh"

#ifndef REACH_Y
#define REACH_Y 18  // the pixels that a block depends on
#define REACH_X 18
#define CHAINED 0  // whether taps hold marks in place of weights
#endif

// `levels` is [row][column][channel].
extern "C" __global__ void __launch_bounds__(THREADS)
resize_levels(unsigned char* __restrict__ levels, const Pixel* __restrict__ pixels, const int* __restrict__ taps,
              const Scan* __restrict__ scans, const Origin* __restrict__ origins,
              const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Scan scan = scans[tile.row];
  const int height = (scan.lattice_rows - 1) * PITCH_Y + REACH_Y, width = (scan.lattice_columns - 1) * PITCH_X + REACH_X;
  const int n = tile.number * THREADS + threadIdx.x, y = n / width, x = n % width;
  if (y >= height) return;

  constexpr int UNMARKED = CHAINED ? ~255 : ~0;
  const RowTap row = row_tap(taps[scan.row_taps + y] & UNMARKED, origins[tile.row]);
  unsigned pixel[CHANNELS];
  resample(row, column_tap(taps[scan.column_taps + x] & UNMARKED, pixels), pixel);
  for (int c = 0; c < CHANNELS; c++) levels[(scan.levels + n) * CHANNELS + c] = pixel[c];
}
