// The gradient of a submanifold convolution's weights.
//
// A block owns a square of one tap's matrix, and a share of the slots. It lists those of them that
// have that neighbour, so no product is spent on an empty cell. The shares are added in order.
#include "../convolution.h"
#include "tiled_product.cuh"

namespace kernelyard::pointops {
namespace {

using Job = ConvolutionWeightGradient;

constexpr int kSlotsPerRun = 1024;
constexpr int kPairsPerStage = 32;
constexpr int kBlocksPerMultiprocessor = 8;  // enough to even out full taps and empty ones

template <class T, int kChannels>
struct Stage {
  static constexpr int kStride = kChannels + kPerCopy<T>;
  T grad_out[kPairsPerStage][kStride];
  T features[kPairsPerStage][kStride];
};

// The pairs of a run of slots at one tap, in the slots' order.
struct alignas(kCopyBytes) TapPairs {
  int2 pairs[kSlotsPerRun];  // a point and its neighbour
  int of_warp[kProductWarps];

  // Returns their number.
  __device__ int list(const Convolution& job, int tap, int64_t first_slot) {
    constexpr int kRounds = kSlotsPerRun / kProductThreads;
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    const auto exists = [&](int2 pair) {
      return in_range(pair.x, job.points) && in_range(pair.y, job.points);
    };
    int2 found[kRounds];
    int count = 0;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int64_t slot = first_slot + (warp * kRounds + round) * kWarp + lane;
      found[round] = slot < job.points
                         ? int2{job.order[slot], job.neighbours[int64_t(tap) * job.points + slot]}
                         : int2{-1, -1};
    }
#pragma unroll
    for (const int2 pair : found) count += __popc(__ballot_sync(kAllLanes, exists(pair)));
    if (lane == 0) of_warp[warp] = count;
    __syncthreads();  // which also ends the use of the last run's pairs and stages
    int next = 0, total = 0;
    for (int i = 0; i < kProductWarps; ++i) next += i < warp ? of_warp[i] : 0, total += of_warp[i];
#pragma unroll
    for (const int2 pair : found) {
      const unsigned votes = __ballot_sync(kAllLanes, exists(pair));
      if (exists(pair)) pairs[next + __popc(votes & ((1u << lane) - 1))] = pair;
      next += __popc(votes);
    }
    __syncthreads();
    return total;
  }
};

// `shares` is [share_count, outputs, taps, inputs].
template <class T, int kChannels>
__global__ void __launch_bounds__(kProductThreads)
    weight_gradient_kernel(Job job, float* shares, int share_count, int stages) {
  using Buffers = Stage<T, kChannels>;
  constexpr int kCopiesPerRow = kChannels / kPerCopy<T>;
  extern __shared__ uint4 shared_words[];
  TapPairs& listed = *reinterpret_cast<TapPairs*>(shared_words);
  Buffers* ring = reinterpret_cast<Buffers*>(&listed + 1);

  const int across = ceil_div(job.inputs, kChannels);
  const int squares = across * ceil_div(job.outputs, kChannels), square = blockIdx.x % squares;
  const int tap = blockIdx.x / squares % job.taps, share = blockIdx.x / squares / job.taps;
  const int first_input = square % across * kChannels, first_output = square / across * kChannels;

  const int column = threadIdx.x % kCopiesPerRow * kPerCopy<T>;
  const bool has_output = first_output + column < job.outputs;
  const bool has_input = first_input + column < job.inputs;
  const T* grad_out =
      static_cast<const T*>(job.grad_out) + (has_output ? first_output + column : 0);
  const T* features = static_cast<const T*>(job.features) + (has_input ? first_input + column : 0);

  TileSums<kChannels, kChannels> sums;
  // Shares take runs in turn, since the slots are sorted by their neighbours.
  for (int64_t run = share; run * kSlotsPerRun < job.points; run += share_count) {
    const int count = listed.list(job, tap, run * kSlotsPerRun);
    int first_pair = 0;
    const auto fill = [&](int stage) {
#pragma unroll
      for (int i = 0; i < kPairsPerStage; i += kProductThreads / kCopiesPerRow) {
        const int row = i + threadIdx.x / kCopiesPerRow;
        const bool exists = first_pair + row < count;
        const int2 pair = listed.pairs[exists ? first_pair + row : 0];
        start_copy(&ring[stage].grad_out[row][column], grad_out + int64_t(pair.x) * job.outputs,
                   exists && has_output);
        start_copy(&ring[stage].features[row][column], features + int64_t(pair.y) * job.inputs,
                   exists && has_input);
      }
      first_pair += kPairsPerStage;
    };
    run_ring(ceil_div(count, kPairsPerStage), stages, fill, [&](int stage) {
      const Buffers& at = ring[stage];
#pragma unroll
      for (int k = 0; k < kPairsPerStage; k += kSide) {
        sums.add([&](int i) { return load_operand<true>(&at.grad_out[k][i], Buffers::kStride); },
                 [&](int j) { return load_operand<true>(&at.features[k][j], Buffers::kStride); });
      }
    });
  }

  sums.write([&](int row) {
    const int output = first_output + row;
    float* line = shares + ((int64_t(share) * job.outputs + output) * job.taps + tap) * job.inputs;
    return [&, output, line](int at, float2 sum) {
      const int input = first_input + at;
      if (output < job.outputs && input < job.inputs)
        *reinterpret_cast<float2*>(line + input) = sum;
    };
  });
}

__global__ void add_shares_kernel(const float* shares, int share_count, int64_t size, float* sums) {
  if (thread_index() >= size) return;
  float sum = 0;
#pragma unroll 8
  for (int share = 0; share < share_count; ++share) sum += shares[share * size + thread_index()];
  sums[thread_index()] = sum;
}

template <class T, int kChannels>
void launch_squares(const Cuda& cuda, const Job& job) {
  constexpr size_t kStageBytes = sizeof(Stage<T, kChannels>);
  const int stages = ring_stages(cuda, kStageBytes, sizeof(TapPairs));
  const int64_t size = int64_t(job.outputs) * job.taps * job.inputs;
  const int64_t squares =
      int64_t(job.taps) * ceil_div(job.inputs, kChannels) * ceil_div(job.outputs, kChannels);
  const int64_t wanted = ceil_div(kBlocksPerMultiprocessor * multiprocessors(cuda), squares);
  const int share_count = greater<int64_t>(lesser<int64_t>(wanted, job.points / kSlotsPerRun), 1);
  float* shares =
      share_count > 1 ? std::get<0>(cuda.scratch<float>(share_count * size)) : job.grad_weight;
  launch(cuda, weight_gradient_kernel<T, kChannels>,
         {squares * share_count, kProductThreads, sizeof(TapPairs) + stages * kStageBytes}, job,
         shares, share_count, stages);
  if (share_count > 1) {
    launch(cuda, add_shares_kernel, thread_per(size), shares, share_count, size, job.grad_weight);
  }
}

}  // namespace

void run(const Cuda& cuda, const Job& job) {
  with_device_type(job.precision, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (!kIsFloat<T>) {
      if (job.inputs >= 128 && job.outputs >= 128) return launch_squares<T, 128>(cuda, job);
    }
    launch_squares<T, 64>(cuda, job);
  });
}

}  // namespace kernelyard::pointops
