// Submanifold convolution as one matrix product, whose left operand is gathered on its way to
// shared memory and never stored.
//
// A block owns the sums of some slots and some output channels. The depth of its product is the
// input channels of each tap that any of its slots uses, one tap after another, so a narrow layer
// takes several taps in a stage.
#include "../convolution.h"
#include "tiled_product.cuh"

namespace kernelyard::pointops {
namespace {

// Weights

constexpr int kPackSide = 32, kPackThreads = 256;

// Rounds the weights to T, as [outputs, taps, inputs]. A block moves a square of one tap's matrix
// through shared memory, so that it reads along rows even if it transposes.
template <class T>
__global__ void __launch_bounds__(kPackThreads) pack_kernel(Convolve job, T* packed) {
  __shared__ float square[kPackSide][kPackSide + 1];
  const int across = ceil_div(job.inputs, kPackSide), tap = blockIdx.x / across % job.taps;
  const int first_input = blockIdx.x % across * kPackSide;
  const int first_output = blockIdx.x / across / job.taps * kPackSide;
  const auto inside = [&](int row, int column) {
    return first_output + row < job.outputs && first_input + column < job.inputs;
  };
  const int lane = threadIdx.x % kPackSide;
  for (int line = threadIdx.x / kPackSide; line < kPackSide; line += kPackThreads / kPackSide) {
    const int row = job.transposed ? lane : line, column = job.transposed ? line : lane;
    if (inside(row, column)) {
      square[row][column] = job.weight_at(first_output + row, tap, first_input + column);
    }
  }
  __syncthreads();
  for (int row = threadIdx.x / kPackSide; row < kPackSide; row += kPackThreads / kPackSide) {
    const int64_t at = (int64_t(first_output + row) * job.taps + tap) * job.inputs + first_input;
    if (inside(row, lane)) packed[at + lane] = T(square[row][lane]);
  }
}

// The product

constexpr int kCopiesPerRow = 4;  // of a stage
constexpr int kRowsAtOnce = kProductThreads / kCopiesPerRow;

template <class T, int kSlots, int kOutputs>
struct Stage {
  static constexpr int kDepth = kCopiesPerRow * kPerCopy<T>, kStride = kDepth + kPerCopy<T>;
  T features[kSlots][kStride];
  T weights[kOutputs][kStride];
};

// The taps at which any of a block's slots has a neighbour.
struct alignas(kCopyBytes) UsedTaps {
  int count;
  short taps[kMaxTaps];
  bool is_used[kMaxTaps];

  template <int kSlots>
  __device__ void find(const Convolution& job, int first_slot) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll 7  // a warp's share of 27 taps, so that their loads overlap
    for (int tap = threadIdx.x / kWarp; tap < job.taps; tap += kProductWarps) {
      const int* listed = job.neighbours + int64_t(tap) * job.points + first_slot;
      bool any = false;
#pragma unroll
      for (int slot = lane; slot < kSlots; slot += kWarp) {
        any |= slot < job.points - first_slot && listed[slot] >= 0;
      }
      any = __any_sync(kAllLanes, any);
      if (lane == 0) is_used[tap] = any;
    }
    __syncthreads();
    if (threadIdx.x < kWarp) {
      int found = 0;
      for (int first = 0; first < job.taps; first += kWarp) {
        const bool used = first + lane < job.taps && is_used[first + lane];
        const unsigned votes = __ballot_sync(kAllLanes, used);
        if (used) taps[found + __popc(votes & ((1u << lane) - 1))] = first + lane;
        found += __popc(votes);
      }
      if (lane == 0) count = found;
    }
    __syncthreads();
  }
};

// A thread's share of the copies: one 16-byte column of every stage, in every 32nd row.
template <class T, int kSlots, int kOutputs>
struct Gatherer {
  using Buffers = Stage<T, kSlots, kOutputs>;
  const Convolve& job;
  const T* packed;
  const UsedTaps& used;
  int first_slot, first_output;

  int row = threadIdx.x / kCopiesPerRow, column = threadIdx.x % kCopiesPerRow * kPerCopy<T>;
  int turn = -1, tap = -1;              // the place in `used`, and its tap or -1 past the end
  int channel = job.inputs + column;    // within that tap
  int sources[kSlots / kRowsAtOnce]{};  // the rows' neighbours there

  // Moves on to the tap that holds `channel`. Its neighbours are loaded a stage before their use.
  __device__ __forceinline__ void settle() {
    if (channel < job.inputs) return;
    do channel -= job.inputs, ++turn;
    while (channel >= job.inputs);
    tap = turn < used.count ? used.taps[turn] : -1;
    const int* listed = job.neighbours + int64_t(tap) * job.points + first_slot;
#pragma unroll
    for (int i = 0; i < kSlots / kRowsAtOnce; ++i) {
      const int slot = row + i * kRowsAtOnce;
      sources[i] = tap >= 0 && slot < job.points - first_slot ? listed[slot] : -1;
    }
  }

