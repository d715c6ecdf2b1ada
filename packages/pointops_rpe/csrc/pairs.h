// Pairs of points, and the three kernels from which both operators and their gradients are made.
// Pair m joins row i to column j. E(m) = T[r0, :, :, 0] + T[r1, :, :, 1] + T[r2, :, :, 2].
#pragma once

#include "kernelyard/backend.h"

namespace kernelyard::pointops {

constexpr int kAxes = 3;
constexpr int64_t kMaxChannels = 1 << 24;

// The bit of the index flag that blames each argument. _plugin.py lists the names in this order.
enum IndexArgument { kIndex, kIndex0, kIndex1, kRelIdx, kPlan, kBounds };

struct Pair {
  int row;  // negative if the pair is to be skipped
  int column;
  int bin[kAxes];
};

// One end of every pair: its row, or its column.
struct PointIndex {
  const int* points;       // [M], or null where an operator has no columns
  int size;                // the number of points, which bounds the indices
  IndexArgument argument;  // to blame for an index out of range
};

// A list of M pairs as the caller gave it: in any order, and with indices that may be out of range.
struct Pairs {
  int64_t count;
  PointIndex rows, columns;
  const int* bins;  // [M, 3]
  int table_length, heads, head_size;
  IndexFlag flag;
  bool deterministic;  // whether a GPU's sums must repeat to the bit

  KY_INLINE int channels() const { return heads * head_size; }
  KY_INLINE int64_t table_size() const { return int64_t(kAxes) * table_length * channels(); }

  KY_INLINE Pair unchecked(int64_t m) const {
    const int* bin = bins + m * kAxes;
    return {rows.points[m], columns.points ? columns.points[m] : 0, {bin[0], bin[1], bin[2]}};
  }

  // Returns the pair if its indices are in range. Otherwise raises the flag and returns row -1.
  KY_INLINE Pair checked(Pair pair) const {
    const bool row = in_range(pair.row, rows.size);
    const bool column = !columns.points || in_range(pair.column, columns.size);
    const bool bin = in_range(pair.bin[0], table_length) && in_range(pair.bin[1], table_length) &&
                     in_range(pair.bin[2], table_length);
    if (row && column && bin) return pair;
    flag.raise(!row ? rows.argument : !column ? columns.argument : kRelIdx);
    return {-1, 0, {0, 0, 0}};
  }

  KY_INLINE Pair operator[](int64_t m) const { return checked(unchecked(m)); }

  // The same pairs with rows and columns exchanged.
  Pairs transposed() const {
    Pairs other = *this;
    other.rows = columns;
    other.columns = rows;
    return other;
  }

  // Kernels read a table as [3, L, h * d], where a bin's channels are contiguous. This is where
  // that layout keeps element `at` of the caller's [L, h, d, 3].
  KY_INLINE int64_t packed_position(int64_t at) const {
    return at % kAxes * table_length * channels() + at / kAxes;
  }
  // Where that layout keeps the first channel of a bin.
  KY_INLINE int64_t packed_row(int axis, int bin) const {
    return (int64_t(axis) * table_length + bin) * channels();
  }
};

// What a pair contributes: E(m) + values[j]. Either part may be absent.
template <class T>
struct Message {
  const T* table;   // [L, h, d, 3]
  const T* values;  // [columns, h, d]
};

// result[m] = <features[i], message(m)> for each head.
template <class T>
struct Dot {
  Pairs pairs;
  const T* features;  // [rows, h, d]
  Message<T> message;
  T* result;  // [M, h]
};

// result[i] = the sum over its pairs of weights[m] * message(m).
template <class T>
struct Aggregate {
  Pairs pairs;
  const T* weights;  // [M, h]
  Message<T> message;
  T* result;  // [rows, h, d]
};

// result[r_a, :, :, a] = the sum of weights[m] * features[i] over the pairs in that bin.
template <class T>
struct TableGradient {
  Pairs pairs;
  const T* weights;   // [M, h]
  const T* features;  // [rows, h, d]
  T* result;          // [L, h, d, 3]
};

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const Dot<T>& job);
template <class T>
void run(const Cuda& cuda, const Dot<T>& job);

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const Aggregate<T>& job);
template <class T>
void run(const Cuda& cuda, const Aggregate<T>& job);

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const TableGradient<T>& job);
template <class T>
void run(const Cuda& cuda, const TableGradient<T>& job);

}  // namespace kernelyard::pointops
