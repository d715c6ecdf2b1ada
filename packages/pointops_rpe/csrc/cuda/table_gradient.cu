// The table's gradient, without atomics in the loop. A block is one warp, and owns a stretch of
// the pairs and a slice of 16 channels. Each half of the warp takes every other pair, and each lane
// sums into a column of shared memory that is its alone: no conflicts, no races. The block adds
// its table to the result once, at the end.
#include "kernelyard/cuda.cuh"
#include "pairs.h"

namespace kernelyard::pointops {
namespace {

constexpr int kSlice = kWarp / 2;   // channels
constexpr int kBinBits = 10;        // a pair's three bins are shuffled in one word
constexpr int kMinPairsPerBin = 8;  // so that a block's work outweighs its final atomics

template <class T>
__global__ void __launch_bounds__(kWarp)
    shared_table_kernel(TableGradient<T> job, int slices, int parts) {
  extern __shared__ __align__(16) unsigned char memory[];
  T* table = reinterpret_cast<T*>(memory);  // [3][L][kWarp]
  const Pairs& pairs = job.pairs;
  const int lane = threadIdx.x, half = lane / kSlice, length = pairs.table_length;
  const int first_channel = blockIdx.x % slices * kSlice, part = blockIdx.x / slices;
  const int channel = lesser(first_channel + lane % kSlice, pairs.channels() - 1);
  const T* features = job.features + channel;
  const T* weights = job.weights + half * pairs.heads + channel / pairs.head_size;

  T* own[kAxes];
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) own[axis] = table + axis * length * kWarp + lane;
  for (int bin = 0; bin < kAxes * length; ++bin) own[0][bin * kWarp] = 0;

  const int64_t batches = ceil_div(pairs.count, kWarp);
  const int64_t begin = batches * part / parts * kWarp;
  const int64_t end = lesser(pairs.count, batches * (part + 1) / parts * kWarp);
  Pair next{};
  if (begin + lane < end) next = pairs.unchecked(begin + lane);
  for (int64_t m = begin; m < end; m += kWarp) {
    const Pair pair = m + lane < end ? pairs.checked(next) : Pair{-1};
    if (m + kWarp + lane < end) next = pairs.unchecked(m + kWarp + lane);
    const int packed_bins = pair.bin[0] | pair.bin[1] << kBinBits | pair.bin[2] << 2 * kBinBits;

    // Few warps fit beside their tables, so all of a batch's loads start before any is used.
    T weight[kSlice], feature[kSlice];
    int bins[kSlice];
    const T* batch_weights = weights + m * pairs.heads;
#pragma unroll
    for (int i = 0; i < kSlice; ++i, batch_weights += 2 * pairs.heads) {
      const int row = __shfl_sync(kAllLanes, pair.row, 2 * i + half);
      bins[i] = __shfl_sync(kAllLanes, packed_bins, 2 * i + half);
      weight[i] = row < 0 ? T(0) : __ldg(batch_weights);
      feature[i] = row < 0 ? T(0) : __ldg(features + int64_t(row) * pairs.channels());
    }
#pragma unroll
    for (int i = 0; i < kSlice; ++i) {
      T* cell[kAxes];
      T sum[kAxes];
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) {
        cell[axis] = own[axis] + (bins[i] >> axis * kBinBits & ((1 << kBinBits) - 1)) * kWarp;
        sum[axis] = *cell[axis];
      }
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) *cell[axis] = sum[axis] + weight[i] * feature[i];
    }
  }
  __syncwarp();

  // Adds the table to the result in the result's own order, so a warp's atomics hit few sectors.
  for (int at = lane; at < length * kSlice * kAxes; at += kWarp) {
    const int axis = at % kAxes, within = at / kAxes % kSlice, bin = at / (kAxes * kSlice);
    const T* halves = table + (axis * length + bin) * kWarp + within;
    const T sum = halves[0] + halves[kSlice];
    if (sum != 0 && first_channel + within < pairs.channels()) {
      atomicAdd(
          job.result + (int64_t(bin) * pairs.channels() + first_channel + within) * kAxes + axis,
          sum);
    }
  }
}

// Adds each term straight to the result, for tables too long for shared memory. With that many
// bins, two atomics seldom hit the same one.
template <class T>
__global__ void atomic_kernel(TableGradient<T> job) {
  const Pairs& pairs = job.pairs;
  const int64_t m = thread_index() / pairs.channels();
  const int channel = thread_index() % pairs.channels();
  if (m >= pairs.count) return;
  const Pair pair = pairs[m];
  if (pair.row < 0) return;
  const T term = job.weights[m * pairs.heads + channel / pairs.head_size] *
                 job.features[int64_t(pair.row) * pairs.channels() + channel];
  for (int axis = 0; axis < kAxes; ++axis) {
    atomicAdd(job.result + (int64_t(pair.bin[axis]) * pairs.channels() + channel) * kAxes + axis,
              term);
  }
}

}  // namespace

template <class T>
void run(const Cuda& cuda, const TableGradient<T>& job) {
  constexpr size_t kReservedBytes = 1024;  // the driver's share of each block's memory
  constexpr int kMaxResidentBlocks = 16;
  const Pairs& pairs = job.pairs;
  fill_zero(cuda, job.result, pairs.table_size());
  const size_t bytes = sizeof(T) * kAxes * pairs.table_length * kWarp;
  const size_t available = attribute(cuda, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  const int resident_blocks =
      lesser<size_t>(kMaxResidentBlocks, available / (bytes + kReservedBytes));
  if (resident_blocks == 0 || !in_range(pairs.table_length - 1, 1 << kBinBits)) {
    return launch(cuda, atomic_kernel<T>, thread_per(pairs.count * pairs.channels()), job);
  }
  const int slices = ceil_div(pairs.channels(), kSlice);
  const int64_t max_parts = pairs.count / (kMinPairsPerBin * pairs.table_length);
  const int parts = greater<int64_t>(
      1, lesser<int64_t>(max_parts, resident_blocks * multiprocessors(cuda) / slices));
  launch(cuda, shared_table_kernel<T>, {int64_t(slices) * parts, kWarp, bytes}, job, slices, parts);
}

template void run(const Cuda&, const TableGradient<float>&);
template void run(const Cuda&, const TableGradient<double>&);

}  // namespace kernelyard::pointops
