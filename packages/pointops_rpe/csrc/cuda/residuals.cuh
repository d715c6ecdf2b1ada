// The step between two branches of a block, in one pass over the rows:
//
//   sum = features + kept * before(branch),   rounded = after(sum)
#pragma once

#include "../block.h"
#include "products.cuh"

namespace kernelyard::pointops {

// A layer norm or a learned scale on each row. Without a weight it changes nothing.
struct RowMap {
  Affine affine;  // a bias makes it a layer norm
  float epsilon;
};

struct Residual {
  int points, channels;
  Precision precision;  // of the branch, of `rounded`, and of their gradients
  RowMap before, after;
  const float* kept;  // [points], or null for ones
  const void* branch;
  float* sum;  // the backward pass reads it only for a norm `after`
};

struct ResidualGradients {
  const float* of_sum;     // null for zeros
  const void* of_rounded;  // likewise
  float* of_features;      // may be `of_sum`
  void* of_branch;
  Affine of_before, of_after;
};

void add_residual(const Cuda& cuda, const Residual& job, const float* features, void* rounded);

// The parameters' gradients are whole once `shares` has finished.
void differentiate_residual(const Cuda& cuda, const Residual& job, ResidualGradients gradients,
                            Shares& shares);

}  // namespace kernelyard::pointops
