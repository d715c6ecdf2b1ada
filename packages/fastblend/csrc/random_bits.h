// The matcher's random numbers: a hash of a seed and a pixel's position, which needs no state.
#pragma once

#include "patches.h"

namespace kernelyard::fastblend {

// It does not depend on the item, so a pair's result does not depend on its batch.
template <class Words>
KY_INLINE Words random_bits(uint32_t seed, uint32_t row, Words column) {
  Words x = seed * 0x9e3779b9u + (row << 16 | column);
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

// Two numbers, in [0, rows) and [0, columns).
KY_INLINE Point random_point(uint32_t bits, uint32_t rows, uint32_t columns) {
  return {int((bits >> 16) * rows >> 16), int((bits & 0xffff) * columns >> 16)};
}

}  // namespace kernelyard::fastblend
