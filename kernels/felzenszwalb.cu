// Felzenszwalb's descriptor, from packed pixels to blocks. gpuhog/geometry/felzenszwalb.py defines its terms. No
// per-pixel value reaches global memory.
//
// Lattice points that lie a whole number of cells apart make a grid of cells. In `sum_directions` a tile is
// TILE_ROWS x TILE_COLUMNS cells of one grid, and thread t owns its voting pixel column t. The threads walk down together:
//   1. They fetch CHUNK rows of pixels into shared memory.
//   2. Each adds its votes to its own column's sums, for the row of cells above the pixel and the one below. The sums
//      are in shared memory, where the direction can be an index, and need no atomics.
//   3. At the middle of each row of cells, the row above is complete, and they sum it across.
//
// In `normalise_directions` a tile is THREADS consecutive lattice points, with a thread for each.
#include "lattice.cuh"
#include "resample.cuh"

#ifndef CELL_Y
#define CELL_Y 8  // pixels in a cell
#define CELL_X 8
#define CHAINED 0  // whether pixels are taken as they are, and taps hold marks in place of weights
#endif

constexpr int DIRECTIONS = 18, ORIENTATIONS = 9, GROUPS = 4;
constexpr int VOTES = 1, LAST_WINS = 2, DESCRIBED = 4;
constexpr int HALO_Y = 2 * CELL_Y - CELL_Y / 2 + 1, HALO_X = 2 * CELL_X - CELL_X / 2 + 1;
constexpr int TILE_ROWS = 16, TILE_COLUMNS = THREADS / CELL_X - 1, CHUNK = 8;

// A scan's histograms are [row][direction][column], for its lattice and a ring of one cell round it.
__device__ __forceinline__ int ringed_rows(const Scan& scan) { return scan.lattice_rows + 2 * BLOCK_STEP_Y; }
__device__ __forceinline__ int ringed_columns(const Scan& scan) { return scan.lattice_columns + 2 * BLOCK_STEP_X; }

// Outside a chain, every row and column votes and is described.
__device__ __forceinline__ int marks(int tap) { return CHAINED ? tap : VOTES | DESCRIBED; }

// Pixel i after the middle of a cell gives this share of its vote to the next cell.
__host__ __device__ constexpr float later_share(int i, int side) { return (2 * i + 1 - side % 2) * (.5f / side); }

__device__ __forceinline__ unsigned fetch(const Pixel* __restrict__ pixels, const Origin& origin, int y_tap, int x_tap) {
  if (CHAINED) return __ldg(pixels + origin.pixels + (y_tap >> 8) * origin.width + (x_tap >> 8));
  unsigned levels[CHANNELS], pixel = 0;
  resample(pixels, row_tap(y_tap, origin), column_tap(x_tap), levels);
  for (int c = 0; c < CHANNELS; c++) pixel |= levels[c] << 8 * c;
  return pixel;
}

struct Vote {
  int direction;
  float magnitude;
};

// `last_wins` is 1 where a tie between channels goes to the last, and 0 where it goes to the first.
__device__ __forceinline__ Vote vote(unsigned left, unsigned right, unsigned above, unsigned below, int last_wins) {
  int dx = 0, dy = 0, strongest = 0;
#pragma unroll
  for (int c = 0; c < CHANNELS; c++) {
    const auto level = [c](unsigned pixel) { return (int)__byte_perm(pixel, 0, 0x4440 + c); };
    const int across = level(right) - level(left), down = level(below) - level(above);
    const int strength = across * across + down * down;
    if (c == 0 || strength + last_wins > strongest) dx = across, dy = down, strongest = strength;
  }
  const float across = fabsf((float)dx), down = fabsf((float)dy);
  const int steepness = (down > 603.f / 3420 * across) + (down > 1737.f / 3008 * across) +
                        (down > 2660.f / 2232 * across) + (down > 3264.f / 1188 * across);
  // An upward gradient is the opposite of a downward one.
  const int downward = (dy < 0 ? -dx : dx) < 0 ? ORIENTATIONS - steepness : steepness;
  const int direction = dy < 0 ? downward + ORIENTATIONS : downward;
  return {direction < DIRECTIONS ? direction : 0, strongest * rsqrtf(strongest + 1e-30f)};
}

