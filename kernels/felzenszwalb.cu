// Felzenszwalb's descriptor, from packed pixels to blocks. gpuhog/geometry/felzenszwalb.py defines its terms. No
// per-pixel value reaches global memory.
//
// Lattice points that lie a whole number of cells apart make a grid of cells. In `sum_directions` a tile is
// TILE_ROWS x TILE_COLUMNS cells of one grid, and thread t owns its voting pixel column t. The threads walk down together:
//   1. They fetch CHUNK rows of pixels into shared memory.
//   2. Each adds its votes to its own column's sums, for the row of cells above the pixel and the one below. The sums
//      are in shared memory, where the direction can be an index, and need no atomics.
//   3. At the middle of each row of cells, the row above is complete, and a thread sums one direction
//      across a RUN of cells.
//
// In `normalise_directions` a tile is THREADS consecutive lattice points, with a thread for each.
#include "lattice.cuh"
#include "resample.cuh"
#include "tiles.cuh"

#ifndef CELL_Y
#define CELL_Y 8  // pixels in a cell
#define CELL_X 8
#define TILE_ROWS 16
#define CHUNK 8  // it divides CELL_Y
#define CHAINED 0  // whether pixels are taken as they are, and taps hold marks in place of weights
#endif

constexpr int DIRECTIONS = 18, ORIENTATIONS = 9, GROUPS = 4;
constexpr int VOTES = 1, LAST_WINS = 2, DESCRIBED = 4;
constexpr int HALO_Y = 2 * CELL_Y - CELL_Y / 2 + 1, HALO_X = 2 * CELL_X - CELL_X / 2 + 1;
constexpr int TILE_COLUMNS = THREADS / CELL_X - 1, STRIP_ROWS = strip_rows(CHUNK);
constexpr int RUN = groups(TILE_COLUMNS, THREADS / DIRECTIONS), RUNS = groups(TILE_COLUMNS, RUN);

// A scan's histograms are [row][direction][column], for its lattice and a ring of one cell round it.
__device__ __forceinline__ int ringed_rows(const Scan& scan) { return scan.lattice_rows + 2 * BLOCK_STEP_Y; }
__device__ __forceinline__ int ringed_columns(const Scan& scan) { return scan.lattice_columns + 2 * BLOCK_STEP_X; }

// Outside a chain, every row and column votes and is described.
__device__ __forceinline__ int marks(int tap) { return CHAINED ? tap : VOTES | DESCRIBED; }

// Pixel i after the middle of a cell gives this share of its vote to the next cell.
__host__ __device__ constexpr float later_share(int i, int side) { return (2 * i + 1 - side % 2) * (.5f / side); }

__device__ __forceinline__ unsigned fetch(const Origin& origin, int y_tap, ColumnTap column) {
  if (CHAINED) return __ldg(column.left + ((unsigned)origin.pixels + (y_tap >> 8) * (unsigned)origin.width));
  unsigned levels[CHANNELS], pixel = 0;
  resample(row_tap(y_tap, origin), column, levels);
  for (int c = 0; c < CHANNELS; c++) pixel |= levels[c] << 8 * c;
  return pixel;
}

struct Vote {
  int direction;
  float magnitude;
};

// Strengths are whole numbers, so adding `tie_break` for each channel decides only ties. Floats hold all this exactly.
__device__ __forceinline__ Vote vote(unsigned left, unsigned right, unsigned above, unsigned below, float tie_break) {
  float dx = 0, dy = 0, strongest = 0;
#pragma unroll
  for (int c = 0; c < CHANNELS; c++) {
    const float across = biased_level(right, c) - biased_level(left, c), down = biased_level(below, c) - biased_level(above, c);
    const float strength = fmaf(across, across, fmaf(down, down, c * tie_break));
    if (c == 0 || strength > strongest) dx = across, dy = down, strongest = strength;
  }
  // No gradient of bytes comes within 1 / 3008 of an edge between directions, so at this scale each term is 0 or 1.
  constexpr float SCALE = 8192, edges[] = {603.f / 3420, 1737.f / 3008, 2660.f / 2232, 3264.f / 1188};
  float direction = -0.f;
#pragma unroll
  for (int k = 0; k < 4; k++) direction += saturated_fma(fabsf(dx), -SCALE * edges[k], SCALE * fabsf(dy));
  // An upward gradient is the opposite of a downward one.
  if ((dy < 0 ? -dx : dx) < 0) direction = ORIENTATIONS - direction;
  if (dy < 0) direction += ORIENTATIONS;
  const int whole = unbiased(direction + LEVEL_BIAS);
  return {whole < DIRECTIONS ? whole : 0, quick_root(fmaf(dx, dx, dy * dy))};
}

// One column's sums of one direction, for the row of cells above its pixels and for the one below.
struct alignas(8) ColumnSums {
  float upper, lower;
};

struct alignas(16) Shared {
  float finished[DIRECTIONS][padded((RUNS * RUN + 1) * CELL_X > THREADS ? (RUNS * RUN + 1) * CELL_X : THREADS)];
  ColumnSums sums[DIRECTIONS][THREADS];  // a thread's column is in its own banks, whatever the direction
  Strip<unsigned, STRIP_ROWS> pixels[CHUNK / STRIP_ROWS][THREADS + 2];  // with the column on either side of the tile
  int row_taps[(TILE_ROWS + 1) * CELL_Y + CHUNK + 2];
};

