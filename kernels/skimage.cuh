// scikit-image's descriptor, and where its cells and blocks lie. gpuhog/geometry/skimage.py defines these terms.
#include "batch.cuh"

#ifndef BINS
#define BINS 9
#define CELL_Y 8  // pixels in a cell
#define CELL_X 8
#define CELLS_Y 3  // cells in a block
#define CELLS_X 3
#endif

// The pixels under one scan, in each of a run of images. The host fills in a table's fields by name.
struct Patch {
  long long offset;  // of the first image's top left pixel, from the kernel's `pixels`; this and strides are in bytes
  long long image_stride;
  long long row_stride;
  long long column_stride;
  long long channel_stride;
  long long images;
  long long height;  // in pixels
  long long width;
  long long rows;  // of windows
  long long columns;
  long long cell_rows;
  long long cell_columns;
  long long block_rows;
  long long block_columns;
  long long gradients;  // where its [image][row][column] starts, if they are stored
  long long cells;      // [image][row][column][bin]
  long long blocks;     // [image][row][column][value]
  long long first_window;  // in its plan
};

// Item `n` of an [image][row][column] array.
struct Place {
  int image, y, x;
};
__device__ __forceinline__ Place place(int n, int rows, int columns) {
  return {n / columns / rows, n / columns % rows, n % columns};
}