// One column's sums of one direction, for the row of cells above its pixels and for the one below.
struct alignas(8) ColumnSums {
  float upper, lower;
};

struct Shared {
  ColumnSums sums[DIRECTIONS][THREADS];  // a thread's column is in its own banks, whatever the direction
  float finished[DIRECTIONS][THREADS + 1];  // the padding puts the directions of one column in different banks
  unsigned pixels[CHUNK][THREADS + 2];
};

// Step 3, for the first `count` cells of the tile.
__device__ __forceinline__ void close_row(float* __restrict__ row, int stride, int count, Shared& shared) {
  const int t = threadIdx.x;
  __syncthreads();
#pragma unroll
  for (int direction = 0; direction < DIRECTIONS; direction++) {
    const ColumnSums sums = shared.sums[direction][t];
    shared.finished[direction][t] = sums.upper;
    shared.sums[direction][t] = {sums.lower, 0.f};
  }
  __syncthreads();
  for (int n = t; n < count * DIRECTIONS; n += THREADS) {
    const int cell = n / DIRECTIONS, direction = n % DIRECTIONS;
    const float* const columns = shared.finished[direction] + cell * CELL_X;
    float sum = 0;
#pragma unroll
    for (int i = 0; i < CELL_X; i++)
      sum += later_share(i, CELL_X) * columns[i] + (1 - later_share(i, CELL_X)) * columns[CELL_X + i];
    row[direction * stride + cell * BLOCK_STEP_X] = sum;
  }
}

