// Which points attend to which, and how a GPU works that out.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "pairs.h"

namespace kernelyard::pointops {

constexpr int kMaxAxes = 9, kByteBins = 256;

// Pairs sorted by query. A bin is a byte if every table is that short.
template <class Bin>
struct Plan {
  int queries, keys, pairs, axes;
  int* offsets;  // [queries + 1]
  int* columns;  // [pairs]
  Bin* bins;     // [pairs, axes]
  int* order;    // [queries], with those that share keys together; on a GPU, the longest first
  int words;     // on a GPU, a pair's column and bins lie together, in a record of this many ints
  int lengths[kMaxAxes];
  IndexFlag flag;

  KY_INLINE int* record(int64_t pair) const { return columns + pair * words; }
  KY_INLINE Bin* recorded_bins(int64_t pair) const {
    return reinterpret_cast<Bin*>(record(pair) + 1);
  }
};

// From a plan as the CPU has it, but with no order, to the GPU's: by query, and by key.
template <class Bin>
struct Arrange {
  Plan<Bin> given, plan, transpose;
};

// The pairs of cubic windows, as _windows.py defines them. If the input is bad, or its cells do not
// fit a sorting key, `reserve` is never called.
template <class Bin>
struct PairWindows {
  const float* xyz;
  int points;
  std::vector<int> ends;
  const int* sparse;  // may be null
  int sparse_count;
  float window;
  bool shifted, plain;
  float step;  // in plain windows, the steps to a window instead
  int length;
  int* offsets;
  std::function<std::pair<int*, Bin*>(int)> reserve;  // from the pairs' count to columns and bins
};

template <class Bin>
void run(const Cuda& cuda, const Arrange<Bin>& job);
template <class Bin>
void run(const Cuda& cuda, const PairWindows<Bin>& job);

}  // namespace kernelyard::pointops
