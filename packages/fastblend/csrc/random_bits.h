// The matcher's random numbers: a hash of a seed and a pixel's position, which needs no state.
#pragma once

#include "patches.h"

namespace kernelyard::fastblend {

// The item is left out of the hash, so that a pair of frames gets the same result in any batch.
// Words is uint32_t, or a vector of them for several columns at once.
template <class Words>
KY_INLINE Words random_bits(uint32_t seed, uint32_t row, Words column) {
  Words x = seed * 0x9e3779b9u + (row << 16 | column);
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

// Turns the two halves of `bits` into a row in [0, rows) and a column in [0, columns).
KY_INLINE Point random_point(uint32_t bits, uint32_t rows, uint32_t columns) {
  return {int((bits >> 16) * rows >> 16), int((bits & 0xffff) * columns >> 16)};
}

}  // namespace kernelyard::fastblend
