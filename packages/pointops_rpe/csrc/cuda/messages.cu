// Dot and Aggregate of pairs.h. A block owns a stretch of the pairs, which it checks once and keeps
// in shared memory, and a slice of the heads small enough for its part of the packed table to stay
// in L1. A team of threads spans the slice's channels, four to a thread, and walks a run of
// consecutive pairs. Pairs usually come sorted by row, so a thread reads features, or adds its sum
// to the result, only when the row changes. Any order is correct.
#include "kernelyard/cuda.cuh"
#include "ordered_sums.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kThreads = 256;
constexpr int kMaxPairs = 512;  // in a stretch
constexpr int kMaxRun = 15;     // pairs in a run; odd, so that teams read different banks

// How the pairs and heads are shared out among blocks, and among the teams of a block.
struct BlockLayout {
  int lanes;           // that share a head: a power of two, at most a warp
  int heads;           // in a slice
  int teams;           // in a block
  int run;             // the pairs that a team takes
  unsigned stretches;  // into which all the pairs are cut
};

BlockLayout make_layout(const Pairs& pairs, int width) {
  BlockLayout layout{1};
  while (layout.lanes < kWarp && layout.lanes * width < pairs.head_size) layout.lanes *= 2;
  layout.heads = ceil_div(pairs.heads, ceil_div(pairs.heads, kWarp / layout.lanes));
  layout.teams = kThreads / (layout.lanes * layout.heads);
  layout.run = lesser(kMaxRun, kMaxPairs / layout.teams);
  layout.stretches = ceil_div(pairs.count, layout.teams * layout.run);
  return layout;
}

struct StagedPairs {
  int4 row_and_bins[kMaxPairs];
  int columns[kMaxPairs];
};

// The head and the run of pairs that a thread works on. The constructor also stages the block's
// pairs, so every thread of the block must call it.
struct ThreadLayout {
  int lane, head;
  int first;     // where its run begins among the staged pairs
  int count;     // the pairs in its run, which is 0 for a thread left over
  int64_t pair;  // where its run begins among all pairs

  __device__ ThreadLayout(const Pairs& pairs, const BlockLayout& layout, StagedPairs& staged) {
    const int stretch = layout.teams * layout.run;
    const int64_t start = int64_t(blockIdx.x % layout.stretches) * stretch;
    const int present = lesser<int64_t>(stretch, pairs.count - start);
    for (int i = threadIdx.x; i < present; i += kThreads) {
      const Pair loaded = pairs[start + i];
      staged.row_and_bins[i] = {loaded.row, loaded.bin[0], loaded.bin[1], loaded.bin[2]};
      staged.columns[i] = loaded.column;
    }
    __syncthreads();
    const int slot = threadIdx.x / layout.lanes;
    lane = threadIdx.x % layout.lanes;
    head = blockIdx.x / layout.stretches * layout.heads + slot % layout.heads;
    first = slot / layout.heads * layout.run;
    count = head < pairs.heads ? clamp(present - first, 0, layout.run) : 0;
    pair = start + first;
  }
};

// Loads kWidth channels of a pair's message. `pair` holds its row and its three bins.
template <int kWidth, bool kTable, bool kValues, class T>
__device__ __forceinline__ Pack<T, kWidth> read_message(const Pairs& pairs,
                                                        const Message<T>& packed, int4 pair,
                                                        int column, int channel) {
  Pack<T, kWidth> sum{};
  if (kValues)
    sum = load_pack<kWidth>(packed.values + channel + int64_t(column) * pairs.channels());
  if (kTable) {
    const int bins[] = {pair.y, pair.z, pair.w};
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      const T* table = packed.table + pairs.packed_row(axis, 0) + channel;
      const auto part = load_pack<kWidth>(table + int64_t(bins[axis]) * pairs.channels());
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        sum.at[i] = kValues || axis ? sum.at[i] + part.at[i] : part.at[i];
    }
  }
  return sum;
}

template <int kWidth, bool kTable, bool kValues, class T>
__global__ void __launch_bounds__(kThreads) message_kernel(Dot<T> job, BlockLayout layout) {
  __shared__ StagedPairs staged;
  const Pairs& pairs = job.pairs;
  const ThreadLayout thread(pairs, layout, staged);
  for (int pass = 0; pass < pairs.head_size; pass += layout.lanes * kWidth) {
    const int within = pass + thread.lane * kWidth,
              channel = thread.head * pairs.head_size + within;
    const int count = within < pairs.head_size ? thread.count : 0;
    T* result = job.result + thread.pair * pairs.heads + thread.head;
    Pack<T, kWidth> features{};
    int row = -1;
#pragma unroll 3
    for (int i = 0; i < layout.run; ++i, result += pairs.heads) {
      const int4 pair = i < count ? staged.row_and_bins[thread.first + i] : int4{-1, 0, 0, 0};
      T sum = 0;
      if (pair.x >= 0) {
        if (pair.x != row) {
          row = pair.x;
          features = load_pack<kWidth>(job.features + channel + int64_t(row) * pairs.channels());
        }
        const auto message = read_message<kWidth, kTable, kValues>(
            pairs, job.message, pair, staged.columns[thread.first + i], channel);
#pragma unroll
        for (int c = 0; c < kWidth; ++c) sum += features.at[c] * message.at[c];
      }
      sum = warp_sum(sum, layout.lanes);
      if (thread.lane == 0 && i < count) *result = pass ? *result + sum : sum;
    }
  }
}

