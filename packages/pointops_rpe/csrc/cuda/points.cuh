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

  // Grows the box to hold the box from `from` to `to`.
  __device__ void add(const float* from, const float* to) {
    for (int a = 0; a < 3; ++a) low[a] = lesser(low[a], from[a]), high[a] = greater(high[a], to[a]);
  }

  // The box that holds the boxes of all the warp's lanes.
  __device__ Box over_warp() const {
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

// The squared distance, rounded as geometry.h says.
__device__ __forceinline__ float distance(const float* p, const float* q) {
  const auto squared_gap = [&](int a) { return __fmul_rn(p[a] - q[a], p[a] - q[a]); };
  return __fadd_rn(__fadd_rn(squared_gap(0), squared_gap(1)), squared_gap(2));
}

// The squared distance to a box. Rounding keeps order, so no point inside is found nearer.
__device__ __forceinline__ float distance(const float* p, const Box& box) {
  float nearest[3];
  for (int a = 0; a < 3; ++a) nearest[a] = clamp(p[a], box.low[a], box.high[a]);
  return distance(p, nearest);
}

// Orders points by two ints that are not negative, such as a distance's bits and an index. The
// lower rank is the better point.
using Rank = int64_t;
constexpr Rank kNoRank = 0x7fffffff'7fffffff;

__device__ __forceinline__ Rank rank_of(int major, int minor) { return Rank(major) << 32 | minor; }

// The lowest rank among the warp's lanes.
__device__ __forceinline__ Rank warp_best(Rank rank) {
  const int major = -warp_max(-int(rank >> 32));
  return rank_of(major, -warp_max(rank >> 32 == major ? -int(rank) : -INT32_MAX));
}

struct Extent {
  Box box;
  int64_t first_bad;  // where the first coordinate that is not within kFarthest is, or -1
};

// Finds the points' bounding box and checks their coordinates. Waits for the stream.
Extent find_extent(const Cuda& cuda, const float* xyz, int count);

// Throws for a coordinate that find_extent finds bad, blaming the argument `name`.
void require_finite(const Cuda& cuda, const char* name, const float* xyz, int count);

// Returns the points in scratch memory, each cloud in its own range and in Morton order within it.
// `clouds` is on the device.
const Point* sort_points(const Cuda& cuda, const float* xyz, int count, const Cloud* clouds,
                         int cloud_count);

}  // namespace kernelyard::pointops
