// Aggregate and TableGradient of pairs.h, with every sum in the pairs' own order. A stable sort
// brings together the pairs that add to one row of the result. A thread then owns one channel of
// that row, and walks its pairs.
#include "ordered_sums.cuh"
#include "sort.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kByRow = -1;  // in place of an axis

// A pair's key is its row, or its bin on an axis. A pair that is to be skipped gets `count`.
__global__ void key_kernel(const Pairs pairs, int axis, int count, uint32_t* keys) {
  if (thread_index() >= pairs.count) return;
  const Pair pair = pairs[thread_index()];
  const int bin = axis == 0 ? pair.bin[0] : axis == 1 ? pair.bin[1] : pair.bin[2];
  keys[thread_index()] = pair.row < 0 ? count : axis == kByRow ? pair.row : bin;
}

Sorted<uint32_t> sort_pairs(const Cuda& cuda, const Pairs& pairs, int axis, int count) {
  const auto [keys] = cuda.scratch<uint32_t>(pairs.count);
  launch(cuda, key_kernel, thread_per(pairs.count), pairs, axis, count, keys);
  return sort_keys(cuda, keys, pairs.count, bits_below(int64_t(count) + 1));
}

// The sum of weight * value(pair) over the pairs with this key.
template <class T, class Value>
__device__ T weighted_sum(const Pairs& pairs, const Sorted<uint32_t>& sorted, uint32_t key,
                          const T* weights, int channel, Value&& value) {
  const int begin = first_where(0, pairs.count, [&](int i) { return sorted.keys[i] >= key; });
  const int end = first_where(begin, pairs.count, [&](int i) { return sorted.keys[i] > key; });
  weights += channel / pairs.head_size;
  T sum = 0;
#pragma unroll 4
  for (int i = begin; i < end; ++i) {
    const int64_t m = sorted.sources[i];
    sum += weights[m * pairs.heads] * value(pairs.unchecked(m));
  }
  return sum;
}

template <class T>
__global__ void aggregate_kernel(const Aggregate<T> job, const Sorted<uint32_t> sorted) {
  const Pairs& pairs = job.pairs;
  const int64_t channels = pairs.channels(), row = thread_index() / channels;
  const int channel = thread_index() % channels;
  if (row >= pairs.rows.size) return;
  job.result[thread_index()] =
      weighted_sum(pairs, sorted, row, job.weights, channel, [&](const Pair& pair) {
        const auto& [table, values] = job.message;
        T message = values ? values[pair.column * channels + channel] : 0;
        for (int axis = 0; table && axis < kAxes; ++axis) {
          message += table[(pair.bin[axis] * channels + channel) * kAxes + axis];
        }
        return message;
      });
}

template <class T>
__global__ void table_kernel(const TableGradient<T> job, int axis, const Sorted<uint32_t> sorted) {
  const Pairs& pairs = job.pairs;
  const int64_t channels = pairs.channels(), bin = thread_index() / channels;
  const int channel = thread_index() % channels;
  if (bin >= pairs.table_length) return;
  job.result[thread_index() * kAxes + axis] =
      weighted_sum(pairs, sorted, bin, job.weights, channel,
                   [&](const Pair& pair) { return job.features[pair.row * channels + channel]; });
}

}  // namespace

template <class T>
void sum_in_order(const Cuda& cuda, const Aggregate<T>& job) {
  const int rows = job.pairs.rows.size;
  launch(cuda, aggregate_kernel<T>, thread_per(int64_t(rows) * job.pairs.channels()), job,
         sort_pairs(cuda, job.pairs, kByRow, rows));
}

template <class T>
void sum_in_order(const Cuda& cuda, const TableGradient<T>& job) {
  for (int axis = 0; axis < kAxes; ++axis) {
    launch(cuda, table_kernel<T>, thread_per(job.pairs.table_size() / kAxes), job, axis,
           sort_pairs(cuda, job.pairs, axis, job.pairs.table_length));
  }
}

template void sum_in_order(const Cuda&, const Aggregate<float>&);
template void sum_in_order(const Cuda&, const Aggregate<double>&);
template void sum_in_order(const Cuda&, const TableGradient<float>&);
template void sum_in_order(const Cuda&, const TableGradient<double>&);

}  // namespace kernelyard::pointops
