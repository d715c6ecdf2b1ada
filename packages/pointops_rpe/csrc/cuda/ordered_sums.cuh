// The sums of pairs.h without atomics, for torch's deterministic mode.
#pragma once

#include "pairs.h"

namespace kernelyard::pointops {

template <class T>
void sum_in_order(const Cuda& cuda, const Aggregate<T>& job);
template <class T>
void sum_in_order(const Cuda& cuda, const TableGradient<T>& job);

}  // namespace kernelyard::pointops