template <class T, int kWidth>
__device__ __forceinline__ void atomic_add(T* to, const Pack<T, kWidth>& value) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010  // CUDA 12.0 has no atomicAdd of a float4
  if constexpr (kWidth == 4) {
    atomicAdd(reinterpret_cast<float4*>(to), {value.at[0], value.at[1], value.at[2], value.at[3]});
  } else
#endif
  {
    for (int i = 0; i < kWidth; ++i) atomicAdd(to + i, value.at[i]);
  }
}

template <int kWidth, bool kTable, bool kValues, class T>
__global__ void __launch_bounds__(kThreads) message_kernel(Aggregate<T> job, BlockLayout layout) {
  __shared__ StagedPairs staged;
  const Pairs& pairs = job.pairs;
  const ThreadLayout thread(pairs, layout, staged);
  for (int within = thread.lane * kWidth; within < pairs.head_size;
       within += layout.lanes * kWidth) {
    const int channel = thread.head * pairs.head_size + within;
    const T* weight = job.weights + thread.pair * pairs.heads + thread.head;
    Pack<T, kWidth> sum{};
    int row = -1;
    const auto flush = [&] {
      if (row >= 0) atomic_add(job.result + channel + int64_t(row) * pairs.channels(), sum);
      sum = {};
    };
#pragma unroll 3
    for (int i = 0; i < thread.count; ++i, weight += pairs.heads) {
      const int4 pair = staged.row_and_bins[thread.first + i];
      if (pair.x < 0) continue;
      const T scale = __ldg(weight);
      const auto message = read_message<kWidth, kTable, kValues>(
          pairs, job.message, pair, staged.columns[thread.first + i], channel);
      if (pair.x != row) flush();
      row = pair.x;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) sum.at[c] += scale * message.at[c];
    }
    flush();
  }
}

template <class T>
__global__ void pack_table_kernel(Pairs pairs, const T* __restrict__ table,
                                  T* __restrict__ packed) {
  const int64_t at = thread_index();
  if (at < pairs.table_size()) packed[pairs.packed_position(at)] = table[at];
}

// Launches the kernel in which a thread has kWidth channels.
template <int kWidth, class Job>
void launch_width(const Cuda& cuda, const Job& job) {
  const BlockLayout layout = make_layout(job.pairs, kWidth);
  const Grid grid{int64_t(layout.stretches) * ceil_div(job.pairs.heads, layout.heads), kThreads};
  void (*kernel)(Job, BlockLayout) = message_kernel<kWidth, true, true>;
  if (!job.message.values) kernel = message_kernel<kWidth, true, false>;
  if (!job.message.table) kernel = message_kernel<kWidth, false, true>;
  launch(cuda, kernel, grid, job, layout);
}

// Asks what the kernels were compiled for, since a new GPU may be running an old one's code.
bool has_wide_atomics(const Cuda& cuda) {
  thread_local int device = -1, version = 0;  // to spare each launch a call to the driver
  if (device != cuda.device) {
    cudaFuncAttributes compiled;
    check(cudaFuncGetAttributes(&compiled, pack_table_kernel<float>));
    device = cuda.device, version = compiled.ptxVersion;
  }
  return version >= 90 && CUDART_VERSION >= 12010;
}

// Unless `wide`, a thread has one channel.
template <template <class> class Job, class T>
void launch_messages(const Cuda& cuda, Job<T> job, bool wide) {
  const Pairs& pairs = job.pairs;
  if (job.message.table) {
    const auto [packed] = cuda.scratch<T>(pairs.table_size());
    launch(cuda, pack_table_kernel<T>, thread_per(pairs.table_size()), pairs, job.message.table,
           packed);
    job.message.table = packed;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (wide && pairs.head_size % 4 == 0) return launch_width<4>(cuda, job);
  }
  launch_width<1>(cuda, job);
}

}  // namespace

template <class T>
void run(const Cuda& cuda, const Dot<T>& job) {
  launch_messages(cuda, job, true);
}

template <class T>
void run(const Cuda& cuda, const Aggregate<T>& job) {
  if (job.pairs.deterministic) return sum_in_order(cuda, job);
  fill_zero(cuda, job.result, int64_t(job.pairs.rows.size) * job.pairs.channels());
  // The values' gradient has no table, and its rows are the keys, which change at nearly every
  // pair. Its atomics then set the pace, and single ones are quickest where a warp's lie side by
  // side.
  launch_messages(cuda, job, job.message.table || has_wide_atomics(cuda));
}

template void run(const Cuda&, const Dot<float>&);
template void run(const Cuda&, const Dot<double>&);
template void run(const Cuda&, const Aggregate<float>&);
template void run(const Cuda&, const Aggregate<double>&);

}  // namespace kernelyard::pointops
