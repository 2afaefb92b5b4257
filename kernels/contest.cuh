// Greedy suppression is a contest among an image's candidates: one survives unless it clashes with a better survivor.
// sort.cu ranks them, suppress.cu finds their fates, and gather.cu lists the survivors.
#include "candidates.cuh"

#ifndef MEASURE
#define MEASURE 0
#define CHUNK 32  // listed survivors are counted for each so many places, so that numbering one takes few additions
#define OUTLINE_TURN 128  // the outlines that a warp loads at once
#endif

// How the overlap of two boxes is measured. Those that compete by SMALLER are floats, and dlib's are its regions.
enum { IOU, SMALLER, DLIB };

enum Fate { UNDECIDED, BEATEN, SURVIVES, IS_LISTED };  // a survivor is listed if its score reaches the threshold

// No two orders are equal, so results depend neither on the order of the hits nor on that of the threads.
struct alignas(16) Key {
  unsigned long long order;  // the lowest is the best
  long long index;           // among the image's candidates
};

// A candidate at its place in the ranking.
struct alignas(16) Rival {
  float edges[4];
  float score;
  int kind;  // only rivals of one kind compete
  int index;
  unsigned reach;  // the outline that those of its rivals must touch to clash with it
};

__device__ __forceinline__ const double (&edges_of(const Candidate& candidate))[4] {
  return MEASURE == DLIB ? candidate.region : candidate.box;
}

// An outline is a box on a grid of 128 x 128, in a word, so that two instructions rule out most pairs. Its bytes are
// the left and top edge, and then the right and bottom edge as counted from the other side.
struct alignas(16) Outlines {
  unsigned four[4];
};

// Lists of outlines are padded to whole turns.
__device__ __forceinline__ long long first_outline(int image, int capacity) {
  return (long long)image * groups(capacity, OUTLINE_TURN) * OUTLINE_TURN;
}

// A warp takes the rivals in turns of OUTLINE_TURN, and a lane notes some of them as the bits of a word.
__device__ __forceinline__ int lowest_rival(int first, unsigned bits) {
  const int bit = __ffs(bits) - 1;
  return first + 4 * (bit / 4 * WARP + threadIdx.x % WARP) + bit % 4;
}

// This lane's rivals in the turn from `first` on whose outlines touch `reach`. Any past the last rival are rubbish.
__device__ __forceinline__ unsigned find_touching(unsigned reach, const unsigned* __restrict__ outlines, int first) {
  constexpr unsigned ALL_CELLS = 0x7f7f7f7f, TOP_BITS = 0x80808080;
  // Each byte is the most that the same byte of a touching outline can be. Its top bit survives the subtraction if so.
  const unsigned most = __byte_perm(reach ^ ALL_CELLS, 0, 0x1032) | TOP_BITS;
  unsigned touching = 0;
#pragma unroll
  for (int load = 0; load < OUTLINE_TURN / (4 * WARP); load++) {
    const Outlines others = ((const Outlines*)(outlines + first))[load * WARP + threadIdx.x % WARP];
#pragma unroll
    for (int k = 0; k < 4; k++)
      if ((~(most - others.four[k]) & TOP_BITS) == 0) touching |= 1 << (4 * load + k);
  }
  return touching;
}
