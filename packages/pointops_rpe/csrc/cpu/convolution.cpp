// Submanifold convolution. For each tap, the points that have that neighbour are listed, and their
// rows are multiplied where they lie. Sums run in the same order whatever the number of threads.
#include "../convolution.h"

#include <algorithm>

#include "kernelyard/parallel.h"
#include "products.h"

namespace kernelyard::pointops {
namespace {

constexpr int kSlots = 256;  // at a time, so that their rows stay in the cache

// The points of some slots that have a neighbour at one tap, and those neighbours.
struct TapPairs {
  int64_t points[kSlots], neighbours[kSlots];
  int count = 0;

  TapPairs(const Convolution& job, int tap, int64_t begin, int64_t end) {
    const int* listed = job.neighbours + int64_t(tap) * job.points;
    for (int64_t slot = begin; slot < end; ++slot) {
      points[count] = job.order[slot], neighbours[count] = listed[slot];
      count += in_range(job.order[slot], job.points) && in_range(listed[slot], job.points);
    }
  }
};

// Copies one tap's matrix to [inputs, outputs], in squares that suit either layout of the weights.
void pack_tap(const Convolve& job, int tap, float* matrix) {
  for (int first = 0; first < job.outputs; first += kColumnStep) {
    for (int64_t input = 0; input < job.inputs; ++input) {
      for (int output = first; output < first + kColumnStep; ++output) {
        matrix[input * job.outputs + output] = job.weight_at(output, tap, input);
      }
    }
  }
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Convolve& job) {
  const int64_t inputs = job.inputs, outputs = job.outputs, matrix_size = inputs * outputs;
  const Buffer<float> matrices(job.taps * matrix_size);
  parallel_for(cpu.threads, job.taps,
               [&](int tap) { pack_tap(job, tap, matrices + tap * matrix_size); });
  const auto* features = static_cast<const float*>(job.features);
  auto* out = static_cast<float*>(job.out);
  const int64_t grain = clamp<int64_t>(job.points / (2 * cpu.threads), kSlots / 8, kSlots);
  parallel_ranges(cpu.threads, job.points, grain, [&](int64_t begin, int64_t end) {
    for (int64_t slot = begin; slot < end; ++slot) {
      if (!in_range(job.order[slot], job.points)) continue;
      float* row = out + job.order[slot] * outputs;
      job.bias ? std::copy_n(job.bias, outputs, row) : std::fill_n(row, outputs, 0.f);
    }
    const Buffer<float> spare(outputs);  // takes the results of the rows that fill the last tile
    std::fill_n(&spare[0], outputs, 0.f);
    const float* sources[kSlots];
    float* targets[kSlots];
    for (int tap = 0; tap < job.taps; ++tap) {
      const TapPairs pairs(job, tap, begin, end);
      const int rows = round_up(pairs.count, kRowStep);
      for (int i = 0; i < rows; ++i) {
        sources[i] = features + pairs.neighbours[i < pairs.count ? i : 0] * inputs;
        targets[i] = i < pairs.count ? out + pairs.points[i] * outputs : &spare[0];
      }
      multiply<true>(
          rows, outputs, inputs, [&](int i, int k) { return sources[i][k]; },
          DenseRows<const float>{matrices + tap * matrix_size, outputs},
          [&](int i) { return targets[i]; });
    }
  });
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const LayerGradient& job) {
  constexpr int kOutputsPerTask = 64;
  const int64_t inputs = job.inputs, outputs = job.outputs;
  const int bands = ceil_div(job.outputs, kOutputsPerTask);
  const auto* features = static_cast<const float*>(job.features);
  parallel_for(cpu.threads, int64_t(job.taps) * bands, [&](int64_t task) {
    const int tap = task / bands, first = task % bands * kOutputsPerTask;
    const int rows = lesser(job.outputs - first, kOutputsPerTask);
    const float* grad_out = static_cast<const float*>(job.grad_out) + first;
    const DenseRows<float> result{job.grad_weight + (int64_t(first) * job.taps + tap) * inputs,
                                  job.taps * inputs};
    for (int row = 0; row < rows; ++row) std::fill_n(result(row), inputs, 0.f);
    const bool sums_bias = job.grad_bias && tap == job.taps / 2;
    double grad_bias[kOutputsPerTask] = {};
    for (int64_t begin = 0; begin < job.points; begin += kSlots) {
      const TapPairs pairs(job, tap, begin, lesser<int64_t>(begin + kSlots, job.points));
      multiply<true>(
          rows, inputs, pairs.count,
          [&](int output, int i) { return grad_out[pairs.points[i] * outputs + output]; },
          [&](int i) { return features + pairs.neighbours[i] * inputs; }, result);
      for (int i = 0; sums_bias && i < pairs.count; ++i) {
        for (int row = 0; row < rows; ++row)
          grad_bias[row] += grad_out[pairs.points[i] * outputs + row];
      }
    }
    if (sums_bias) std::copy_n(grad_bias, rows, job.grad_bias + first);
  });
}

template void run(const Host&, const Convolve&);
template void run(const Host&, const LayerGradient&);

}  // namespace kernelyard::pointops
