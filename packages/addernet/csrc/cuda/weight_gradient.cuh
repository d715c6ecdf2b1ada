// The weight gradient is a matrix product over the pixels, of grad_output with gathered inputs. Its
// rows are filters and its columns (channel, tap) pairs. Each of its kernels makes partial sums
// over splits of the pixels; weight_gradient.cu chooses one, and adds the splits in a fixed order.
#pragma once

#include "adder.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {

// The splits' sums as [split][filter][column], with the sum of grad_output after the last column.
template <class T>
struct Partials {
  static constexpr int kAlignment = 8;  // of rows, so that stores fill whole sectors

  T* sums;
  int splits, pitch;

  KY_INLINE T* row(const Layer& layer, int split, int group, int filter) const {
    return sums + ((int64_t(split) * layer.groups + group) * layer.filters + filter) * pitch;
  }
};

template <class T>
using Fill = std::function<void(const Partials<T>&)>;

// Calls fill(partials), then finishes the job. The kernel has `tiles` blocks to a split, of which a
// multiprocessor holds `resident`.
template <class T>
void in_splits(const Cuda& cuda, const WeightGradient<T>& job, int64_t tiles, int resident,
               const Fill<T>& fill);

// These do nothing and return false for a layer that does not suit them.
bool try_depthwise(const Cuda& cuda, const WeightGradient<float>& job);
bool try_sliding(const Cuda& cuda, const WeightGradient<float>& job);
template <class T>
bool try_tiled(const Cuda& cuda, const WeightGradient<T>& job);

template <class T>
void run_direct(const Cuda& cuda, const WeightGradient<T>& job);

}  // namespace kernelyard::addernet
