// The table's gradient, without atomics in the loop. A block is one warp, and owns a stretch of
// the pairs and a slice of 16 channels. Each half of the warp takes every other pair, and each lane
// sums into a column of shared memory that is its alone: no conflicts, no races. The block adds
// its table to the result once, at the end. Where shared memory would hold too few such tables to
// keep a multiprocessor busy, a block has only one of the three axes.
#include "kernelyard/cuda.cuh"
#include "ordered_sums.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kSlice = kWarp / 2;  // channels
constexpr int kBinBits = 10;       // a pair's three bins are shuffled in one word
constexpr int kBinMask = (1 << kBinBits) - 1;
constexpr int kMinPairsPerBin = 8;  // so that a block's work outweighs its final atomics

// Loads from a row of an array, or gives 0 unless `wanted`. Its address is one multiply-add, which
// the compiler would spread over several instructions.
template <class T>
__device__ __forceinline__ T load_row(const T* first, unsigned row, int width, bool wanted) {
  const T* from;
  asm("mad.wide.u32 %0, %1, %2, %3;"
      : "=l"(from)
      : "r"(row), "r"(width * int(sizeof(T))), "l"(first));
  return wanted ? __ldg(from) : T(0);
}

template <class T, int kOwnAxes>
__global__ void __launch_bounds__(kWarp)
    shared_table_kernel(TableGradient<T> job, int slices, int parts, T* partials) {
  extern __shared__ __align__(16) unsigned char memory[];
  T* table = reinterpret_cast<T*>(memory);  // [kOwnAxes][L][kWarp]
  const Pairs& pairs = job.pairs;
  const int lane = threadIdx.x, half = lane / kSlice, length = pairs.table_length;
  const int first_axis = blockIdx.x % (kAxes / kOwnAxes), tile = blockIdx.x / (kAxes / kOwnAxes);
  const int first_channel = tile % slices * kSlice, part = tile / slices;
  const int channel = lesser(first_channel + lane % kSlice, pairs.channels() - 1);
  const T* features = job.features + channel;
  const T* weights = job.weights + half * pairs.heads + channel / pairs.head_size;

  T* own[kOwnAxes];
#pragma unroll
  for (int axis = 0; axis < kOwnAxes; ++axis) own[axis] = table + axis * length * kWarp + lane;
  for (int bin = 0; bin < kOwnAxes * length; ++bin) own[0][bin * kWarp] = 0;

  const int64_t batches = ceil_div(pairs.count, kWarp);
  const int64_t begin = batches * part / parts * kWarp;
  const int64_t end = lesser(pairs.count, batches * (part + 1) / parts * kWarp);
  Pair next{};
  if (begin + lane < end) next = pairs.unchecked(begin + lane);
  // Few warps fit beside their tables, so a batch is loaded while the one before it is added.
  T weight[kSlice], feature[kSlice];
  int packed_bins;
  const auto load_batch = [&](int64_t m) {
    const Pair pair = m + lane < end ? pairs.checked(next) : Pair{-1};
    if (m + kWarp + lane < end) next = pairs.unchecked(m + kWarp + lane);
    packed_bins = pair.bin[0] | pair.bin[1] << kBinBits | pair.bin[2] << 2 * kBinBits;
    if (kOwnAxes == 1) packed_bins = packed_bins >> first_axis * kBinBits & kBinMask;
    const T* batch_weights = weights + m * pairs.heads;
#pragma unroll
    for (int i = 0; i < kSlice; ++i) {
      const int row = __shfl_sync(kAllLanes, pair.row, 2 * i + half);
      weight[i] = load_row(batch_weights, 2 * i, pairs.heads, row >= 0);
      feature[i] = load_row(features, row, pairs.channels(), row >= 0);
    }
  };
  load_batch(begin);
  for (int64_t m = begin; m < end; m += kWarp) {
    T terms[kSlice];
    int bins[kSlice];
#pragma unroll
    for (int i = 0; i < kSlice; ++i) {
      terms[i] = weight[i] * feature[i];
      bins[i] = __shfl_sync(kAllLanes, packed_bins, 2 * i + half);
    }
    load_batch(m + kWarp);
    __syncwarp();  // or the compiler would put off each load until it is needed
    // Two pairs at a time, of which the second starts from the first's sum if they share a bin.
#pragma unroll
    for (int i = 0; i < kSlice; i += 2) {
      T* cells[kOwnAxes][2];
      T sums[kOwnAxes][2];
#pragma unroll
      for (int axis = 0; axis < kOwnAxes; ++axis) {
        for (int n = 0; n < 2; ++n) {
          const int bin = bins[i + n] >> axis * kBinBits & kBinMask;
          cells[axis][n] = own[axis] + bin * kWarp, sums[axis][n] = *cells[axis][n];
        }
      }
#pragma unroll
      for (int axis = 0; axis < kOwnAxes; ++axis) {
        const auto [first, second] = cells[axis];
        const T sum = sums[axis][0] + terms[i];
        *first = sum;
        *second = (second == first ? sum : sums[axis][1]) + terms[i + 1];
      }
    }
  }
  __syncwarp();

  // Adds the table to the result in the result's own order, so a warp's atomics hit few sectors.
  for (int at = lane; at < length * kSlice * kOwnAxes; at += kWarp) {
    const int axis = at % kOwnAxes, within = at / kOwnAxes % kSlice, bin = at / (kOwnAxes * kSlice);
    const T* halves = table + (axis * length + bin) * kWarp + within;
    const T sum = halves[0] + halves[kSlice];
    if (first_channel + within >= pairs.channels()) continue;
    const int64_t place =
        (int64_t(bin) * pairs.channels() + first_channel + within) * kAxes + first_axis + axis;
    if (partials) partials[part * pairs.table_size() + place] = sum;
    if (!partials && sum != 0) atomicAdd(job.result + place, sum);
  }
}

