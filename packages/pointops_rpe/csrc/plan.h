// Which points attend to which, and how a GPU works that out.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "pairs.h"

namespace kernelyard::pointops {

constexpr int kMaxAxes = 9;

// Pairs sorted by query. A bin is a byte if every table is that short.
template <class Bin>
struct Plan {
  int queries, keys, pairs, axes;
  int* offsets;  // [queries + 1]
  int* columns;  // [pairs]
  Bin* bins;     // [pairs, axes]
  int* order;    // [queries], with those that share keys together; on a GPU, the longest first
  int lengths[kMaxAxes];
  IndexFlag flag;

  // The same pairs with queries and keys exchanged are kept in one array of this many words.
  int64_t transpose_words() const {
    return 2 * int64_t(keys) + 1 + pairs + ceil_div(int64_t(pairs) * axes * sizeof(Bin), 4);
  }

  Plan transposed(int* words) const {
    Plan other = *this;
    std::swap(other.queries, other.keys);
    other.order = words, other.offsets = words + keys, other.columns = other.offsets + keys + 1;
    other.bins = reinterpret_cast<Bin*>(other.columns + pairs);
    return other;
  }
};

// Writes the plan's order, and all of its transpose.
template <class Bin>
struct Arrange {
  Plan<Bin> plan, transpose;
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
