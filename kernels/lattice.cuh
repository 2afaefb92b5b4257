// Where the blocks of a scan lie, for any descriptor that has a lattice. gpuhog/geometry/lattice.py defines these terms.
#include "batch.cuh"

#ifndef BLOCK_LENGTH
#define BLOCK_LENGTH 36  // values at a lattice point
#define BLOCKS_Y 15  // blocks in a window
#define BLOCKS_X 7
#define PITCH_Y 8  // pixels between lattice points
#define PITCH_X 8
#define WINDOW_STEP_Y 1  // lattice points between windows
#define WINDOW_STEP_X 1
#define BLOCK_STEP_Y 1  // and between the blocks of one window
#define BLOCK_STEP_X 1
#endif

// A regular grid of windows on one pyramid level. The host fills in a table's fields by name.
struct Scan {
  long long row_taps;
  long long column_taps;
  long long tie_column;
  long long rows;  // of windows
  long long columns;
  long long lattice_rows;
  long long lattice_columns;
  long long stride;  // `lattice_columns`, rounded up to whole 16-byte loads unless the windows are lone
  long long blocks;  // where its blocks start; they are stored as [lattice row][value][stride]
  long long levels;  // where its resized pixels start, if they are stored
  long long votes;   // and its votes
  long long first_window;  // in its plan
};