// In deterministic mode, adds the blocks' tables in order.
template <class T>
__global__ void finish_kernel(const T* partials, int parts, int64_t size, T* result) {
  if (thread_index() >= size) return;
  T sum = 0;
#pragma unroll 8
  for (int part = 0; part < parts; ++part) sum += partials[part * size + thread_index()];
  result[thread_index()] = sum;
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

// Does nothing, and returns false, unless a multiprocessor holds `least_blocks` such tables.
template <int kOwnAxes, class T>
bool try_shared(const Cuda& cuda, const TableGradient<T>& job, int least_blocks) {
  constexpr int kMaxResidentBlocks = 16;
  const Pairs& pairs = job.pairs;
  const size_t bytes = sizeof(T) * kOwnAxes * pairs.table_length * kWarp;
  const size_t available = attribute(cuda, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  // The driver's share of each block's memory.
  const size_t reserved = available - attribute(cuda, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const int resident_blocks =
      lesser<size_t>(kMaxResidentBlocks, available / greater<size_t>(1, bytes + reserved));
  if (resident_blocks < least_blocks || !in_range(pairs.table_length - 1, 1 << kBinBits))
    return false;
  const int slices = ceil_div(pairs.channels(), kSlice), tiles = slices * (kAxes / kOwnAxes);
  const int64_t max_parts = pairs.count / (kMinPairsPerBin * pairs.table_length);
  const int parts = greater<int64_t>(
      1, lesser<int64_t>(max_parts, resident_blocks * multiprocessors(cuda) / tiles));
  const int64_t size = pairs.table_size();
  const auto [partials] = cuda.scratch<T>(pairs.deterministic ? parts * size : 0);
  const Grid grid{int64_t(tiles) * parts, kWarp, bytes};
  launch(cuda, shared_table_kernel<T, kOwnAxes>, grid, job, slices, parts, partials);
  if (partials) launch(cuda, finish_kernel<T>, thread_per(size), partials, parts, size, job.result);
  return true;
}

}  // namespace

template <class T>
void run(const Cuda& cuda, const TableGradient<T>& job) {
  constexpr int kSchedulers = 4;  // of a multiprocessor
  const Pairs& pairs = job.pairs;
  fill_zero(cuda, job.result, pairs.table_size());
  if (try_shared<kAxes>(cuda, job, kSchedulers) || try_shared<1>(cuda, job, 2)) return;
  if (pairs.deterministic) return sum_in_order(cuda, job);
  launch(cuda, atomic_kernel<T>, thread_per(pairs.count * pairs.channels()), job);
}

template void run(const Cuda&, const TableGradient<float>&);
template void run(const Cuda&, const TableGradient<double>&);

}  // namespace kernelyard::pointops
