// The gradient of L1 distances. A block owns 128 rows, a warp 32 bytes of their features, and a
// lane 4 of the rows, which it keeps in registers. Shared memory holds two steps of the other
// side's rows, and of the distances' gradient.
#include "copies.cuh"
#include "distance.h"
#include "offsets.cuh"
#include "slopes.cuh"
#include "splits.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kLaneRows = 4, kRows = kLaneRows * kWarp, kMaxWarps = 8, kResidentBlocks = 2;
constexpr int kRun = 4;  // other rows in one turn of the inner loop

template <class T>
struct Stage {
  static constexpr int kFeatures = 32 / sizeof(T), kDepth = sizeof(T) == 4 ? 24 : 8;
  using Grads = Pack<T, kLaneRows>;
  using Features = Pack<T, kFeatures>;

  Grads grads[kDepth][kWarp + 1];  // the spare one avoids bank conflicts
  Features others[kMaxWarps][kDepth];
};

struct Plan {
  Divisor feature_tiles, splits, row_tiles;
  int steps;
};

// (sign(other - own) + 1) / 2
__device__ __forceinline__ float sign_slope(float other, float own) {
  return slope_of<true>(other, own);
}
__device__ __forceinline__ double sign_slope(double other, double own) {
  return other > own ? 1 : other < own ? 0 : 0.5;
}

// A warp copies 32 values at a time, from along the axis on which they lie closer together.
template <class T>
__device__ __forceinline__ void fetch_grads(const DistanceGradient<T>& job, Stage<T>& stage,
                                            const T* corner, int rows, int depth) {
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, warps = blockDim.x / kWarp;
  if (job.own_stride <= job.other_stride) {
    const T* from = corner + lane * job.own_stride + warp * job.other_stride;
#pragma unroll 1
    for (int k = warp; k < Stage<T>::kDepth; k += warps, from += warps * job.other_stride) {
      const int available = k < depth ? rows - lane : 0;
#pragma unroll
      for (int i = 0; i < kRows; i += kWarp) {
        start_copy_or_zero(stage.grads[k][(lane + i) / kLaneRows].at + lane % kLaneRows,
                           from + i * job.own_stride, i < available);
      }
    }
    return;
  }
  constexpr int kAlong = kWarp / kLaneRows;
  const int k = lane % kAlong, row = lane / kAlong;
  const T* from = corner + (warp * kLaneRows + row) * job.own_stride + k * job.other_stride;
#pragma unroll 1
  for (int quad = warp; quad < kWarp; quad += warps, from += warps * kLaneRows * job.own_stride) {
    const int available = quad * kLaneRows + row < rows ? depth - k : 0;
#pragma unroll
    for (int i = 0; i < Stage<T>::kDepth; i += kAlong) {
      start_copy_or_zero(stage.grads[k + i][quad].at + row, from + i * job.other_stride,
                         i < available);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxWarps* kWarp, kResidentBlocks)
    gradient_kernel(DistanceGradient<T> job, Plan plan, T* __restrict__ output) {
  constexpr int kFeatures = Stage<T>::kFeatures, kDepth = Stage<T>::kDepth;
  __shared__ Stage<T> stages[2];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const Pixel32 tile(blockIdx.x, plan.splits, plan.feature_tiles);
  const int split = tile.row, matrix = plan.row_tiles.quotient(tile.image);
  const int first_row = plan.row_tiles.remainder(tile.image) * kRows, rows = job.rows - first_row;
  const int first_feature = (tile.column * (blockDim.x / kWarp) + warp) * kFeatures;
  const int features = job.features - first_feature;

  const auto fetch = [&](int step) {
    constexpr int kAtOnce = kWarp / kFeatures;
    const int first = step * kDepth, depth = job.other_rows - first;
    Stage<T>& stage = stages[step & 1];
    fetch_grads(job, stage, job.grad_at(matrix, first_row, first), rows, depth);
    const int k = lane / kFeatures, feature = lane % kFeatures;
    const int available = feature < features ? depth - k : 0;
    const T* from = job.other_row(matrix, first + k) + first_feature + feature;
#pragma unroll
    for (int i = 0; i < kDepth; i += kAtOnce, from += int64_t(kAtOnce) * job.features) {
      start_copy_or_zero(stage.others[warp][k + i].at + feature, from, i < available);
    }
  };
  const auto [begin, end] = SplitSteps(plan.steps, split, plan.splits);
  fetch(begin);

  // Calls use(row, feature, element) for each of the thread's values that exists.
  const auto each_value = [&](auto* tensor, auto use) {
    tensor += job.own_offset(matrix, first_row + lane * kLaneRows) + first_feature;
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i, tensor += job.features) {
      const int available = lane * kLaneRows + i < rows ? features : 0;
#pragma unroll
      for (int f = 0; f < kFeatures; ++f) {
        if (f < available) use(i, f, tensor[f]);
      }
    }
  };
  T own[kLaneRows][kFeatures] = {}, sums[kLaneRows][kFeatures] = {}, totals[kLaneRows] = {};
  each_value(job.own, [&](int i, int f, T value) { own[i][f] = value; });

  // A thread adds up its own totals, in the order of its sums, so that ties give exactly zero.
  for (int step = begin; step < end; ++step) {
    finish_copies();
    if (step + 1 < end) fetch(step + 1);
    const Stage<T>& stage = stages[step & 1];
    const int depth = features > 0 ? lesser(kDepth, job.other_rows - step * kDepth) : 0;
#pragma unroll 1
    for (int first = 0; first < depth; first += kRun) {
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        const auto grads = stage.grads[first + k][lane];
        const auto other = stage.others[warp][first + k];
#pragma unroll
        for (int i = 0; i < kLaneRows; ++i) {
          totals[i] += grads.at[i];
#pragma unroll
          for (int f = 0; f < kFeatures; ++f) {
            sums[i][f] += grads.at[i] * sign_slope(other.at[f], own[i][f]);
          }
        }
      }
    }
  }
  each_value(output + split * job.results(),
             [&](int i, int f, T& to) { to = totals[i] - 2 * sums[i][f]; });
}

}  // namespace

template <class T>
void run(const Cuda& cuda, const DistanceGradient<T>& job) {
  constexpr int kFeatures = Stage<T>::kFeatures, kDepth = Stage<T>::kDepth;
  constexpr int kStepTerms = kDepth * kLaneRows * kFeatures * 3 / 2;  // a sign costs half again
  if (!job.other_rows) return fill_zero(cuda, job.result, job.results());
  const int needed_warps = ceil_div(job.features, kFeatures);
  const int across = ceil_div(needed_warps, kMaxWarps), warps = ceil_div(needed_warps, across);
  const int down = ceil_div(job.rows, kRows), steps = ceil_div(job.other_rows, kDepth);
  const int64_t tiles = job.batch * down * across;
  // The splits may take as much memory as the distances do.
  const int most_splits = lesser(job.other_rows / job.features, 2 * multiprocessors(cuda));
  const int splits =
      choose_splits(cuda, {tiles, warps, double(steps), kStepTerms, job.results(), most_splits});
  in_splits(cuda, job.result, job.results(), splits, [&](T* partials) {
    launch(cuda, gradient_kernel<T>, {tiles * splits, warps * kWarp}, job,
           Plan{across, splits, down, steps}, partials);
  });
}

template void run(const Cuda&, const DistanceGradient<float>&);
template void run(const Cuda&, const DistanceGradient<double>&);

}  // namespace kernelyard::addernet
