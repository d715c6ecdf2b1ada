// The whole chain of attention over a plan's pairs: scores, softmax and the weighted sum.
#pragma once

#include "plan.h"

namespace kernelyard::pointops {

constexpr int kTerms = 3;  // of the query, the key and the value, in that order

enum class Precision { kFloat32, kFloat16, kBFloat16 };

// Inputs, or their gradients.
struct Operands {
  void *q, *k, *v;        // [points, heads, size]
  float* tables[kTerms];  // [its length, heads, size, axes], or null
};

// The bytes from one point to the next in the inputs, which may be parts of one packed tensor.
// Results and gradients are always dense.
struct PointStrides {
  unsigned q, k, v;
};

template <class Bin>
struct Attend {
  Plan<Bin> plan;
  int heads, size;
  int rows;  // the sum of the plan's lengths
  int table_lengths[kTerms];
  Precision precision;  // of q, k and v; on the CPU, float32
  Operands in;
  PointStrides strides;
  float* out;         // [queries, heads, size]
  float* normalizer;  // [queries, heads, 2]: the largest score, and the sum that softmax divides by

  KY_INLINE int64_t in_table(int bin, int head, int channel, int axis) const {
    return ((int64_t(bin) * heads + head) * size + channel) * plan.axes + axis;
  }
};

template <class Bin>
struct AttendBackward {
  Attend<Bin> forward;
  Plan<Bin> transpose;  // only on a GPU
  const float* grad_out;
  Operands grads;
};

template <Isa kIsa, class Bin>
void run(const Cpu<kIsa>& cpu, const Attend<Bin>& job);
template <Isa kIsa, class Bin>
void run(const Cpu<kIsa>& cpu, const AttendBackward<Bin>& job);
template <class Bin>
void run(const Cuda& cuda, const Attend<Bin>& job);
template <class Bin>
void run(const Cuda& cuda, const AttendBackward<Bin>& job);

}  // namespace kernelyard::pointops
