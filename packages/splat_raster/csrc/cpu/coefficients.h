// One row of colour coefficients, gathered from its one or two tensors.
#pragma once

#include <algorithm>

#include "harmonics.h"

namespace kernelyard::splats {
namespace {

struct CoefficientRow {
  int used;
  float values[floats_for(kMaxDegree)];

  explicit CoefficientRow(int used) : used(used) {}

  void fetch(const Coefficients& source, int64_t row) {
    const int head = lesser(used, source.head.stride);
    std::copy_n(source.head[row], head, values);
    if (used > head) std::copy_n(source.rest[row], used - head, values + head);
  }

  void add_to(const Coefficients& target, int64_t row) const {
    const int head = lesser(used, target.head.stride);
    for (int j = 0; target.head.data && j < head; ++j) target.head[row][j] += values[j];
    for (int j = head; target.rest.data && j < used; ++j) target.rest[row][j - head] += values[j];
  }
};

inline void clear_rows(const Coefficients& target, int64_t first, int64_t count) {
  for (const Columns& part : {target.head, target.rest}) {
    if (part.data) std::fill_n(part[first], count * part.stride, 0.f);
  }
}

}  // namespace
}  // namespace kernelyard::splats