// The row of cells above is complete, and the one below takes its place.
__device__ __forceinline__ void close_row(Shared& shared) {
#pragma unroll
  for (int direction = 0; direction < DIRECTIONS; direction++) {
    const ColumnSums sums = shared.sums[direction][threadIdx.x];
    shared.finished[direction][threadIdx.x] = sums.upper;
    shared.sums[direction][threadIdx.x] = {sums.lower, 0.f};
  }
}

// Step 3, for the first `count` cells of the tile.
__device__ __forceinline__ void sum_across(float* __restrict__ row, int stride, int count, const Shared& shared) {
  const int first = threadIdx.x / DIRECTIONS * RUN, direction = threadIdx.x % DIRECTIONS;
  if (first >= count) return;
  const float* const columns = shared.finished[direction] + first * CELL_X;
#pragma unroll
  for (int cell = 0; cell < RUN; cell++) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 2 * CELL_X; i++)
      sum = fmaf(i < CELL_X ? later_share(i, CELL_X) : 1 - later_share(i - CELL_X, CELL_X), columns[cell * CELL_X + i], sum);
    if (first + cell < count) row[direction * stride + (first + cell) * BLOCK_STEP_X] = sum;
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

  // Voting pixel n has the tap n + 1. The last threads, which have the least to do in step 3, also fetch a pixel on one
  // side of the tile.
  for (int n = t; n < height + CHUNK + 2; n += THREADS) shared.row_taps[n] = taps[scan.row_taps + top * PITCH_Y + min(n, height + 1)];
  const int* const column_taps = taps + scan.column_taps + left * PITCH_X;
  const int outer_row = (THREADS - 1 - t) / 2, outer_column = t % 2 ? width + 1 : 0, own_tap = column_taps[min(t, width) + 1];
  const ColumnTap own_column = column_tap(own_tap, pixels), outer = column_tap(column_taps[outer_column], pixels);
  const int column_marks = t < width ? marks(own_tap) : 0;
  const float tie_break = column_marks & LAST_WINS ? .25f : -.25f;
  float* const first_cell = histograms + histogram_starts[tile.row] + (long long)top * DIRECTIONS * stride + left;
  for (int direction = 0; direction < DIRECTIONS; direction++) shared.sums[direction][t] = {0.f, 0.f};
  __syncthreads();

  // A chunk's pixels are under way while the chunk before it votes.
  unsigned own[CHUNK + 2], next[CHUNK], next_outer = 0;  // `own` is from the row above the chunk to the row below it
  const auto fetch_chunk = [&](int first) {
#pragma unroll
    for (int row = 0; row < CHUNK; row++) next[row] = fetch(origin, shared.row_taps[first + row + 2], own_column);
    if (outer_row < CHUNK) next_outer = fetch(origin, shared.row_taps[first + outer_row + 1], outer);
  };
  for (int row = 0; row < 2; row++) own[CHUNK + row] = fetch(origin, shared.row_taps[row], own_column);
  fetch_chunk(0);
  for (int first = 0; first < height; first += CHUNK) {
#pragma unroll
    for (int row = 0; row < CHUNK + 2; row++) own[row] = row < 2 ? own[CHUNK + row] : next[row - 2];
    if (t < width)
#pragma unroll
      for (int row = 0; row < CHUNK; row++) shared.pixels[row / STRIP_ROWS][t + 1].rows[row % STRIP_ROWS] = own[row + 1];
    if (outer_row < CHUNK) shared.pixels[outer_row / STRIP_ROWS][outer_column].rows[outer_row % STRIP_ROWS] = next_outer;
    __syncthreads();
    fetch_chunk(first + CHUNK);

    const bool ends_cell = (first + CHUNK) % CELL_Y == 0 || CHUNK == CELL_Y;
    if (t < width) {
      Vote votes[CHUNK];
#pragma unroll
      for (int row = 0; row < CHUNK; row++) {
        const auto* const strips = shared.pixels[row / STRIP_ROWS] + t;
        votes[row] = vote(strips[0].rows[row % STRIP_ROWS], strips[2].rows[row % STRIP_ROWS], own[row], own[row + 2], tie_break);
        if (!(column_marks & marks(shared.row_taps[first + row + 1]) & VOTES)) votes[row].magnitude = 0;
      }
#pragma unroll
      for (int row = 0; row < CHUNK; row++) {
        const float lower_share = later_share(CHUNK == CELL_Y ? row : first % CELL_Y + row, CELL_Y);
        ColumnSums& sums = shared.sums[votes[row].direction][t];
        sums = {fmaf(1 - lower_share, votes[row].magnitude, sums.upper), fmaf(lower_share, votes[row].magnitude, sums.lower)};
      }
      if (ends_cell) close_row(shared);
    }
    __syncthreads();
    const int finished = first / CELL_Y - 1;  // the cells above the first are another tile's
    if (ends_cell && finished >= 0) sum_across(first_cell + (long long)finished * BLOCK_STEP_Y * DIRECTIONS * stride, stride, columns, shared);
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
