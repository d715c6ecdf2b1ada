// What attention needs of a plan on a GPU: a record for each pair, sorted by query and again by
// key, and each side's points in an order that gives a warp rows of one length over the same other
// points.
#include "plan.h"
#include "sort.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kLengthBits = 11, kFirstBits = 20;

// Bytes of a record that no bin fills are zero.
template <class Bin>
__device__ void write_record(const Plan<Bin>& to, int64_t place, int column, const Bin* bins) {
  constexpr int kBinsOfWord = sizeof(int) / sizeof(Bin);
  int* record = to.record(place);
  record[0] = column;
  for (int word = 1; word < to.words; ++word) {
    unsigned packed = 0;
    for (int n = 0, axis = (word - 1) * kBinsOfWord; n < kBinsOfWord && axis < to.axes; ++n) {
      packed |= unsigned(bins[axis++]) << 8 * n;
    }
    record[word] = packed;
  }
}

template <class Bin>
__global__ void record_kernel(const Arrange<Bin> job, Sorted<uint32_t> by_key) {
  const Plan<Bin>& given = job.given;
  const int64_t i = thread_index();
  if (i <= given.queries) job.plan.offsets[i] = given.offsets[i];
  if (i <= given.keys) {
    job.transpose.offsets[i] =
        first_where(0, given.pairs, [&](int m) { return by_key.keys[m] >= i; });
  }
  if (i >= given.pairs) return;
  write_record(job.plan, i, given.columns[i], given.bins + i * given.axes);
  const int64_t pair = by_key.sources[i];
  const int query =
      first_where(0, given.queries, [&](int n) { return given.offsets[n + 1] > pair; });
  write_record(job.transpose, i, query, given.bins + pair * given.axes);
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
  const unsigned first = in_range(begin, plan.pairs) ? *plan.record(begin) >> dropped_bits : 0;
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
  const Plan<Bin>& plan = job.given;
  const auto* columns = reinterpret_cast<const uint32_t*>(plan.columns);
  launch(cuda, record_kernel<Bin>,
         thread_per(greater(plan.pairs, greater(plan.queries, plan.keys) + 1)), job,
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
