// What sampling, searching and windows start from: a batch's extent, and its points in an order
// that keeps neighbours together.
#pragma once

#include "geometry.h"
#include "sort.cuh"

namespace kernelyard::pointops {

struct alignas(16) Point {
  float at[3];
  int index;
};

struct Box {
  float low[3] = {INFINITY, INFINITY, INFINITY}, high[3] = {-INFINITY, -INFINITY, -INFINITY};

  __device__ void add(const float* from, const float* to) {
    for (int a = 0; a < 3; ++a) low[a] = lesser(low[a], from[a]), high[a] = greater(high[a], to[a]);
  }

  __device__ Box of_warp() const {
    Box all = *this;
    for (int step = kWarp / 2; step > 0; step /= 2) {
      for (int a = 0; a < 3; ++a) {
        all.low[a] = lesser(all.low[a], __shfl_xor_sync(kAllLanes, all.low[a], step));
        all.high[a] = greater(all.high[a], __shfl_xor_sync(kAllLanes, all.high[a], step));
      }
    }
    return all;
  }
};

__device__ __forceinline__ float distance(const float* p, const float* q) {
  const auto gap = [&](int a) { return __fmul_rn(p[a] - q[a], p[a] - q[a]); };
  return __fadd_rn(__fadd_rn(gap(0), gap(1)), gap(2));
}

// Rounding keeps order, so no point inside is found to be nearer than this.
__device__ __forceinline__ float distance(const float* p, const Box& box) {
  float nearest[3];
  for (int a = 0; a < 3; ++a) nearest[a] = clamp(p[a], box.low[a], box.high[a]);
  return distance(p, nearest);
}

// Two numbers that are not negative, which order what they stand for. Lower is better.
using Rank = int64_t;
constexpr Rank kNoRank = 0x7fffffff'7fffffff;

__device__ __forceinline__ Rank rank_of(int major, int minor) { return Rank(major) << 32 | minor; }

__device__ __forceinline__ Rank warp_best(Rank rank) {
  const int major = -warp_max(-int(rank >> 32));
  return rank_of(major, -warp_max(rank >> 32 == major ? -int(rank) : -INT32_MAX));
}

struct Survey {
  Box box;
  int64_t first_bad;  // a coordinate that is not within kFarthest; or negative
};

// Waits for the stream.
Survey survey(const Cuda& cuda, const float* xyz, int count);

// The same, but throws for a bad coordinate.
Box checked_extent(const Cuda& cuda, const char* name, const float* xyz, int count);

// Each cloud keeps its range, and is in Morton order within it. `clouds` is on the device.
const Point* sort_points(const Cuda& cuda, const float* xyz, int count, const Box& extent,
                         const Cloud* clouds, int cloud_count);

}  // namespace kernelyard::pointops
