// From packed pixels to normalised blocks in one pass. No per-pixel value reaches global memory.
//
// A tile is TILE_ROWS x TILE_COLUMNS lattice points of one scan. Thread t owns pixel column t - 1 of the tile and
// walks down it in bands of PITCH_Y rows. For each band:
//   1. It resizes its pixels, and shows them to its two neighbours in shared memory.
//   2. It adds its votes to the column sums, held in registers, of the OPEN rows of blocks that cover the band.
//      Every bin gets a share, mostly zero: that is cheaper than indexing memory by bin, and needs no atomics.
//   3. The oldest open row is now complete. Its column sums go to shared memory, where TEAM threads a block sum
//      them across and normalise.
#include "votes.cuh"

constexpr int TILE_ROWS = 32;
constexpr int TILE_COLUMNS = (THREADS - 2 - BLOCK_X) / PITCH_X + 1;
constexpr int OPEN = groups(BLOCK_Y, PITCH_Y);
constexpr int PLANES = CELLS_Y * BINS;

__host__ __device__ constexpr int power_of_two_up_to(int n) { return n < 2 ? 1 : 2 * power_of_two_up_to(n / 2); }
constexpr int TEAM = power_of_two_up_to(THREADS / TILE_COLUMNS < 32 ? THREADS / TILE_COLUMNS : 32);
constexpr int PLANES_PER_THREAD = groups(PLANES, TEAM);
// A multiprocessor holds this many tiles at least, which sets how many registers a thread may use: 128, 168 or 255.
constexpr int HELD_VALUES = OPEN * (PLANES + CELLS_Y) + PLANES_PER_THREAD * CELLS_X + (PITCH_Y + 2) * CHANNELS;
constexpr int RESIDENT_TILES = HELD_VALUES <= 76 ? 4 : HELD_VALUES <= 100 ? 3 : 2;

struct alignas(16) Shared {
  float column_sums[PLANES][THREADS + 4];  // the padding puts a team's 16-byte loads in different banks
  alignas(16) float row_weights[PITCH_Y][OPEN][CELLS_Y];
  alignas(16) float column_weights[CELLS_X][BLOCK_X];
  RowTap row_taps[PITCH_Y + 2];  // of the rows that are resized next
  float band[PITCH_Y][CHANNELS][THREADS];
  float brightness[256];
};

// [k] is the row of blocks that began k bands ago. Entry n of a cell sums the votes for bin n and all above it, where
// bin BINS stands for bin 0. A vote's share in that is one saturated subtraction; its share in one bin would be three.
typedef float ColumnSums[OPEN][CELLS_Y][BINS + 1];

// With denormals flushed, as CuPy has it, the compiler would spend a second instruction on saturating.
__device__ __forceinline__ float saturated_sum(float a, float b) {
#ifdef __CUDA_ARCH__
  float sum;
  asm("add.rn.ftz.sat.f32 %0, %1, %2;" : "=f"(sum) : "f"(a), "f"(b));
  return sum;
#else
  return __saturatef(a + b);
#endif
}

__device__ __forceinline__ void add_vote(ColumnSums& sums, Vote vote, int row, const Shared& shared) {
  const float position = vote.position < 0 ? vote.position + BINS : vote.position;
#pragma unroll
  for (int n = 0; n <= BINS; n++) {
    const float share = n ? saturated_sum(position, 1 - n) : 1.f;
#pragma unroll
    for (int k = 0; k < OPEN; k++)
#pragma unroll
      for (int cell = 0; cell < CELLS_Y; cell++)
        if (k * PITCH_Y + row < BLOCK_Y && counts_toward(k * PITCH_Y + row, cell, CELL_Y))
          sums[k][cell][n] = fmaf(share, __fmul_rn(vote.magnitude, shared.row_weights[row][k][cell]), sums[k][cell][n]);
  }
}

// Publishes the oldest open row of blocks, and opens a new one. Rounding keeps sums in order: no bin is negative.
__device__ __forceinline__ void close_row(ColumnSums& sums, int column, Shared& shared) {
#pragma unroll
  for (int cell = 0; cell < CELLS_Y; cell++) {
    const float(&oldest)[BINS + 1] = sums[OPEN - 1][cell];
#pragma unroll
    for (int bin = 0; bin < BINS; bin++)
      shared.column_sums[cell * BINS + bin][column] = oldest[bin] - oldest[bin + 1] + (bin ? -0.f : oldest[BINS]);
#pragma unroll
    for (int n = 0; n <= BINS; n++) {
#pragma unroll
      for (int k = OPEN - 1; k > 0; k--) sums[k][cell][n] = sums[k - 1][cell][n];
      sums[0][cell][n] = 0;
    }
  }
}

typedef float BlockPart[PLANES_PER_THREAD][CELLS_X];  // [j] is plane `member + j * TEAM`

__device__ __forceinline__ float block_energy(const BlockPart& values) {
  float energy = 0;
#pragma unroll
  for (int n = 0; n < PLANES_PER_THREAD * CELLS_X; n++) {
    const float value = values[n / CELLS_X][n % CELLS_X];
    energy += value * value;
  }
#pragma unroll
  for (int distance = TEAM / 2; distance > 0; distance /= 2) energy += __shfl_xor_sync(~0u, energy, distance);
  return energy;
}

