// A block's tile of a long matrix product, whose operands pass through a ring of stages in shared
// memory. Both kernels of the convolution are this loop, and differ in how they gather a stage.
#pragma once

#include "tensor_cores.cuh"

namespace kernelyard::pointops {

constexpr int kProductWarps = 4, kProductThreads = kProductWarps * kWarp;
constexpr int kDeepRing = 4, kShallowRing = 2;

// The stages that fit beside `other_bytes`.
inline int ring_stages(const Cuda& cuda, size_t stage_bytes, size_t other_bytes) {
  const size_t most = attribute(cuda, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  return kDeepRing * stage_bytes + other_bytes <= most ? kDeepRing : kShallowRing;
}

// Calls fill(stage) and use(stage) `steps` times each, filling ahead. `stages` is a power of two.
template <class Fill, class Use>
__device__ __forceinline__ void run_ring(int steps, int stages, Fill&& fill, Use&& use) {
#pragma unroll 1
  for (int step = 1 - stages; step < steps; ++step) {
    if (step >= 0) stages == kDeepRing ? await_copies<kDeepRing - 2>() : await_copies<0>();
    if (const int ahead = step + stages - 1; ahead < steps) fill(ahead & (stages - 1));
    close_copies();
    if (step >= 0) use(step & (stages - 1));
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

  // For each of the lane's rows, calls writer_for(row), and then what that returns with each
  // (column, two sums).
  template <class WriterFor>
  __device__ __forceinline__ void write(WriterFor&& writer_for) const {
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
      const auto writer = writer_for(first_row + i * 8 + lane_row());
#pragma unroll
      for (int j = 0; j < 2 * kAcross; ++j) {
        writer(first_column + j * 8 + lane_column(), sums[i / 2][j / 2].at[j % 2 * 2 + i % 2]);
      }
    }
  }
};

}  // namespace kernelyard::pointops
