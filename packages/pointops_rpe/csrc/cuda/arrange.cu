// Arranges a plan for the GPU's attention kernels. Each pair gets a record in a list by query, and
// another in a list by key. The queries, and the keys, are then put in an order in which a warp
// gets rows of about the same length, which read the same points.
#include "plan.h"
#include "sort.cuh"

namespace kernelyard::pointops {
namespace {

// The fields of the 32-bit key that orders the rows. Its top bit puts queries before keys.
constexpr int kLengthBits = 11;
constexpr int kColumnBits = 20;

// Writes a pair's column and bins as record `place`. Bytes that no bin fills are zero.
template <class Bin>
__device__ void write_record(const Plan<Bin>& to, int64_t place, int column, const Bin* bins) {
  constexpr int kBinsPerWord = sizeof(int) / sizeof(Bin);
  int* record = to.record(place);
  record[0] = column;
  for (int word = 1; word < to.words; ++word) {
    unsigned packed = 0;
    for (int n = 0, axis = (word - 1) * kBinsPerWord; n < kBinsPerWord && axis < to.axes; ++n) {
      packed |= unsigned(bins[axis++]) << 8 * n;
    }
    record[word] = packed;
  }
}

// Thread i writes offset i and record i of both lists.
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

// Gives each query and each key a sorting key. Queries come before keys, then long rows before
// short ones, and then rows go by their first column, less its lowest `dropped_bits`.
template <class Bin>
__global__ void order_key_kernel(const Arrange<Bin> job, int dropped_bits, uint32_t* keys) {
  const bool is_key = thread_index() >= job.plan.queries;
  const int64_t point = thread_index() - is_key * job.plan.queries;
  const Plan<Bin> plan = is_key ? job.transpose : job.plan;
  if (point >= plan.queries) return;
  const int begin = plan.offsets[point];
  const int64_t length = int64_t(plan.offsets[point + 1]) - begin;
  const unsigned first = in_range(begin, plan.pairs) ? *plan.record(begin) >> dropped_bits : 0;
  // A float's exponent and first six bits of mantissa tell lengths apart to one part in 64.
  const unsigned log_length = (__float_as_uint(length + 1) - __float_as_uint(1)) >> 17;
  const auto low_bits = [](unsigned value, int bits) { return value & ((1u << bits) - 1); };
  keys[thread_index()] = (is_key << kLengthBits | low_bits(~log_length, kLengthBits))
                             << kColumnBits |
                         low_bits(first, kColumnBits);
}

// Splits the sorted points into the queries' order and the keys'.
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
  const int dropped_bits = greater(0, bits_below(greater(plan.queries, plan.keys)) - kColumnBits);
  const auto [keys] = cuda.scratch<uint32_t>(points);
  launch(cuda, order_key_kernel<Bin>, thread_per(points), job, dropped_bits, keys);
  const int* sources = sort_keys(cuda, keys, points, 1 + kLengthBits + kColumnBits).sources;
  launch(cuda, order_kernel<Bin>, thread_per(points), job, sources);
}

template void run(const Cuda&, const Arrange<uint8_t>&);
template void run(const Cuda&, const Arrange<int>&);

}  // namespace kernelyard::pointops
