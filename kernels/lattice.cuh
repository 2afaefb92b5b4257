// The descriptor, and where its blocks lie. gpuhog/geometry defines these terms.
#include "batch.cuh"

#ifndef BINS
#define BINS 9
#define SIGNED 0
#define GAMMA 1
#define CELL_Y 8  // pixels in a cell
#define CELL_X 8
#define CELLS_Y 2  // cells in a block
#define CELLS_X 2
#define BLOCKS_Y 15  // blocks in a window
#define BLOCKS_X 7
#define PITCH_Y 8  // pixels between lattice points
#define PITCH_X 8
#define WINDOW_STEP_Y 1  // lattice points between windows
#define WINDOW_STEP_X 1
#define BLOCK_STEP_Y 1  // and between the blocks of one window
#define BLOCK_STEP_X 1
#endif

[[maybe_unused]] constexpr int BLOCK_Y = CELLS_Y * CELL_Y, BLOCK_X = CELLS_X * CELL_X;
constexpr int BLOCK_LENGTH = CELLS_X * CELLS_Y * BINS;

// A regular grid of windows on one pyramid level. The host fills in a table's fields by name.
struct Scan {
  long long pixels;  // where its image starts among the packed pixels
  long long source_width;
  long long row_taps;
  long long column_taps;
  long long tie_column;
  long long rows;  // of windows
  long long columns;
  long long lattice_rows;
  long long lattice_columns;
  long long blocks;  // where its blocks start; they are stored as [lattice row][value][lattice column]
  long long levels;  // where its resized pixels start, if they are stored
  long long votes;   // and its votes
  long long first_window;
};

// The pixels of a block that count toward a cell, along one axis: its own and half a cell to either side.
__host__ __device__ constexpr bool counts_toward(int pixel, int cell, int side) {
  return pixel >= cell * side - side / 2 && pixel < (cell + 1) * side + side / 2;
}

// L2-Hys scales twice, by these functions of the sum of squares.
__device__ __forceinline__ float root(float x) { return x * rsqrtf(x + 1e-30f); }
__device__ __forceinline__ float first_scale(float energy) { return __fdividef(1.f, root(energy) + .1f * BLOCK_LENGTH); }
__device__ __forceinline__ float second_scale(float energy) { return __fdividef(1.f, root(energy) + .001f); }
