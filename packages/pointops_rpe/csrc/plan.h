// Which points attend to which, and how a GPU works that out.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "pairs.h"

namespace kernelyard::pointops {

constexpr int kMaxAxes = 9;
constexpr int kByteBins = 256;  // the longest table whose bins fit in a byte

// Pairs sorted by query. A pair's column is its key, and its bins are its rows in the tables. `Bin`
// is a byte if no table is longer than kByteBins, and otherwise an int.
template <class Bin>
struct Plan {
  int queries, keys, pairs, axes;
  int* offsets;  // [queries + 1]
  int* columns;  // [pairs]
  Bin* bins;     // [pairs, axes]
  int* order;    // [queries], the order in which to take them; see _plan.py and cuda/arrange.cu
  int words;     // on a GPU, a pair's column and bins lie together, in a record of this many ints
  int lengths[kMaxAxes];  // the rows that the tables have on each axis
  IndexFlag flag;

  KY_INLINE int* record(int64_t pair) const { return columns + pair * words; }
  KY_INLINE Bin* recorded_bins(int64_t pair) const {
    return reinterpret_cast<Bin*>(record(pair) + 1);
  }
};

// Converts `given`, which has the CPU's form but no order, to the GPU's form: `plan` lists the
// pairs by query, and `transpose` by key.
template <class Bin>
struct Arrange {
  Plan<Bin> given, plan, transpose;
};

// Finds the pairs of cubic windows, as _pairing/windows.py defines them. It declines input that is
// invalid, or whose windows' numbers do not fit a 64-bit sorting key, by never calling `reserve`.
template <class Bin>
struct PairWindows {
  const float* xyz;
  int points;
  std::vector<int> ends;  // where each cloud ends
  const int* sparse;      // the points that are also keys in large windows; may be null
  int sparse_count;
  float window;  // a window's side
  bool shifted, plain;
  float step;    // a bin's width; for plain windows, the number of bins along a window's side
  int length;    // of the tables
  int* offsets;  // [points + 1]
  // Allocates the columns and bins for a number of pairs.
  std::function<std::pair<int*, Bin*>(int)> reserve;
};

template <class Bin>
void run(const Cuda& cuda, const Arrange<Bin>& job);
template <class Bin>
void run(const Cuda& cuda, const PairWindows<Bin>& job);

}  // namespace kernelyard::pointops
