// Small matrix products whose rows may lie anywhere, so that nothing has to be gathered first.
#pragma once

#include "kernelyard/simd.h"

namespace kernelyard::pointops {
namespace {

constexpr int kFloats = kLanes<float>;
constexpr int kColumnStep = 16;  // a multiple of every level's vector

// A tile of the result, which stays in registers.
template <int kRows, int kVectors, bool kAdds, class Left, class Right, class Out>
KY_INLINE void multiply_tile(int row, int column, int depth, const Left& left, const Right& right,
                             const Out& out) {
  Vec<float> sums[kRows][kVectors] = {};
  for (int k = 0; k < depth; ++k) {
    const float* line = right(k) + column;
    Vec<float> values[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) values[v] = load(line + v * kFloats);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const float factor = left(row + r, k);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] += factor * values[v];
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    float* target = out(row + r) + column;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v, target += kFloats) {
      store(target, kAdds ? load(target) + sums[r][v] : sums[r][v]);
    }
  }
}

constexpr int kRowStep = 8;

// out(i)[j] = the sum over k of left(i, k) * right(k)[j]; with kAdds it is added to what is there.
// `rows` is a multiple of kRowStep, and `columns` one of kColumnStep.
template <bool kAdds, class Left, class Right, class Out>
void multiply(int rows, int columns, int depth, Left left, Right right, Out out) {
  constexpr int kWide = kFloats == 16 ? 4 : 2;  // AVX-512 has twice the registers
  int column = 0;
  for (; column + kWide * kFloats <= columns; column += kWide * kFloats) {
    for (int row = 0; row < rows; row += 4) {
      multiply_tile<4, kWide, kAdds>(row, column, depth, left, right, out);
    }
  }
  if constexpr (kWide * kFloats > kColumnStep) {
    for (; column < columns; column += kFloats) {
      for (int row = 0; row < rows; row += kRowStep) {
        multiply_tile<kRowStep, 1, kAdds>(row, column, depth, left, right, out);
      }
    }
  }
}

// The rows of a dense matrix, as `multiply` takes them.
template <class T>
struct DenseRows {
  T* data;
  int64_t stride;

  KY_INLINE T* operator()(int row) const { return data + row * stride; }
};

}  // namespace
}  // namespace kernelyard::pointops
