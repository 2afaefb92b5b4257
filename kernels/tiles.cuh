// For kernels whose threads walk down the columns of a tile together.
#include "batch.cuh"

// Rows that are an odd number of 16-byte loads long begin in different banks.
__host__ __device__ constexpr int padded(int floats) { return 4 * (groups(floats, 4) | 1); }

// Some rows of one column of pixels, which a single load takes.
template <class Value, int ROWS>
struct alignas(4 * ROWS) Strip {
  Value rows[ROWS];
};

__host__ __device__ constexpr int strip_rows(int band_rows) { return band_rows % 4 == 0 ? 4 : band_rows % 2 == 0 ? 2 : 1; }
