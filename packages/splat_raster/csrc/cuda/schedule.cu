// The order in which tiles are started: longest list first, so that no long tile is left to run
// alone at the end. A block sorts a stretch of the tiles, roughly, by counting them into buckets.
#include <cub/block/block_scan.cuh>

#include "walk.cuh"

namespace kernelyard::splats {
namespace {

constexpr int kThreads = 1024, kThreadTiles = 8, kBlockTiles = kThreads * kThreadTiles;
constexpr int kBucketShift = 18;  // of a float's bits, which leaves 32 buckets to an octave

__global__ void __launch_bounds__(kThreads) schedule_kernel(Scene scene, int* order) {
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ int starts[kThreads];
  starts[threadIdx.x] = 0;
  __syncthreads();

  // Blocks take tiles in turn and interleave their results, so the whole order falls too.
  const auto nth = [](int n) { return n * gridDim.x + blockIdx.x; };
  int buckets[kThreadTiles], ranks[kThreadTiles];
#pragma unroll
  for (int i = 0; i < kThreadTiles; ++i) {
    const int tile = nth(i * kThreads + threadIdx.x);
    const float length = tile < scene.screen.tiles() ? scene.tile(tile).length + 1 : 1;
    buckets[i] = kThreads - 1 - ((__float_as_int(length) - __float_as_int(1.f)) >> kBucketShift);
  }
#pragma unroll
  for (int i = 0; i < kThreadTiles; ++i) {
    if (nth(i * kThreads + threadIdx.x) < scene.screen.tiles())
      ranks[i] = atomicAdd(&starts[buckets[i]], 1);
  }
  __syncthreads();
  Scan(scan).ExclusiveSum(starts[threadIdx.x], starts[threadIdx.x]);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kThreadTiles; ++i) {
    const int tile = nth(i * kThreads + threadIdx.x);
    if (tile < scene.screen.tiles()) order[nth(starts[buckets[i]] + ranks[i])] = tile;
  }
}

}  // namespace

Schedule schedule(const Cuda& cuda, const Scene& scene) {
  constexpr int kResidentTiles = 4;  // this few start together whatever their order
  const int tiles = scene.screen.tiles();
  if (tiles <= kResidentTiles * multiprocessors(cuda)) return {};
  const auto [order] = cuda.scratch<int>(tiles);
  launch(cuda, schedule_kernel, {ceil_div(tiles, kBlockTiles), kThreads}, scene, order);
  return {order};
}

}  // namespace kernelyard::splats
