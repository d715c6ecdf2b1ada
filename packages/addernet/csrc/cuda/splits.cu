// How many splits a kernel gets, and the sum of their results.
#include "splits.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kSumsPerThread = 4;

template <class T>
__global__ void add_splits_kernel(const T* __restrict__ partials, int splits, int64_t count,
                                  T* __restrict__ result) {
  const int64_t first = int64_t(blockIdx.x) * blockDim.x * kSumsPerThread + threadIdx.x;
  T sums[kSumsPerThread] = {};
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
  constexpr double kLeastGain = 0.98;  // each split costs memory
  // A multiprocessor's cycles for one term of a warp and for starting a warp; then the cost of the
  // kernel that adds the splits.
  constexpr double kTermCycles = 0.6, kWarpStartCycles = 225;
  constexpr double kLaunchCycles = 10000, kResultsPerCycle = 400;
  const double step_cycles = load.step_terms * kTermCycles;
  const int processors = multiprocessors(cuda);
  int best = 1;
  double least = INFINITY;
  for (int splits = 1; splits <= load.most_splits && splits <= load.steps; ++splits) {
    const double warps = double(ceil_div(load.blocks * splits, processors)) * load.warps;
    const double stalls = 1 + 1.5 / warps;  // few warps cannot hide each other's waits
    double cycles =
        warps * (std::ceil(load.steps / splits) * step_cycles + kWarpStartCycles) * stalls;
    if (splits > 1) cycles += kLaunchCycles + (splits + 1) * load.results / kResultsPerCycle;
    if (cycles < kLeastGain * least) least = cycles, best = splits;
  }
  return best;
}

template <class T>
void add_splits(const Cuda& cuda, const T* partials, int splits, int64_t count, T* result) {
  const Grid grid = thread_per(ceil_div(count, kSumsPerThread));
  launch(cuda, add_splits_kernel<T>, grid, partials, splits, count, result);
}

template void add_splits(const Cuda&, const float*, int, int64_t, float*);
template void add_splits(const Cuda&, const double*, int, int64_t, double*);

}  // namespace kernelyard::addernet
