// Dot and Aggregate. A block owns a stretch of the pairs, checked once into shared memory, and a
// slice of the heads small enough for its part of the packed table to stay in L1. A team of
// threads spans the slice's channels, four to a thread, and walks a run of consecutive pairs.
// Pairs usually come sorted by row, so a thread reads features, or adds its sum to the result,
// only when the row changes. Any order is correct.
#include "kernelyard/cuda.cuh"
#include "pairs.h"

namespace kernelyard::pointops {
namespace {

constexpr int kThreads = 256;
constexpr int kMaxPairs = 512;
constexpr int kMaxRun = 15;  // odd, so that teams read different banks

struct Plan {
  int lanes;  // to a head: a power of two, at most a warp
  int heads;  // to a slice
  int teams, run;
  unsigned stretches;
};

Plan make_plan(const Pairs& pairs, int width) {
  Plan plan{1};
  while (plan.lanes < kWarp && plan.lanes * width < pairs.head_size) plan.lanes *= 2;
  plan.heads = ceil_div(pairs.heads, ceil_div(pairs.heads, kWarp / plan.lanes));
  plan.teams = kThreads / (plan.lanes * plan.heads);
  plan.run = lesser(kMaxRun, kMaxPairs / plan.teams);
  plan.stretches = ceil_div(pairs.count, plan.teams * plan.run);
  return plan;
}

struct Staged {
  int4 row_and_bins[kMaxPairs];
  int columns[kMaxPairs];
};

// A thread's share of its block.
struct Seat {
  int lane, head;
  int first;     // of its run, in the staged pairs
  int count;     // of pairs that it has; 0 for a thread left over
  int64_t pair;  // of its run, in all pairs

  __device__ Seat(const Pairs& pairs, const Plan& plan, Staged& staged) {
    const int stretch = plan.teams * plan.run;
    const int64_t start = int64_t(blockIdx.x % plan.stretches) * stretch;
    const int present = lesser<int64_t>(stretch, pairs.count - start);
    for (int i = threadIdx.x; i < present; i += kThreads) {
      const Pair loaded = pairs[start + i];
      staged.row_and_bins[i] = {loaded.row, loaded.bin[0], loaded.bin[1], loaded.bin[2]};
      staged.columns[i] = loaded.column;
    }
    __syncthreads();
    const int slot = threadIdx.x / plan.lanes;
    lane = threadIdx.x % plan.lanes;
    head = blockIdx.x / plan.stretches * plan.heads + slot % plan.heads;
    first = slot / plan.heads * plan.run;
    count = head < pairs.heads ? clamp(present - first, 0, plan.run) : 0;
    pair = start + first;
  }
};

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
__global__ void __launch_bounds__(kThreads) message_kernel(Dot<T> job, Plan plan) {
  __shared__ Staged staged;
  const Pairs& pairs = job.pairs;
  const Seat seat(pairs, plan, staged);
  for (int pass = 0; pass < pairs.head_size; pass += plan.lanes * kWidth) {
    const int within = pass + seat.lane * kWidth, channel = seat.head * pairs.head_size + within;
    const int count = within < pairs.head_size ? seat.count : 0;
    T* result = job.result + seat.pair * pairs.heads + seat.head;
    Pack<T, kWidth> features{};
    int row = -1;
#pragma unroll 3
    for (int i = 0; i < plan.run; ++i, result += pairs.heads) {
      const int4 pair = i < count ? staged.row_and_bins[seat.first + i] : int4{-1, 0, 0, 0};
      T sum = 0;
      if (pair.x >= 0) {
        if (pair.x != row) {
          row = pair.x;
          features = load_pack<kWidth>(job.features + channel + int64_t(row) * pairs.channels());
        }
        const auto message = read_message<kWidth, kTable, kValues>(
            pairs, job.message, pair, staged.columns[seat.first + i], channel);
#pragma unroll
        for (int c = 0; c < kWidth; ++c) sum += features.at[c] * message.at[c];
      }
      sum = warp_sum(sum, plan.lanes);
      if (seat.lane == 0 && i < count) *result = pass ? *result + sum : sum;
    }
  }
}

template <class T, int kWidth>
__device__ __forceinline__ void atomic_add(T* to, const Pack<T, kWidth>& value) {
#if __CUDA_ARCH__ >= 900
  if constexpr (kWidth == 4) {
    atomicAdd(reinterpret_cast<float4*>(to), {value.at[0], value.at[1], value.at[2], value.at[3]});
  } else
#endif
  {
    for (int i = 0; i < kWidth; ++i) atomicAdd(to + i, value.at[i]);
  }
}

template <int kWidth, bool kTable, bool kValues, class T>
__global__ void __launch_bounds__(kThreads) message_kernel(Aggregate<T> job, Plan plan) {
  __shared__ Staged staged;
  const Pairs& pairs = job.pairs;
  const Seat seat(pairs, plan, staged);
  for (int within = seat.lane * kWidth; within < pairs.head_size; within += plan.lanes * kWidth) {
    const int channel = seat.head * pairs.head_size + within;
    const T* weight = job.weights + seat.pair * pairs.heads + seat.head;
    Pack<T, kWidth> sum{};
    int row = -1;
    const auto flush = [&] {
      if (row >= 0) atomic_add(job.result + channel + int64_t(row) * pairs.channels(), sum);
      sum = {};
    };
#pragma unroll 3
    for (int i = 0; i < seat.count; ++i, weight += pairs.heads) {
      const int4 pair = staged.row_and_bins[seat.first + i];
      if (pair.x < 0) continue;
      const T scale = __ldg(weight);
      const auto message = read_message<kWidth, kTable, kValues>(
          pairs, job.message, pair, staged.columns[seat.first + i], channel);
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

template <int kWidth, class Job>
void launch_width(const Cuda& cuda, const Job& job) {
  const Plan plan = make_plan(job.pairs, kWidth);
  const Grid grid{int64_t(plan.stretches) * ceil_div(job.pairs.heads, plan.heads), kThreads};
  void (*kernel)(Job, Plan) = message_kernel<kWidth, true, true>;
  if (!job.message.values) kernel = message_kernel<kWidth, true, false>;
  if (!job.message.table) kernel = message_kernel<kWidth, false, true>;
  launch(cuda, kernel, grid, job, plan);
}

template <template <class> class Job, class T>
void launch_messages(const Cuda& cuda, Job<T> job) {
  const Pairs& pairs = job.pairs;
  if (job.message.table) {
    const auto [packed] = cuda.scratch<T>(pairs.table_size());
    launch(cuda, pack_table_kernel<T>, thread_per(pairs.table_size()), pairs, job.message.table,
           packed);
    job.message.table = packed;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (pairs.head_size % 4 == 0) return launch_width<4>(cuda, job);
  }
  launch_width<1>(cuda, job);
}

}  // namespace

template <class T>
void run(const Cuda& cuda, const Dot<T>& job) {
  launch_messages(cuda, job);
}

template <class T>
void run(const Cuda& cuda, const Aggregate<T>& job) {
  fill_zero(cuda, job.result, int64_t(job.pairs.rows.size) * job.pairs.channels());
  launch_messages(cuda, job);
}

template void run(const Cuda&, const Dot<float>&);
template void run(const Cuda&, const Dot<double>&);
template void run(const Cuda&, const Aggregate<float>&);
template void run(const Cuda&, const Aggregate<double>&);

}  // namespace kernelyard::pointops
