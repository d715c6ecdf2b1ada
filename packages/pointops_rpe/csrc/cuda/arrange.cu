// What attention needs of a plan on a GPU: its pairs sorted by key as well, and each side's points
// in an order that gives a warp rows of one length over the same other points.
#include "plan.h"
#include "sort.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kLengthBits = 11, kFirstBits = 20;

template <class Bin>
__global__ void transpose_kernel(const Arrange<Bin> job, Sorted<uint32_t> by_key) {
  const Plan<Bin>&plan = job.plan, &transpose = job.transpose;
  const int64_t i = thread_index();
  if (i <= plan.keys) {
    transpose.offsets[i] = first_where(0, plan.pairs, [&](int m) { return by_key.keys[m] >= i; });
  }
  if (i >= plan.pairs) return;
  const int pair = by_key.sources[i];
  transpose.columns[i] =
      first_where(0, plan.queries, [&](int query) { return plan.offsets[query + 1] > pair; });
  for (int axis = 0; axis < plan.axes; ++axis) {
    transpose.bins[i * plan.axes + axis] = plan.bins[int64_t(pair) * plan.axes + axis];
  }
}

// Queries, then keys; long rows first, told apart to one part in 64; then by their first column.
template <class Bin>
__global__ void order_key_kernel(const Arrange<Bin> job, int dropped_bits, uint32_t* keys) {
  const bool of_key = thread_index() >= job.plan.queries;
  const int64_t point = thread_index() - of_key * job.plan.queries;
  const Plan<Bin> plan = of_key ? job.transpose : job.plan;
  if (point >= plan.queries) return;
  const int begin = plan.offsets[point];
  const int64_t length = int64_t(plan.offsets[point + 1]) - begin;
  const unsigned first = in_range(begin, plan.pairs) ? plan.columns[begin] >> dropped_bits : 0;
  const unsigned magnitude = (__float_as_uint(length + 1) - __float_as_uint(1)) >> 17;
  const auto low = [](unsigned value, int bits) { return value & ((1u << bits) - 1); };
  keys[thread_index()] =
      (of_key << kLengthBits | low(~magnitude, kLengthBits)) << kFirstBits | low(first, kFirstBits);
}

template <class Bin>
__global__ void order_kernel(const Arrange<Bin> job, const int* sources) {
  const int64_t i = thread_index(), key = i - job.plan.queries;
  if (key < 0) job.plan.order[i] = sources[i];
  if (key >= 0 && key < job.plan.keys) job.transpose.order[key] = sources[i] - job.plan.queries;
}

}  // namespace

template <class Bin>
void run(const Cuda& cuda, const Arrange<Bin>& job) {
  const Plan<Bin>& plan = job.plan;
  const auto* columns = reinterpret_cast<const uint32_t*>(plan.columns);
  launch(cuda, transpose_kernel<Bin>, thread_per(greater(plan.pairs, plan.keys + 1)), job,
         sort_keys(cuda, columns, plan.pairs, bits_below(plan.keys)));

  const int64_t points = int64_t(plan.queries) + plan.keys;
  const int dropped_bits = greater(0, bits_below(greater(plan.queries, plan.keys)) - kFirstBits);
  const auto [keys] = cuda.scratch<uint32_t>(points);
  launch(cuda, order_key_kernel<Bin>, thread_per(points), job, dropped_bits, keys);
  const int* sources = sort_keys(cuda, keys, points, 1 + kLengthBits + kFirstBits).sources;
  launch(cuda, order_kernel<Bin>, thread_per(points), job, sources);
}

template void run(const Cuda&, const Arrange<uint8_t>&);
template void run(const Cuda&, const Arrange<int>&);

}  // namespace kernelyard::pointops
