// The gradients of submanifold convolutions' weights.
//
// A block owns a square of one tap's matrix, and a share of the slots. It lists those of them that
// have that neighbour, so no product is spent on an empty cell. The shares are added in order.
#include "products.cuh"
#include "tiled_product.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kSlotsPerRun = 1024;
constexpr int kPairsPerStage = 32;
// For each layer. A convolution needs more, to even out its full taps and its empty ones.
constexpr int kLinearBlocksPerMultiprocessor = 2, kBlocksPerMultiprocessor = 8;

struct Task {
  LayerGradient layer;  // whose results have a first axis of `shares`
  int shares;
};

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
      found[round] = slot >= job.points ? int2{-1, -1}
                     : job.neighbours
                         ? int2{job.order[slot], job.neighbours[int64_t(tap) * job.points + slot]}
                         : int2{int(slot), int(slot)};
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

template <class T, int kChannels>
__global__ void __launch_bounds__(kProductThreads)
    weight_gradient_kernel(const __grid_constant__ TaskList<Task, kMaxLayers> list, int stages) {
  using Buffers = Stage<T, kChannels>;
  constexpr int kCopiesPerRow = kChannels / kPerCopy<T>;
  extern __shared__ uint4 shared_words[];
  TapPairs& listed = *reinterpret_cast<TapPairs*>(shared_words);
  Buffers* ring = reinterpret_cast<Buffers*>(&listed + 1);

  int block;
  const Task task = list.find(block);
  const LayerGradient& job = task.layer;
  const int across = ceil_div(job.inputs, kChannels);
  const int squares = across * ceil_div(job.outputs, kChannels), square = block % squares;
  const int tap = block / squares % job.taps, share = block / squares / job.taps;
  const int first_input = square % across * kChannels, first_output = square / across * kChannels;

  const int column = threadIdx.x % kCopiesPerRow * kPerCopy<T>;
  const bool has_output = first_output + column < job.outputs;
  const bool has_input = first_input + column < job.inputs;
  const T* grad_out =
      static_cast<const T*>(job.grad_out) + (has_output ? first_output + column : 0);
  const T* features = static_cast<const T*>(job.features) + (has_input ? first_input + column : 0);
  const bool sums_bias = job.grad_bias && first_input == 0 && tap == job.taps / 2 &&
                         int(threadIdx.x) < lesser(kChannels, job.outputs - first_output);

  TileSums<kChannels, kChannels> sums;
  float grad_bias = 0;
  // Shares take runs in turn, since the slots are sorted by their neighbours.
  for (int64_t run = share; run * kSlotsPerRun < job.points; run += task.shares) {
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
      if (!sums_bias) return;
      float of_stage = 0;
#pragma unroll
      for (int k = 0; k < kPairsPerStage; ++k) of_stage += float(at.grad_out[k][threadIdx.x]);
      grad_bias += of_stage;
    });
  }

  const int64_t first_row = int64_t(share) * job.outputs + first_output;
  if (sums_bias) job.grad_bias[first_row + threadIdx.x] = grad_bias;
#pragma unroll
  for (int i = 0; i < 2 * sums.kDown; ++i) {
    if (first_output + sums.row(i) >= job.outputs) continue;
    float* line = job.grad_weight + ((first_row + sums.row(i)) * job.taps + tap) * job.inputs;
#pragma unroll
    for (int j = 0; j < 2 * sums.kAcross; ++j) {
      const int input = first_input + sums.first_column + j * 8 + lane_column();
      if (input < job.inputs) *reinterpret_cast<float2*>(line + input) = sums.in_square(i, j);
    }
  }
}

template <class T, int kChannels>
void launch_squares(const Cuda& cuda, const std::vector<LayerGradient>& layers, Shares& shares) {
  const int processors = multiprocessors(cuda);
  TaskList<Task, kMaxLayers> list;
  int64_t floats = 0;
  for (const LayerGradient& layer : layers) {
    const int64_t squares = int64_t(layer.taps) * ceil_div(layer.inputs, kChannels) *
                            ceil_div(layer.outputs, kChannels);
    const int wanted =
        processors * (layer.neighbours ? kBlocksPerMultiprocessor : kLinearBlocksPerMultiprocessor);
    const int count = greater<int64_t>(
        lesser<int64_t>(ceil_div(wanted, squares), layer.points / kSlotsPerRun), 1);
    list.add({layer, count}, squares * count);
    if (count > 1) floats += count * (layer.weight_count() + layer.outputs);
  }
  float* next = std::get<0>(cuda.scratch<float>(floats));
  for (int i = 0; i < list.count; ++i) {
    Task& task = list.tasks[i];
    const auto share_out = [&](float*& result, int64_t size) {
      if (!result || task.shares == 1) return;
      shares.add(next, task.shares, size, result);
      result = next, next += task.shares * size;
    };
    share_out(task.layer.grad_weight, task.layer.weight_count());
    share_out(task.layer.grad_bias, task.layer.outputs);
  }
  constexpr size_t kStageBytes = sizeof(Stage<T, kChannels>);
  const int stages = greater(ring_stages(cuda, kStageBytes, sizeof(TapPairs)), kLeastStages);
  launch(cuda, weight_gradient_kernel<T, kChannels>,
         {list.blocks(), kProductThreads, sizeof(TapPairs) + stages * kStageBytes}, list, stages);
}

}  // namespace

void start_weight_gradients(const Cuda& cuda, const std::vector<LayerGradient>& layers,
                            Shares& shares) {
  const LayerGradient& first = layers.front();
  with_device_type(first.precision, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (!kIsFloat<T>) {
      if (first.inputs >= 128 && first.outputs >= 128)
        return launch_squares<T, 128>(cuda, layers, shares);
    }
    launch_squares<T, 64>(cuda, layers, shares);
  });
}

void run(const Cuda& cuda, const LayerGradient& job) {
  Shares shares;
  start_weight_gradients(cuda, {job}, shares);
  shares.finish(cuda);
}

}  // namespace kernelyard::pointops