// Step 3, for the first `count` blocks of the tile. A block's values are `stride` apart in `row`.
__device__ __forceinline__ void finish_row(float* __restrict__ row, int stride, int count, float clip,
                                           const Shared& shared) {
  const int block = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
  BlockPart values = {};
#pragma unroll
  for (int j = 0; j < PLANES_PER_THREAD; j++)
    if (block < count && member + j * TEAM < PLANES)
#pragma unroll
      for (int i = 0; i < BLOCK_X; i++)
#pragma unroll
        for (int cell = 0; cell < CELLS_X; cell++)
          if (counts_toward(i, cell, CELL_X))
            values[j][cell] += shared.column_weights[cell][i] * shared.column_sums[member + j * TEAM][block * PITCH_X + i];

  float scale = first_scale(block_energy(values));
#pragma unroll
  for (int j = 0; j < PLANES_PER_THREAD; j++)
#pragma unroll
    for (int cell = 0; cell < CELLS_X; cell++) values[j][cell] = fminf(values[j][cell] * scale, clip);
  scale = second_scale(block_energy(values));
#pragma unroll
  for (int j = 0; j < PLANES_PER_THREAD; j++)
    if (block < count && member + j * TEAM < PLANES)
#pragma unroll
      for (int cell = 0; cell < CELLS_X; cell++)
        row[(cell * PLANES + member + j * TEAM) * stride + block] = values[j][cell] * scale;
}

// The weights are [cell][pixel of the block].
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_TILES)
fused_blocks(float* __restrict__ blocks, const Pixel* __restrict__ pixels, const int* __restrict__ taps,
             const float* __restrict__ row_weights, const float* __restrict__ column_weights, float clip,
             const Scan* __restrict__ scans, const Origin* __restrict__ origins,
             const int* __restrict__ first_tiles, const int* __restrict__ count) {
  __shared__ Shared shared;
  const Tile tile = own_tile(first_tiles, count);
  if (tile.row < 0) return;
  const int t = threadIdx.x;
  for (int level = t; level < 256; level += THREADS) shared.brightness[level] = brightness(level);
  for (int n = t; n < CELLS_X * BLOCK_X; n += THREADS) shared.column_weights[n / BLOCK_X][n % BLOCK_X] = column_weights[n];
  for (int n = t; n < CELLS_Y * BLOCK_Y; n += THREADS)
    shared.row_weights[n % BLOCK_Y % PITCH_Y][n % BLOCK_Y / PITCH_Y][n / BLOCK_Y] = row_weights[n];

  const Scan scan = scans[tile.row];
  const Origin origin = origins[tile.row];
  const int lattice_columns = scan.lattice_columns, stride = scan.stride;
  const int tiles_across = groups(lattice_columns, TILE_COLUMNS);
  const int top = tile.number / tiles_across * TILE_ROWS, left = tile.number % tiles_across * TILE_COLUMNS;
  const int rows = min(TILE_ROWS, (int)scan.lattice_rows - top), columns = min(TILE_COLUMNS, lattice_columns - left);
  const int last_row_tap = (rows - 1) * PITCH_Y + BLOCK_Y + 1, last_thread = (columns - 1) * PITCH_X + BLOCK_X + 1;

  const int* row_taps = taps + scan.row_taps + top * PITCH_Y;
  const ColumnTap column = column_tap(taps[scan.column_taps + left * PITCH_X + min(t, last_thread)]);
  const int last_wins = left * PITCH_X + t - 1 >= scan.tie_column;
  float* const first_block = blocks + scan.blocks + left;

  // A few threads unpack each band's row taps for all. The last band may overhang the block.
  const auto unpack = [&](int band) {
    shared.row_taps[t] = row_tap(row_taps[min(band * PITCH_Y + t, last_row_tap)], origin);
  };
  if (t < PITCH_Y + 2) unpack(0);
  __syncthreads();

  float own[PITCH_Y + 2][CHANNELS];  // this thread's column, from the row above the band to the row below it
  const auto resize = [&](float(&values)[CHANNELS], int row) {
    unsigned levels[CHANNELS];
    resample(pixels, shared.row_taps[row], column, levels);
    for (int c = 0; c < CHANNELS; c++) values[c] = shared.brightness[levels[c]];
  };
  resize(own[PITCH_Y], 0);
  resize(own[PITCH_Y + 1], 1);

  ColumnSums sums = {};
  for (int band = 0; band < rows + OPEN - 1; band++) {
    if (t <= last_thread) {
      for (int c = 0; c < CHANNELS; c++) own[0][c] = own[PITCH_Y][c], own[1][c] = own[PITCH_Y + 1][c];
#pragma unroll
      for (int row = 0; row < PITCH_Y; row++) resize(own[row + 2], row + 2);
#pragma unroll
      for (int row = 0; row < PITCH_Y; row++)
        for (int c = 0; c < CHANNELS; c++) shared.band[row][c][t] = own[row + 1][c];
    }
    __syncthreads();
    if (t < PITCH_Y + 2) unpack(band + 1);
    if (t > 0 && t < last_thread) {
#pragma unroll
      for (int row = 0; row < PITCH_Y; row++) {
        float dx[CHANNELS], dy[CHANNELS];
        for (int c = 0; c < CHANNELS; c++) {
          dx[c] = shared.band[row][c][t + 1] - shared.band[row][c][t - 1];
          dy[c] = own[row + 2][c] - own[row][c];
        }
        add_vote(sums, vote(dx, dy, last_wins), row, shared);
      }
      close_row(sums, t - 1, shared);
    }
    __syncthreads();
    const int finished = band - (OPEN - 1);
    if (finished >= 0)
      finish_row(first_block + (top + finished) * BLOCK_LENGTH * stride, stride, columns, clip, shared);
  }
}