// `histogram_starts` has an entry for each scan.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
sum_directions(float* __restrict__ histograms, const long long* __restrict__ histogram_starts,
               const Pixel* __restrict__ pixels, const int* __restrict__ taps, const Scan* __restrict__ scans,
               const Origin* __restrict__ origins, const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ Shared shared;
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Scan scan = scans[tile.row];
  const Origin origin = origins[tile.row];
  const int t = threadIdx.x, stride = ringed_columns(scan);

  // The tile's first cell, among the points of the ringed lattice. Each place of a tile has one tile for each grid.
  const int places_across = groups(stride, TILE_COLUMNS * BLOCK_STEP_X);
  const int grid = tile.number % (BLOCK_STEP_Y * BLOCK_STEP_X), place = tile.number / (BLOCK_STEP_Y * BLOCK_STEP_X);
  const int top = place / places_across * TILE_ROWS * BLOCK_STEP_Y + grid / BLOCK_STEP_X;
  const int left = place % places_across * TILE_COLUMNS * BLOCK_STEP_X + grid % BLOCK_STEP_X;
  if (top >= ringed_rows(scan) || left >= stride) return;
  const int rows = min(TILE_ROWS, groups(ringed_rows(scan) - top, BLOCK_STEP_Y));
  const int columns = min(TILE_COLUMNS, groups(stride - left, BLOCK_STEP_X));
  const int height = (rows + 1) * CELL_Y, width = (columns + 1) * CELL_X;  // of the pixels that vote for them

  // Voting pixel n has the tap n + 1.
  const int* const row_taps = taps + scan.row_taps + top * PITCH_Y;
  const int* const column_taps = taps + scan.column_taps + left * PITCH_X;
  const int own_tap = column_taps[min(t, width) + 1], edge_tap = column_taps[t % 2 ? min(THREADS, width) + 1 : 0];
  const bool column_votes = t < width && (marks(own_tap) & VOTES);
  const int last_wins = (marks(own_tap) & LAST_WINS) != 0;
  float* const first_cell = histograms + histogram_starts[tile.row] + (long long)top * DIRECTIONS * stride + left;

  for (int direction = 0; direction < DIRECTIONS; direction++) shared.sums[direction][t] = {0.f, 0.f};
  unsigned own[CHUNK + 2];  // this thread's column, from the row above the chunk to the row below it
  for (int row = 0; row < 2; row++) own[CHUNK + row] = fetch(pixels, origin, row_taps[row], own_tap);
  for (int first = 0; first < height; first += CHUNK) {
    const auto tap_of = [&](int row) { return row_taps[min(first + row, height) + 1]; };
    own[0] = own[CHUNK], own[1] = own[CHUNK + 1];
#pragma unroll
    for (int row = 0; row < CHUNK; row++) own[row + 2] = t <= width ? fetch(pixels, origin, tap_of(row + 1), own_tap) : 0;
    __syncthreads();
#pragma unroll
    for (int row = 0; row < CHUNK; row++) shared.pixels[row][t + 1] = own[row + 1];
    if (t < 2 * CHUNK) shared.pixels[t / 2][t % 2 * (THREADS + 1)] = fetch(pixels, origin, tap_of(t / 2), edge_tap);
    __syncthreads();

#pragma unroll
    for (int row = 0; row < CHUNK; row++) {
      const int y = first + row, band = y / CELL_Y, i = CHUNK % CELL_Y ? y % CELL_Y : row % CELL_Y;
      if (y >= height) break;
      if (column_votes && (marks(tap_of(row)) & VOTES)) {
        const Vote cast = vote(shared.pixels[row][t], shared.pixels[row][t + 2], own[row], own[row + 2], last_wins);
        const ColumnSums sums = shared.sums[cast.direction][t];
        const float lower_share = later_share(i, CELL_Y);
        shared.sums[cast.direction][t] = {fmaf(1 - lower_share, cast.magnitude, sums.upper),
                                          fmaf(lower_share, cast.magnitude, sums.lower)};
      }
      // The cells above the first band are another tile's.
      if (i == CELL_Y - 1)
        close_row(first_cell + (long long)max(band - 1, 0) * BLOCK_STEP_Y * DIRECTIONS * stride, stride,
                  band ? columns : 0, shared);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
normalise_directions(float* __restrict__ blocks, const float* __restrict__ histograms,
                     const long long* __restrict__ histogram_starts, const int* __restrict__ taps,
                     const Scan* __restrict__ scans, const int* __restrict__ first_tiles, const int* __restrict__ count) {
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const Scan scan = scans[tile.row];
  const int columns = scan.lattice_columns, stride = ringed_columns(scan);
  const int n = tile.number * THREADS + threadIdx.x, y = n / columns, x = n % columns;
  if (y >= scan.lattice_rows) return;

  // The histogram of the cell at (i, j) among the 3x3 round this one.
  const auto histogram = [&](int i, int j) {
    const long long row = y + i * BLOCK_STEP_Y;
    return histograms + histogram_starts[tile.row] + row * DIRECTIONS * stride + x + j * BLOCK_STEP_X;
  };
  float scales[GROUPS] = {};  // at first, the energies of the groups
#pragma unroll 1
  for (int orientation = 0; orientation < ORIENTATIONS; orientation++)
#pragma unroll
    for (int cell = 0; cell < 9; cell++) {
      const int i = cell / 3, j = cell % 3;
      const float* const forward = histogram(i, j) + orientation * stride;
      const float either = forward[0] + forward[ORIENTATIONS * stride];
#pragma unroll
      for (int group = 0; group < GROUPS; group++)
        if (i != (group % 2 ? 2 : 0) && j != (group / 2 ? 2 : 0)) scales[group] += either * either;
    }
  const int row_marks = marks(taps[scan.row_taps + HALO_Y + y * PITCH_Y]);
  const bool described = row_marks & marks(taps[scan.column_taps + HALO_X + x * PITCH_X]) & DESCRIBED;
  for (int group = 0; group < GROUPS; group++) scales[group] = described ? rsqrtf(scales[group] + 1e-4f) : 0.f;

  float* const block = blocks + scan.blocks + y * BLOCK_LENGTH * scan.stride + x;
  float group_sums[GROUPS] = {};
#pragma unroll 3
  for (int orientation = 0; orientation < ORIENTATIONS; orientation++) {
    const float forward = histogram(1, 1)[orientation * stride];
    const float backward = histogram(1, 1)[(orientation + ORIENTATIONS) * stride];
    const float bins[3] = {forward, backward, forward + backward};
#pragma unroll
    for (int k = 0; k < 3; k++) {
      float total = 0;
#pragma unroll
      for (int group = 0; group < GROUPS; group++) {
        const float clipped = fminf(bins[k] * scales[group], .2f);
        total += clipped;
        if (k < 2) group_sums[group] += clipped;
      }
      block[(k * ORIENTATIONS + orientation) * scan.stride] = .5f * total;
    }
  }
  for (int group = 0; group < GROUPS; group++)
    block[(DIRECTIONS + ORIENTATIONS + group) * scan.stride] = .2357f * group_sums[group];
}
