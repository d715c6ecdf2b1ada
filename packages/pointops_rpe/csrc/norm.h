// A residual sum and the layer norm after it, as a job of its own, which only a GPU needs:
//
//   sum = features + kept * branch,   normed = norm(sum)
#pragma once

#include "block.h"

namespace kernelyard::pointops {

struct NormRows {
  int points, channels;
  Precision precision;  // of the branch, of `normed`, and of their gradients
  const float* kept;    // [points], or null for ones
  Affine norm;
  float epsilon;
  float* sum;  // [points, channels]
};

struct AddAndNorm : NormRows {
  const float* features;  // null for zeros
  const void* branch;
  void* normed;
};

struct AddAndNormBackward : NormRows {
  const float* grad_sum;  // null for zeros
  const void* grad_normed;
  float* grad_features;
  void* grad_branch;
  Affine grad_norm;
};

void run(const Cuda& cuda, const AddAndNorm& job);
void run(const Cuda& cuda, const AddAndNormBackward& job);

}  // namespace kernelyard::pointops
