// How both CUDA kernels walk a tile. A warp owns a region of 8x4-pixel blocks, a lane one pixel of
// each block, and warps never wait for each other. A warp takes 32 entries at a time: each lane
// tests one against the blocks, and those that reach any are packed into shared memory, from where
// the whole warp visits them in order.
#pragma once

#include "kernelyard/cuda.cuh"
#include "raster.h"

namespace kernelyard::splats {

constexpr int kBlockWidth = 8, kBlockHeight = 4;

// Which tile each thread block takes.
struct Schedule {
  const int* order;  // null for the natural one

  __device__ int tile() const { return order ? order[blockIdx.x] : blockIdx.x; }
};

Schedule schedule(const Cuda& cuda, const Scene& scene);

// kSkip: whether a visit branches past the blocks that it misses. That saves their instructions,
// but stops the blocks, and the kUnroll visits of an iteration, from hiding each other's latency.
template <int kAcross, int kDown, bool kSkip_, int kUnroll_>
struct Region {
  static constexpr bool kSkip = kSkip_;
  static constexpr int kUnroll = kUnroll_;
  static constexpr int kBlocks = kAcross * kDown;
  static constexpr int kWarps = kTile * kTile / (kBlocks * kWarp), kThreads = kWarps * kWarp;
  static constexpr int kPerRow = kTile / (kAcross * kBlockWidth);

  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;

  // Within the tile: a block's corner, and this lane's pixel in it.
  __device__ int left(int block) const {
    return (warp % kPerRow * kAcross + block % kAcross) * kBlockWidth;
  }
  __device__ int top(int block) const {
    return (warp / kPerRow * kDown + block / kAcross) * kBlockHeight;
  }
  __device__ int x(int block) const { return left(block) + lane % kBlockWidth; }
  __device__ int y(int block) const { return top(block) + lane / kBlockWidth; }
};

template <int kWidth>
struct alignas(16) Visit {
  Splat splat;
  int position;     // counted from 1
  unsigned blocks;  // that it reaches
  float color[kWidth];
  int gaussian;
};

// Visits positions first, first + kStep, ... of a tile's list, `count` in all.
// wanted(position) is called by all lanes together and returns the blocks that can still use that
// lane's entry; the walk ends early if finished() says so. Returns how many it went through.
template <int kWidth, int kStep, class Shape, class Wanted, class Finished, class Body>
__device__ __forceinline__ int walk(const Scene& scene, const Tile& tile, const Shape& region,
                                    int first_channel, int first, int count, Finished finished,
                                    Wanted wanted, Body body) {
  __shared__ Visit<kWidth> all_visits[Shape::kWarps][kWarp];
  Visit<kWidth>* visits = all_visits[region.warp];

  // An entry takes two dependent loads, so indices run two batches ahead and their data one.
  const auto remains = [&](unsigned done) { return done + region.lane < count; };
  const auto position_at = [&](int done) { return first + kStep * (done + region.lane); };
  const auto index_at = [&](unsigned done) {
    return remains(done) ? tile.list[position_at(done)] : 0;
  };
  const auto entry_at = [&](unsigned done, int gaussian) {
    Entry<kWidth> entry{};
    entry.splat.opacity = NAN;
    if (remains(done) && scene.accepts(gaussian))
      entry = scene.read<kWidth>(gaussian, first_channel);
    return entry;
  };
  int gaussian = index_at(0), next_gaussian = index_at(kWarp);
  Entry<kWidth> entry = entry_at(0, gaussian);

  unsigned done = 0;
  for (; done < count && !finished(); done += kWarp) {
    Visit<kWidth> own{entry.splat.prepared(scene.dialect, tile.left, tile.top),
                      position_at(done) + 1,
                      0,
                      {},
                      gaussian};
    const Reach reach(own.splat, __log2f(own.splat.opacity));
#pragma unroll
    for (int block = 0; block < Shape::kBlocks; ++block) {
      const float left = region.left(block), top = region.top(block);
      own.blocks |= unsigned(reach.touches(left, top, kBlockWidth, kBlockHeight)) << block;
    }
    own.blocks &= wanted(own.position);
#pragma unroll
    for (int c = 0; c < kWidth; ++c) own.color[c] = entry.color[c];
    const unsigned useful = __ballot_sync(kAllLanes, own.blocks);
    if (own.blocks) visits[__popc(useful & ((1u << region.lane) - 1))] = own;
    __syncwarp();

    gaussian = next_gaussian;
    entry = entry_at(done + kWarp, gaussian);
    next_gaussian = index_at(done + 2 * kWarp);
#pragma unroll Shape::kUnroll
    for (int i = 0, visited = __popc(useful); i < visited; ++i) body(Visit<kWidth>(visits[i]));
    __syncwarp();
  }
  return lesser<unsigned>(done, count);
}

// Calls body(block, dx, dy, exponent, falloff) for this lane's pixel in each block of a visit.
template <class Shape, int kWidth, class Body>
__device__ __forceinline__ void for_blocks(const Shape& region, const Visit<kWidth>& visit,
                                           Body body) {
  const float first_dx = visit.splat.x - region.x(0), first_dy = visit.splat.y - region.y(0);
#pragma unroll
  for (int block = 0; block < Shape::kBlocks; ++block) {
    if (Shape::kSkip && !(visit.blocks >> block & 1)) continue;
    const float dx = first_dx - (region.left(block) - region.left(0));
    const float dy = first_dy - (region.top(block) - region.top(0));
    const float exponent = visit.splat.exponent(dx, dy);
    float falloff;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(falloff) : "f"(-exponent));
    body(block, dx, dy, exponent, falloff);
  }
}

// Entries behind every pixel's last are never blended, but a bad one is an error all the same.
template <class Shape>
__device__ __forceinline__ void check_rest(const Scene& scene, const Tile& tile,
                                           const Shape& region, int position) {
  if (region.warp) return;
  unsigned largest = 0;
#pragma unroll 4
  for (unsigned i = unsigned(position) + region.lane; i < tile.length; i += kWarp) {
    largest = max(largest, unsigned(tile.list[i]));
  }
  if (position < tile.length) scene.accepts(largest);
}

}  // namespace kernelyard::splats
