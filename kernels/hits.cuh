// The scores of a batch, and the lists of those that are worth a box.
//
// An image's scores are [window][template], so a score's place among them is also the number that breaks ties.
#include "batch.cuh"

struct Hit {
  int window;  // in its plan
  int model;   // the template
  float score;
};

// Where the scoring kernels write.
struct Scores {
  float* scores;
  const long long* first_scores;  // of each image
  int templates;

  __device__ float* of_window(const Origin& origin, int window) const {
    return scores + first_scores[origin.image] + (long long)window * templates;
  }
};
