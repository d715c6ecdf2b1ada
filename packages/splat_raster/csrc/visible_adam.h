// A step of Adam, without bias correction, on the rows of one tensor that a mask marks.
#pragma once

#include "kernelyard/backend.h"

namespace kernelyard::splats {

struct VisibleAdam {
  int64_t rows, row_values;
  const uint8_t* visible;
  const float* grads;
  float *values, *first_moments, *second_moments;
  float rate, epsilon;
  float first_share, second_share;  // of the gradient in each moment: 1 - beta
};

// Only a GPU needs it, where listing the marked rows would make the host wait.
void run(const Cuda& cuda, const VisibleAdam& job);

}  // namespace kernelyard::splats
