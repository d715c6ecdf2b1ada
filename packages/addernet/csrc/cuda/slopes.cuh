// The terms of the gradients that compare a weight w with an input x, in float32.
//
// A slope is (clamp(w - x, -1, 1) + 1) / 2, or with kSigns (sign(w - x) + 1) / 2. It lies in [0,
// 1], so the free saturation of a multiply-add does the clamping. A kernel sums source * slope, and
// finishes with 2 * sum - sum(source).
#pragma once

#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {

// The input's part of a slope, which is computed once for each input.
template <bool kSigns>
__device__ __forceinline__ float input_term_of(float x) {
  // The compiler would otherwise repeat this inside the loops, to spare registers.
  if (!kSigns) asm volatile("fma.rn.f32 %0, %0, %1, %2;" : "+f"(x) : "f"(-0.5f), "f"(0.5f));
  return x;
}

// The slope before it saturates is a * b + c.
struct SlopeFactors {
  float a, b, c;
};

template <bool kSigns>
__device__ __forceinline__ SlopeFactors slope_factors(float weight, float input_term) {
  constexpr float kSteep = 0x1p127f;  // saturates every difference but the denormal ones
  if (kSigns) return {weight - input_term, kSteep, 0.5f};
  return {weight, 0.5f, input_term};
}

template <bool kSigns>
__device__ __forceinline__ float slope_of(float weight, float input_term) {
  const auto [a, b, c] = slope_factors<kSigns>(weight, input_term);
  return __saturatef(a * b + c);
}

struct Term {
  float& sum;
  float source, weight, input_term;
  bool exists = true;
};

// Adds terms in patches of kRows sources by kColumns weights: first a patch's slopes, then its
// products.
//
// A term's two instructions read five registers, and the register file serves four in that time.
// Neighbouring instructions must therefore share an operand: a weight among the slopes, and a
// source among the products. Left to itself, ptxas shuffles them and loses a tenth of the speed. So
// each slope is written under a predicate that always holds. That ties it to one register, which
// keeps it behind the product that last read that register.
template <bool kSigns, int kRows, int kColumns>
class Slopes {
 public:
  // `nonzero` is any such number that the compiler does not know.
  __device__ explicit Slopes(int nonzero) : nonzero_(nonzero) {}

  // Adds kAllRows sources' terms. term_at(row, column) returns a Term.
  template <int kAllRows, class TermAt>
  __device__ __forceinline__ void add(TermAt term_at) {
#pragma unroll
    for (int top = 0; top < kAllRows; top += kRows) {
#pragma unroll
      for (int i = 0; i < kRows * kColumns; ++i) {
        const int row = i % kRows, column = kColumns - 1 - i / kRows;
        if (top + row >= kAllRows) continue;
        const Term term = term_at(top + row, column);
        if (!term.exists) continue;
        const auto [a, b, c] = slope_factors<kSigns>(term.weight, term.input_term);
        asm volatile("{ .reg .pred p; setp.ne.s32 p, %4, 0; @p fma.rn.sat.f32 %0, %1, %2, %3; }"
                     : "+f"(slopes_[row][column])
                     : "f"(a), "f"(b), "f"(c), "r"(nonzero_));
      }
#pragma unroll
      for (int i = 0; i < kRows * kColumns; ++i) {
        const int row = i / kColumns, column = i % kColumns;
        if (top + row >= kAllRows) continue;
        const Term term = term_at(top + row, column);
        if (term.exists) term.sum += term.source * slopes_[row][column];
      }
    }
  }

 private:
  const int nonzero_;
  float slopes_[kRows][kColumns] = {};
};

}  // namespace kernelyard::addernet
