// A block's tile of a long matrix product, whose operands pass through a ring of stages in shared
// memory. Both kernels of the convolution are this loop, and differ in how they gather a stage.
#pragma once

#include "tensor_cores.cuh"

namespace kernelyard::pointops {

constexpr int kProductWarps = 4, kProductThreads = kProductWarps * kWarp;
constexpr int kLeastStages = 2, kMostStages = 4;

// The stages that fit beside `other_bytes`. Two blocks on a multiprocessor hide more waiting than a
// longer ring does. The result is below kLeastStages if no ring fits.
inline int ring_stages(const Cuda& cuda, size_t stage_bytes, size_t other_bytes) {
  constexpr int kReservedBytes = 1024;  // by the driver, for each block
  const auto stages_in = [&](int64_t bytes) {
    return int(lesser<int64_t>((bytes - int64_t(other_bytes)) / int64_t(stage_bytes), kMostStages));
  };
  const int whole = attribute(cuda, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  const int shared = stages_in(whole / 2 - kReservedBytes);
  if (shared >= kLeastStages) return shared;
  return stages_in(attribute(cuda, cudaDevAttrMaxSharedMemoryPerBlockOptin));
}

// Calls fill(stage) and use(stage) `steps` times each, filling ahead. Only the first `steps` stages
// of the ring are touched.
template <class Fill, class Use>
__device__ __forceinline__ void run_ring(int steps, int stages, Fill&& fill, Use&& use) {
  int stage = 0;  // the next to fill, and after that the next to use
#pragma unroll 1
  for (int step = 1 - stages; step < steps; ++step) {
    if (step >= 0)
      stages == 4 ? await_copies<2>() : stages == 3 ? await_copies<1>() : await_copies<0>();
    if (step + stages - 1 < steps) fill(stage);
    close_copies();
    stage = stage + 1 == stages ? 0 : stage + 1;
    if (step >= 0) use(stage);
  }
}

// The sums of a tile of kRows x kColumns, of which each warp holds a rectangle.
template <int kRows, int kColumns>
struct TileSums {
  static constexpr int kWarpsAcross = kColumns >= 64 ? 2 : 1;
  static constexpr int kDown = kRows / kSide / (kProductWarps / kWarpsAcross);
  static constexpr int kAcross = kColumns / kSide / kWarpsAcross;

  Sums sums[kDown][kAcross] = {};
  int first_row = threadIdx.x / kWarp / kWarpsAcross * kDown * kSide;
  int first_column = threadIdx.x / kWarp % kWarpsAcross * kAcross * kSide;

  // Adds 16 of the depth. left(row) and right(column) load the operands that start there.
  template <class Left, class Right>
  __device__ __forceinline__ void add(Left&& left, Right&& right) {
    decltype(right(0)) rights[kAcross];
#pragma unroll
    for (int j = 0; j < kAcross; ++j) rights[j] = right(first_column + j * kSide);
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      const auto operand = left(first_row + i * kSide);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) add_products(sums[i][j], operand, rights[j]);
    }
  }

  // The lane's two sums in the warp's square of 8 x 8 at (i, j), and their row in the tile.
  __device__ __forceinline__ float2 in_square(int i, int j) const {
    return sums[i / 2][j / 2].at[j % 2 * 2 + i % 2];
  }
  __device__ __forceinline__ int row(int i) const { return first_row + i * 8 + lane_row(); }
};

}  // namespace kernelyard::pointops
