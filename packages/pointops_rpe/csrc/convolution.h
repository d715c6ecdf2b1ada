// Submanifold convolution over a table that FindNeighbourCells has made. An entry of the table that
// names no point counts as an empty cell.
#pragma once

#include "attention.h"
#include "cells.h"

namespace kernelyard::pointops {

// Channel counts are multiples of these: 16 bytes of halves, and the widest SIMD vector.
constexpr int kGpuChannelStep = 8, kCpuChannelStep = 16;
constexpr int kMaxConvolutionChannels = 1 << 16;

struct Convolution {
  const int* neighbours;  // [taps, points]
  const int* order;       // [points]
  int points, taps;
  int inputs, outputs;  // the channels that are read, and those that are written
  Precision precision;  // of all that has a row for each point; weights are float32

  int64_t weight_count() const { return int64_t(outputs) * taps * inputs; }
};

// out[p] = bias + the sum over taps t of weight[:, t, :] @ features[neighbour t of p].
//
// With `transposed` this gives the features' gradient from the result's. The table is symmetric, so
// that is the same sum with each tap's matrix transposed and taken from the opposite tap.
struct Convolve : Convolution {
  const void* features;  // [points, inputs]
  const float* weight;   // [outputs, taps, inputs], or [inputs, taps, outputs] if transposed
  const float* bias;     // [outputs], or null
  bool transposed;
  void* out;  // [points, outputs]

  KY_INLINE float weight_at(int64_t output, int tap, int64_t input) const {
    return transposed ? weight[(input * taps + taps - 1 - tap) * outputs + output]
                      : weight[(output * taps + tap) * inputs + input];
  }
};

struct LayerGradient : Convolution {
  const void* features;  // [points, inputs]
  const void* grad_out;  // [points, outputs]
  float* grad_weight;    // [outputs, taps, inputs]
  float* grad_bias;      // [outputs], or null; it sums the points that have a centre tap
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Convolve& job);
template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const LayerGradient& job);
void run(const Cuda& cuda, const Convolve& job);
void run(const Cuda& cuda, const LayerGradient& job);

}  // namespace kernelyard::pointops
