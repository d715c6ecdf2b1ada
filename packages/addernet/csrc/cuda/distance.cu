// L1 distances, as a tiled matrix product. A block owns 128 rows of the other side, of which a lane
// has 4, 32 apart so that stores coalesce. Each of its warps owns a few rows of its own side.
// Shared memory holds two steps of a few features.
#include "copies.cuh"
#include "distance.h"
#include "offsets.cuh"
#include "splits.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kWarp, kResidentBlocks = 4;
constexpr int kLaneColumns = 4, kColumns = kLaneColumns * kWarp;
constexpr int kRuns = 4;  // of a step; a run is 16 bytes of a row

template <class T>
struct Tile {
  static constexpr int kRun = 16 / sizeof(T), kDepth = kRuns * kRun;
  static constexpr int kWarpRows = 64 / sizeof(T), kRows = kWarps * kWarpRows;
  using Run = Pack<T, kRun>;
  using Line = Run[kRuns + 1];  // the spare run avoids bank conflicts
};

struct Plan {
  Divisor splits, row_tiles, column_tiles;
  int steps;
};

// Copies a step of kLines rows, kMove values at a time. Past the matrix's ends they are zeros.
template <int kLines, int kMove, class T>
__device__ __forceinline__ void fetch_lines(typename Tile<T>::Line* lines, const T* first_row,
                                            int rows, int features, int step) {
  constexpr int kLineThreads = Tile<T>::kDepth / kMove, kAtOnce = kThreads / kLineThreads;
  const int line = threadIdx.x / kLineThreads, column = threadIdx.x % kLineThreads * kMove;
  const int feature = step * Tile<T>::kDepth + column;
  const int available = feature < features ? rows - line : 0;
  const T* from = first_row + int64_t(line) * features + feature;
#pragma unroll
  for (int i = 0; i < kLines; i += kAtOnce, from += int64_t(kAtOnce) * features) {
    auto* to = reinterpret_cast<Pack<T, kMove>*>(lines[line + i]) + column / kMove;
    start_copy_or_zero(to, from, i < available);
  }
}

template <class T, int kMove>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    distance_kernel(Distances<T> job, Plan plan, T* __restrict__ output) {
  using Own = Tile<T>;
  __shared__ typename Own::Line own[2][Own::kRows], others[2][kColumns];
  const Pixel32 tile(plan.splits.quotient(blockIdx.x), plan.column_tiles, plan.row_tiles);
  const int split = plan.splits.remainder(blockIdx.x), matrix = tile.image;
  const int first_row = tile.column * Own::kRows, first_column = tile.row * kColumns;
  const int rows = job.rows - first_row, columns = job.other_rows - first_column;
  const int lane = threadIdx.x % kWarp, top = threadIdx.x / kWarp * Own::kWarpRows;
  const T* const own_rows = job.own_row(matrix, first_row);
  const T* const other_rows = job.other_row(matrix, first_column);
  const auto fetch = [&](int step) {
    fetch_lines<Own::kRows, kMove>(own[step & 1], own_rows, rows, job.features, step);
    fetch_lines<kColumns, kMove>(others[step & 1], other_rows, columns, job.features, step);
  };

  T sums[Own::kWarpRows][kLaneColumns] = {};
  const auto [begin, end] = SplitSteps(plan.steps, split, plan.splits);
  fetch(begin);
  for (int step = begin; step < end; ++step) {
    finish_copies();
    if (step + 1 < end) fetch(step + 1);
    const int depth = top < rows ? lesser(+Own::kDepth, job.features - step * Own::kDepth) : 0;
#pragma unroll 1
    for (int run = 0; run * Own::kRun < depth; ++run) {
      typename Own::Run theirs[kLaneColumns];
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j) theirs[j] = others[step & 1][lane + j * kWarp][run];
#pragma unroll
      for (int i = 0; i < Own::kWarpRows; ++i) {
        const auto ours = own[step & 1][top + i][run];
#pragma unroll
        for (int k = 0; k < Own::kRun; ++k) {
#pragma unroll
          for (int j = 0; j < kLaneColumns; ++j) sums[i][j] += fabs(ours.at[k] - theirs[j].at[k]);
        }
      }
    }
  }

  output += split * job.count() + (int64_t(matrix) * job.rows + first_row + top) * job.other_rows +
            first_column + lane;
#pragma unroll
  for (int i = 0; i < Own::kWarpRows; ++i, output += job.other_rows) {
    if (top + i >= rows) break;
#pragma unroll
    for (int j = 0; j < kLaneColumns; ++j) {
      if (lane + j * kWarp < columns) output[j * kWarp] = sums[i][j];
    }
  }
}

}  // namespace

template <class T>
void run(const Cuda& cuda, const Distances<T>& job) {
  using Own = Tile<T>;
  constexpr int kLeastSteps = 16;  // of a split
  if (!job.features) return fill_zero(cuda, job.result, job.count());
  const int down = ceil_div(job.rows, Own::kRows), across = ceil_div(job.other_rows, kColumns);
  const int steps = ceil_div(job.features, Own::kDepth);
  const int64_t tiles = job.batch * down * across;
  // Only a few long rows are split, so the scratch is at most two tiles for each multiprocessor.
  const int splits =
      greater<int64_t>(1, lesser<int64_t>(2 * multiprocessors(cuda) / tiles, steps / kLeastSteps));
  const auto kernel =
      job.features % Own::kRun ? distance_kernel<T, 1> : distance_kernel<T, Own::kRun>;
  in_splits(cuda, job.result, job.count(), splits, [&](T* partials) {
    launch(cuda, kernel, {tiles * splits, kThreads}, job, Plan{splits, down, across, steps},
           partials);
  });
}

template void run(const Cuda&, const Distances<float>&);
template void run(const Cuda&, const Distances<double>&);

}  // namespace kernelyard::addernet
