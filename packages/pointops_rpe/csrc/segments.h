// Reductions over runs of rows. Segment s is the rows from bounds[s] up to bounds[s + 1].
#pragma once

#include "kernelyard/backend.h"
#include "pairs.h"

namespace kernelyard::pointops {

// _ops/segments.py lists their names in this order.
enum class Reduction { kSum, kMean, kMin, kMax };

struct Segments {
  const int* bounds;  // [count + 1]
  int count, rows, channels;
  Reduction reduction;
  int* winners;  // [count, channels], for kMin and kMax: the row of each extreme, or -1
  IndexFlag flag;

  struct Range {
    int begin, end;
  };

  // A segment whose bounds fall, or lie outside the rows, is reported and counts as empty.
  KY_INLINE Range range(int segment) const {
    const int begin = bounds[segment], end = bounds[segment + 1];
    if (0 <= begin && begin <= end && end <= rows) return {begin, end};
    flag.raise(kBounds);
    return {0, 0};
  }

  KY_INLINE bool picks() const { return reduction >= Reduction::kMin; }

  // Whether `value` displaces `best`, which came earlier. A NaN displaces any number.
  template <class T>
  KY_INLINE bool beats(T value, T best) const {
    return best == best && !(reduction == Reduction::kMin ? value >= best : value <= best);
  }

  // What a segment's sum is divided by.
  KY_INLINE int divisor(Range range) const {
    return reduction == Reduction::kMean ? greater(range.end - range.begin, 1) : 1;
  }
};

template <class T>
struct ReduceSegments : Segments {
  const T* features;  // [rows, channels]
  T* out;             // [count, channels]
};

// The gradient. Rows that belong to no segment get 0.
template <class T>
struct SpreadSegments : Segments {
  const T* grad_out;
  T* grad_features;
};

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const ReduceSegments<T>& job);
template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const SpreadSegments<T>& job);
template <class T>
void run(const Cuda& cuda, const ReduceSegments<T>& job);
template <class T>
void run(const Cuda& cuda, const SpreadSegments<T>& job);

}  // namespace kernelyard::pointops
