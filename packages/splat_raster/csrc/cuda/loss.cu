// The loss. A block owns 32x32 results of one channel, and blurs them across and then down through
// shared memory. A thread makes four neighbouring results, which share most of their loads. The
// blocks' sums are added in a fixed order.
#include "kernelyard/cuda.cuh"
#include "loss.h"

namespace kernelyard::splats {
namespace {

constexpr int kSide = kWarp, kReach = kSide + kWindowSpan, kRun = 4;
constexpr int kThreads = kSide * kSide / kRun;

struct Tile {
  int64_t plane;  // image * channels + channel
  int64_t origin;
  int top, left;

  __device__ Tile(const ImageLoss& job, int rows, int columns) {
    const int across = ceil_div(columns, kSide), down = ceil_div(rows, kSide);
    const unsigned channel = blockIdx.x % job.channels, tile = blockIdx.x / job.channels;
    const int64_t image = tile / across / down;
    plane = image * job.channels + channel;
    origin = image * job.height * job.width * job.channels + channel;
    top = tile / across % down * kSide, left = tile % across * kSide;
  }

  static Grid grid(const ImageLoss& job, int rows, int columns) {
    return {job.images * job.channels * ceil_div(rows, kSide) * ceil_div(columns, kSide), kThreads};
  }

  __device__ int64_t pixel(const ImageLoss& job, int y, int x) const {
    return origin + (int64_t(y) * job.width + x) * job.channels;
  }
  __device__ int64_t slope(const ImageLoss& job, int which, int y, int x) const {
    return ((plane * kSlopes + which) * job.rows() + y) * job.columns() + x;
  }
};

// kRun neighbouring windows along a line; read(step, maps) gives its values.
template <int kMaps, class Read>
__device__ __forceinline__ void blur_run(float (&sums)[kRun][kMaps], Read read) {
#pragma unroll
  for (int step = 0; step < kRun + kWindowSpan; ++step) {
    float maps[kMaps];
    read(step, maps);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (step < i || step - i >= kWindow) continue;
#pragma unroll
      for (int m = 0; m < kMaps; ++m) sums[i][m] += window_weight(step - i) * maps[m];
    }
  }
}

// fetch(row, column, inputs) fills the tile and its halo, expand(inputs, maps) says what is
// blurred, and use(row, column, maps) takes each result.
template <int kInputs, int kMaps, class Fetch, class Expand, class Use>
__device__ __forceinline__ void blur_tile(Fetch fetch, Expand expand, Use use) {
  // Odd pitches, for threads that run down a column.
  __shared__ float inputs[kInputs][kReach][kReach + 1], across[kMaps][kReach][kSide + 1];
  float values[kInputs];
  for (int at = threadIdx.x; at < kReach * kReach; at += kThreads) {
    fetch(at / kReach, at % kReach, values);
#pragma unroll
    for (int i = 0; i < kInputs; ++i) inputs[i][at / kReach][at % kReach] = values[i];
  }
  __syncthreads();
  for (int at = threadIdx.x; at < kReach * kSide / kRun; at += kThreads) {
    const int row = at % kReach, first = at / kReach * kRun;
    float sums[kRun][kMaps] = {};
    blur_run(sums, [&](int step, float* maps) {
#pragma unroll
      for (int i = 0; i < kInputs; ++i) values[i] = inputs[i][row][first + step];
      expand(values, maps);
    });
#pragma unroll
    for (int i = 0; i < kRun * kMaps; ++i) {
      across[i % kMaps][row][first + i / kMaps] = sums[i / kMaps][i % kMaps];
    }
  }
  __syncthreads();
  const int column = threadIdx.x % kSide, first = threadIdx.x / kSide * kRun;
  float sums[kRun][kMaps] = {};
  blur_run(sums, [&](int step, float* maps) {
#pragma unroll
    for (int m = 0; m < kMaps; ++m) maps[m] = across[m][first + step][column];
  });
#pragma unroll
  for (int i = 0; i < kRun; ++i) use(first + i, column, sums[i]);
}

__global__ void __launch_bounds__(kThreads)
    compare_kernel(ImageLoss job, float* __restrict__ slopes, float* __restrict__ shares) {
  const Tile tile(job, job.rows(), job.columns());
  float sum = 0;
  blur_tile<2, kMoments>(
      [&](int row, int column, float* pair) {
        const int y = lesser(tile.top + row, job.height - 1);
        const int64_t at = tile.pixel(job, y, lesser(tile.left + column, job.width - 1));
        pair[0] = job.image[at], pair[1] = job.target[at];
      },
      [](const float* pair, float* moments) { moments_of(pair[0], pair[1], moments); },
      [&](int row, int column, const float* moments) {
        const int y = tile.top + row, x = tile.left + column;
        if (y >= job.rows() || x >= job.columns()) return;
        float own[kSlopes];
        // Never fused, or the loss would round otherwise where the slopes are not needed.
        sum = __fadd_rn(sum, similarity(moments, own));
        if (!job.gradient) return;
#pragma unroll
        for (int i = 0; i < kSlopes; ++i) slopes[tile.slope(job, i, y, x)] = own[i];
      });
  sum = block_sum<kThreads>(sum);
  if (threadIdx.x == 0) shares[blockIdx.x] = -job.per_window() * sum;
}

__global__ void __launch_bounds__(kThreads)
    gradient_kernel(ImageLoss job, const float* __restrict__ slopes, float* __restrict__ shares) {
  const Tile tile(job, job.height, job.width);
  const float per_window = job.per_window(), per_value = job.per_value();
  float sum = 0;
  blur_tile<kSlopes, kSlopes>(
      [&](int row, int column, float* own) {
        const int y = tile.top + row - kWindowSpan, x = tile.left + column - kWindowSpan;
        const bool real = job.gradient && in_range(y, job.rows()) && in_range(x, job.columns());
#pragma unroll
        for (int i = 0; i < kSlopes; ++i) own[i] = real ? slopes[tile.slope(job, i, y, x)] : 0;
      },
      [](const float* own, float* maps) { maps[0] = own[0], maps[1] = own[1], maps[2] = own[2]; },
      [&](int row, int column, const float* blurred) {
        if (tile.top + row >= job.height || tile.left + column >= job.width) return;
        const int64_t at = tile.pixel(job, tile.top + row, tile.left + column);
        const float x = job.image[at], y = job.target[at];
        sum += fabsf(x - y);
        if (job.gradient) job.gradient[at] = loss_gradient(x, y, blurred, per_window, per_value);
      });
  sum = block_sum<kThreads>(sum);
  if (threadIdx.x == 0) shares[blockIdx.x] = per_value * sum;
}

__global__ void total_kernel(ImageLoss job, const float* shares, int64_t count) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < count; i += kThreads) sum += shares[i];
  sum = block_sum<kThreads>(sum);
  if (threadIdx.x == 0) *job.loss = job.ssim_weight + sum;
}

}  // namespace

void run(const Cuda& cuda, const ImageLoss& job) {
  const Grid windows = Tile::grid(job, job.rows(), job.columns());
  const Grid pixels = Tile::grid(job, job.height, job.width);
  const auto [slopes, shares] = cuda.scratch<float, float>(
      job.gradient ? kSlopes * job.windows() : 0, windows.blocks + pixels.blocks);
  launch(cuda, compare_kernel, windows, job, slopes, shares);
  launch(cuda, gradient_kernel, pixels, job, slopes, shares + windows.blocks);
  launch(cuda, total_kernel, {1, kThreads}, job, shares, windows.blocks + pixels.blocks);
}

}  // namespace kernelyard::splats
