// The Dalal-Triggs descriptor. gpuhog/geometry/dalal_triggs.py defines these terms.
#include "lattice.cuh"

#ifndef BINS
#define BINS 9
#define SIGNED 0
#define GAMMA 1
#define CELL_Y 8  // pixels in a cell
#define CELL_X 8
#define CELLS_Y 2  // cells in a block
#define CELLS_X 2
#endif

[[maybe_unused]] constexpr int BLOCK_Y = CELLS_Y * CELL_Y, BLOCK_X = CELLS_X * CELL_X;

// The pixels of a block that count toward a cell, along one axis: its own and half a cell to either side.
__host__ __device__ constexpr bool counts_toward(int pixel, int cell, int side) {
  return pixel >= cell * side - side / 2 && pixel < (cell + 1) * side + side / 2;
}

// L2-Hys scales twice, by these functions of the sum of squares.
__device__ __forceinline__ float first_scale(float energy) { return __fdividef(1.f, quick_root(energy) + .1f * BLOCK_LENGTH); }
__device__ __forceinline__ float second_scale(float energy) { return __fdividef(1.f, quick_root(energy) + .001f); }
