// A warp's rows of colour coefficients. A row is too long for its own thread to move well, so the
// warp moves each together, through shared memory, and skips those that are not needed.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "harmonics.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::splats {

class WarpRows {
 public:
  static constexpr int kThreads = 128;

  // `used` floats of each row are kept. An odd stride spreads the lanes over the banks.
  static Grid grid(int64_t blocks, int used) {
    return {blocks, kThreads, kThreads * (used | 1) * sizeof(float)};
  }

  __device__ explicit WarpRows(int used) : used_(used), stride_(used | 1) {
    extern __shared__ float shared[];
    rows_ = shared + (threadIdx.x - lane_) * stride_;
  }

  __device__ float* of(int lane) const { return rows_ + lane * stride_; }
  __device__ float* own() const { return of(lane_); }

  // Starts to fetch rows `first + lane` of the lanes in `wanted`.
  __device__ void fetch(const Coefficients& source, int first, unsigned wanted) const {
    __syncwarp();
    if (used_ == 3) {
      const float* row = source.head[unsigned(first) + lane_];
      for (int j = 0; j < 3; ++j) copy_if(wanted >> lane_ & 1, own() + j, row + j);
    } else if (wanted) {
#pragma unroll 1
      for (int j = lane_; j < used_; j += kWarp) {
        const Columns column = source.column(j);
        const float* from = column[first];
        float* to = rows_ + j;
#pragma unroll
        for (int row = 0; row < kWarp; ++row, from += column.stride, to += stride_) {
          copy_if(wanted & 1u << row, to, from);
        }
      }
    }
    __pipeline_commit();
  }

  __device__ void wait() const {
    __pipeline_wait_prior(0);
    __syncwarp();
  }

  // Writes `count` whole rows: those in `kept` from here, and zeros for all else.
  __device__ void store(const Coefficients& target, int first, int count, unsigned kept) const {
    __syncwarp();
    if (target.size() == 3) {
      if (lane_ >= count || !target.head.data) return;
      return (kept >> lane_ & 1 ? Float3::at(own()) : Float3{})
          .put(target.head[unsigned(first) + lane_]);
    }
    for (int j = lane_; j < target.size(); j += kWarp) {
      const Columns column = target.column(j);
      if (!column.data) continue;
      const unsigned present = j < used_ ? kept : 0;
      float* const to = column[first];
      const auto put = [&](int row) {
        to[row * column.stride] = present >> row & 1 ? rows_[row * stride_ + j] : 0.f;
      };
      if (count == kWarp) {
#pragma unroll
        for (int row = 0; row < kWarp; ++row) put(row);
      } else {
#pragma unroll 1
        for (int row = 0; row < count; ++row) put(row);
      }
    }
  }

  // Adds the rows in `kept` to what `store` wrote.
  __device__ void add(const Coefficients& target, int first, unsigned kept) const {
    __syncwarp();
    for (int j = lane_; j < used_; j += kWarp) {
      const Columns column = target.column(j);
      for (unsigned left = column.data ? kept : 0; left; left &= left - 1) {
        const int row = __ffs(left) - 1;
        *column[first + row] += rows_[row * stride_ + j];
      }
    }
  }

 private:
  // Without a branch, which would cost several times the copy.
  __device__ static void copy_if(unsigned wanted, float* to, const float* from) {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4; }" ::"r"(
            unsigned(__cvta_generic_to_shared(to))),
        "l"(__cvta_generic_to_global(from)), "r"(wanted)
        : "memory");
#else
    if (wanted) *to = *from;
#endif
  }

  const int lane_ = threadIdx.x % kWarp, used_, stride_;
  float* rows_;
};

}  // namespace kernelyard::splats
