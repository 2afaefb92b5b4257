// Windows on their way to final boxes. gpuhog/backends/reference/search.py has the steps.
//
// Boxes are (x1, y1, x2, y2) in doubles, and products are never fused. Overlaps often equal their limit exactly, and
// taps often lie exactly between two steps, so the last bit must be the reference's. Candidates are few.
#include "image.cuh"

struct Candidate {
  double region[4];
  double box[4];
  long long number;  // of equal ranks, the lower number wins; -1 for a hit whose size is not wanted
  float score;
  int model;  // the template
  int image;
};

// An image's candidates.
struct Span {
  long long first;
  long long count;
};
