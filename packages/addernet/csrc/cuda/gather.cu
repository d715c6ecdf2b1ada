// The choice of a kernel for the output or the input gradient, and of its splits.
#include "gather.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kMinTiledChannels = 3;  // below this a tile is nearly all padding
constexpr int kSumsPerThread = 4;

__global__ void add_splits_kernel(const float* __restrict__ partials, int splits, int64_t count,
                                  float* __restrict__ result) {
  const int64_t first = int64_t(blockIdx.x) * blockDim.x * kSumsPerThread + threadIdx.x;
  float sums[kSumsPerThread] = {};
#pragma unroll 4
  for (int split = 0; split < splits; ++split, partials += count) {
#pragma unroll
    for (int i = 0; i < kSumsPerThread; ++i) {
      sums[i] += partials[lesser(first + i * blockDim.x, count - 1)];
    }
  }
#pragma unroll
  for (int i = 0; i < kSumsPerThread; ++i) {
    if (first + i * blockDim.x < count) result[first + i * blockDim.x] = sums[i];
  }
}

}  // namespace

// Returns the number of splits that a rough model of the busiest multiprocessor finds fastest.
int choose_splits(const Cuda& cuda, const Workload& load) {
  constexpr int kMaxSplits = 12;
  constexpr double kLeastGain = 0.98;  // each split costs memory
  // A multiprocessor's cycles for one term of a warp and for starting a warp; then the cost of the
  // kernel that adds the splits.
  constexpr double kTermCycles = 0.6, kWarpStartCycles = 225;
  constexpr double kLaunchCycles = 10000, kResultsPerCycle = 400;
  const double step_cycles = load.step_terms * kTermCycles;
  const int processors = multiprocessors(cuda);
  int best = 1;
  double least = INFINITY;
  for (int splits = 1; splits <= kMaxSplits && splits <= load.steps; ++splits) {
    const double warps = double(ceil_div(load.blocks * splits, processors)) * load.warps;
    const double stalls = 1 + 1.5 / warps;  // few warps cannot hide each other's waits
    double cycles =
        warps * (std::ceil(load.steps / splits) * step_cycles + kWarpStartCycles) * stalls;
    if (splits > 1) cycles += kLaunchCycles + (splits + 1) * load.results / kResultsPerCycle;
    if (cycles < kLeastGain * least) least = cycles, best = splits;
  }
  return best;
}

void add_splits(const Cuda& cuda, const float* partials, int splits, int64_t count, float* result) {
  const Grid grid = thread_per(ceil_div(count, kSumsPerThread));
  launch(cuda, add_splits_kernel, grid, partials, splits, count, result);
}

template <class T, bool kBackward>
void run(const Cuda& cuda, const Gather<T, kBackward>& job) {
  if constexpr (std::is_same_v<T, float>) {
    if (lesser(job.depth(), job.width()) >= kMinTiledChannels) {
      if (!try_banded(cuda, job) && !try_pointwise(cuda, job)) run_tiled(cuda, job);
      return;
    }
    if (try_depthwise(cuda, job)) return;
  }
  run_direct(cuda, job);
}

void run(const Cuda& cuda, const PackedOutput& job) {
  if (!try_banded(cuda, job)) run_tiled(cuda, job);
}

template void run(const Cuda&, const Gather<float, false>&);
template void run(const Cuda&, const Gather<float, true>&);
template void run(const Cuda&, const Gather<double, false>&);
template void run(const Cuda&, const Gather<double, true>&);

}  // namespace kernelyard::addernet
