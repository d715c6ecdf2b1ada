// What follows an adder layer in a residual network, while it trains on a GPU:
//   output = relu(batch_norm(input) + shortcut)
// The shortcut and the ReLU are optional.
#pragma once

#include "kernelyard/backend.h"

namespace kernelyard::addernet {

// A dense [N, C, H, W] tensor of under 2^31 values, whose planes are whole quads of floats.
struct Planes {
  int batch, channels, quads;
};

// A channel's mean, and 1 / sqrt(variance + eps).
struct Moments {
  float mean, inverse_deviation;
};

// One value for each channel, which is updated where it lies.
struct Running {
  float* values;
  int64_t stride;
};

struct BatchNorm {
  Planes planes;
  const float *input, *shortcut, *weight, *bias;
  bool relu;
  float eps, momentum;
  Running running_mean, running_variance;
  int64_t* batches;
  Moments* moments;
  float* output;
};

struct BatchNormGradient {
  Planes planes;
  const float *grad_output, *input, *weight;
  const float* rectified;  // the output if it passed through a ReLU, or else null
  const Moments* moments;
  float *grad_input, *grad_shortcut, *grad_weight, *grad_bias;
};

void run(const Cuda& cuda, const BatchNorm& job);
void run(const Cuda& cuda, const BatchNormGradient& job);

}  // namespace kernelyard::addernet
