// Index arithmetic in 32 bits, which takes far fewer instructions than the general kind.
#pragma once

#include "adder.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {

// Whether the layer is not empty and its offsets fit an int, with room for tiles and halos that
// reach past its tensors' ends.
inline bool offsets_fit(const Layer& layer) {
  constexpr double kMost = 1 << 30, kSpareImages = 8, kSpareChannels = 64;
  const auto side = [](const Axis& axis) { return greater(axis.input, axis.output); };
  const double channels = layer.groups * greater(layer.channels, layer.filters) + kSpareChannels;
  const double weights = (layer.groups * layer.filters + kSpareChannels) * layer.fan_in();
  return layer.batch && layer.weights() && weights <= kMost &&
         (layer.batch + kSpareImages) * channels * side(layer.y) * side(layer.x) <= kMost;
}

// Divides numbers below 2^31 with a multiplication and a shift.
struct Divisor {
  unsigned value, multiplier, shift = 31;

  Divisor(int divisor = 1) : value(divisor) {
    while (uint64_t(1) << (shift - 31) < value) ++shift;
    multiplier = ceil_div(uint64_t(1) << shift, value);
  }

  KY_INLINE int quotient(unsigned number) const { return uint64_t(number) * multiplier >> shift; }
  KY_INLINE int remainder(unsigned number) const { return number - quotient(number) * value; }
};

// Takes a number below 2^31 apart as Pixel does, but without dividing. Kernels also use it for
// other indices of three digits, such as a block's.
struct Pixel32 {
  int image, row, column;

  KY_INLINE Pixel32(unsigned number, const Divisor& rows, const Divisor& columns)
      : image(rows.quotient(columns.quotient(number))),
        row(rows.remainder(columns.quotient(number))),
        column(columns.remainder(number)) {}
};

// The steps [begin, end) that one split takes, when all are shared out evenly.
struct SplitSteps {
  int begin, end;

  KY_INLINE SplitSteps(int steps, int split, const Divisor& splits) {
    const int each = splits.quotient(steps), spare = splits.remainder(steps);
    begin = split * each + lesser(split, spare), end = begin + each + (split < spare);
  }
};

// base + pitch * count in one instruction. The compiler would fold it into the sum that made
// `base`, and take up to five.
template <class T>
__device__ __forceinline__ T* offset_pointer(T* base, int pitch, int count = 1) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(base) : "r"(pitch), "r"(count * int(sizeof(T))));
  __builtin_assume(__isGlobal(base));
  return base;
}

}  // namespace kernelyard::addernet
