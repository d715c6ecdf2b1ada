// The order in which patches are started: longest list first, so that no long one is left to run
// alone at the end. A block sorts its share of them, roughly, by counting them into buckets.
#include <cub/block/block_scan.cuh>

#include "walk.cuh"

namespace kernelyard::splats {
namespace {

constexpr int kThreads = 1024;
constexpr int kBucketShift = 18;  // of a float's bits, which leaves 32 buckets to an octave

__global__ void __launch_bounds__(kThreads) schedule_kernel(Scene scene, int* order) {
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ int starts[kThreads];

  // Blocks take patches in turn and interleave their results, so the whole order falls too.
  const auto nth = [](int n) { return n * gridDim.x + blockIdx.x; };
  const int patch = nth(threadIdx.x);
  const bool exists = patch < scene.patches();
  const float length = exists ? scene.list(patch).length + 1 : 1;
  const int bucket =
      kThreads - 1 - ((__float_as_int(length) - __float_as_int(1.f)) >> kBucketShift);
  starts[threadIdx.x] = 0;
  __syncthreads();
  const int rank = exists ? atomicAdd(&starts[bucket], 1) : 0;
  __syncthreads();
  Scan(scan).ExclusiveSum(starts[threadIdx.x], starts[threadIdx.x]);
  __syncthreads();
  if (exists) order[nth(starts[bucket] + rank)] = patch;
}

}  // namespace

Schedule schedule(const Cuda& cuda, const Scene& scene) {
  constexpr int kResidentPatches = 4;  // this few start together whatever their order
  if (scene.patches() <= kResidentPatches * multiprocessors(cuda)) return {};
  const auto [order] = cuda.scratch<int>(scene.patches());
  launch(cuda, schedule_kernel, {ceil_div(scene.patches(), kThreads), kThreads}, scene, order);
  return {order};
}

}  // namespace kernelyard::splats
