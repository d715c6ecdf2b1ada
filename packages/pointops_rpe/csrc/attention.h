// The whole chain of attention over a plan's pairs: scores, softmax and the weighted sum.
#pragma once

#include "pairs.h"

namespace kernelyard::pointops {

constexpr int kMaxAxes = 9;

// Pairs sorted by query. A bin is a byte if every table is that short.
template <class Bin>
struct Plan {
  int queries, keys, pairs, axes;
  const int* offsets;  // [queries + 1]
  const int* columns;  // [pairs]
  const Bin* bins;     // [pairs, axes]
  const int* order;    // [queries], with those that share keys together
  int lengths[kMaxAxes];
  IndexFlag flag;
};

// Those of the query, key and value terms. A table has each axis's rows in turn, and may be null.
struct Operands {
  float *q, *k, *v;                    // [points, heads, size]
  float *table_q, *table_k, *table_v;  // [heads, rows, size]
};

template <class Bin>
struct Attend {
  Plan<Bin> plan;
  int heads, size, rows;
  Operands in;
  float* out;         // [queries, heads, size]
  float* normalizer;  // [queries, heads, 2]: the largest score, and the sum that softmax divides by
};

template <class Bin>
struct AttendBackward {
  Attend<Bin> forward;
  const float* grad_out;
  Operands grads;
};

template <Isa kIsa, class Bin>
void run(const Cpu<kIsa>& cpu, const Attend<Bin>& job);
template <Isa kIsa, class Bin>
void run(const Cpu<kIsa>& cpu, const AttendBackward<Bin>& job);

}  // namespace kernelyard::pointops