  __device__ __forceinline__ void fill(Buffers& stage) {
    const T* features = static_cast<const T*>(job.features) + channel;
#pragma unroll
    for (int i = 0; i < kSlots / kRowsAtOnce; ++i) {
      const bool exists = in_range(sources[i], job.points);
      start_copy(&stage.features[row + i * kRowsAtOnce][column],
                 features + int64_t(exists ? sources[i] : 0) * job.inputs, exists);
    }
    const T* weights = packed + greater(tap, 0) * job.inputs + channel;
#pragma unroll
    for (int i = 0; i < kOutputs / kRowsAtOnce; ++i) {
      // Columns past the last output repeat it, and are not written.
      const int output = lesser(first_output + row + i * kRowsAtOnce, job.outputs - 1);
      start_copy(&stage.weights[row + i * kRowsAtOnce][column],
                 weights + int64_t(output) * (job.taps * job.inputs), tap >= 0);
    }
    channel += Buffers::kDepth;
    settle();
  }
};

template <class T, int kSlots, int kOutputs>
__global__ void __launch_bounds__(kProductThreads)
    convolve_kernel(const __grid_constant__ Convolve job, const T* packed, int stages) {
  using Buffers = Stage<T, kSlots, kOutputs>;
  extern __shared__ uint4 shared_words[];
  UsedTaps& used = *reinterpret_cast<UsedTaps*>(shared_words);
  Buffers* ring = reinterpret_cast<Buffers*>(&used + 1);

  // The last slots have the most neighbours, so their blocks start first.
  const int across = ceil_div(job.outputs, kOutputs), tile = gridDim.x - 1 - blockIdx.x;
  const int first_slot = tile / across * kSlots, first_output = tile % across * kOutputs;
  used.find<kSlots>(job, first_slot);

  Gatherer<T, kSlots, kOutputs> gatherer{job, packed, used, first_slot, first_output};
  gatherer.settle();
  TileSums<kSlots, kOutputs> sums;
  run_ring(
      ceil_div(used.count * job.inputs, Buffers::kDepth), stages,
      [&](int stage) { gatherer.fill(ring[stage]); },
      [&](int stage) {
        const Buffers& at = ring[stage];
#pragma unroll
        for (int k = 0; k < Buffers::kDepth; k += kSide) {
          sums.add([&](int i) { return load_operand<false>(&at.features[i][k], Buffers::kStride); },
                   [&](int j) { return load_operand<false>(&at.weights[j][k], Buffers::kStride); });
        }
      });

  sums.write([&](int row) {
    const int point = row < job.points - first_slot ? job.order[first_slot + row] : -1;
    return [&, point](int column, float2 sum) {
      const int output = first_output + column;
      if (!in_range(point, job.points) || output >= job.outputs) return;
      const float2 bias =
          job.bias ? __ldg(reinterpret_cast<const float2*>(job.bias + output)) : float2{};
      T* target = static_cast<T*>(job.out) + int64_t(point) * job.outputs + output;
      *reinterpret_cast<Two<T>*>(target) = two_of<T>(sum.x + bias.x, sum.y + bias.y);
    };
  });
}

template <class T, int kSlots, int kOutputs>
void launch_tiles(const Cuda& cuda, const Convolve& job, const T* packed) {
  constexpr size_t kStageBytes = sizeof(Stage<T, kSlots, kOutputs>);
  const int stages = ring_stages(cuda, kStageBytes, sizeof(UsedTaps));
  const int64_t blocks = ceil_div(int64_t(job.points), kSlots) * ceil_div(job.outputs, kOutputs);
  launch(cuda, convolve_kernel<T, kSlots, kOutputs>,
         {blocks, kProductThreads, sizeof(UsedTaps) + stages * kStageBytes}, job, packed, stages);
}

}  // namespace

void run(const Cuda& cuda, const Convolve& job) {
  if (job.points == 0) return;
  with_device_type(job.precision, [&](auto zero) {
    using T = decltype(zero);
    T* packed = std::get<0>(cuda.scratch<T>(int64_t(job.outputs) * job.taps * job.inputs));
    const int64_t squares =
        int64_t(job.taps) * ceil_div(job.inputs, kPackSide) * ceil_div(job.outputs, kPackSide);
    launch(cuda, pack_kernel<T>, {squares, kPackThreads}, job, packed);
    if constexpr (!kIsFloat<T>) {
      const int64_t large_tiles = int64_t(job.points / 128) * (job.outputs / 128);
      if (large_tiles >= multiprocessors(cuda)) return launch_tiles<T, 128, 128>(cuda, job, packed);
      if (job.outputs <= 32) return launch_tiles<T, 128, 32>(cuda, job, packed);
    }
    launch_tiles<T, 64, 64>(cuda, job, packed);
  });
}

}  // namespace kernelyard::pointops
