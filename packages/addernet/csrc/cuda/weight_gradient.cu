// Weight gradient: a float32 matrix product over the pixels, of grad_output with gathered inputs.
// A block owns a tile of filters by (channel, tap) columns and a split of the pixels, which it
// copies to shared memory 32 at a time, two steps deep. Partial sums are [split][filter][column],
// with the sum of grad_output as a last column. They are added in a fixed order, without atomics.
#include "adder.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kFilterThreads = 8, kColumnThreads = 16, kThreads = kFilterThreads * kColumnThreads;
constexpr int kWarps = kThreads / kWarp;
constexpr int kPitch = kWarp + 4;  // eight rows in a run then cover all banks
constexpr int kResidentBlocks = 3;
constexpr int kMinSplitSteps = 4;
constexpr int kMinTiledWeights = 32;  // in a group; below this a tile is nearly all padding
constexpr int kSumThreads = 256, kMaxSumBlocks = 1024;

// Where a column's tap lies relative to a window's corner.
struct alignas(16) Column {
  int64_t offset;
  int dy, dx;
};

__device__ Column locate(const Layer& layer, int column) {
  const Pixel tap(column, layer.y.kernel, layer.x.kernel);
  const int dy = tap.row * layer.y.dilation, dx = tap.column * layer.x.dilation;
  return {tap.image * layer.input_plane() + int64_t(dy) * layer.x.input + dx, dy, dx};
}

// One output pixel of one group.
template <class T>
struct Window {
  const T* grad;  // of the group's first filter
  const T* corner;
  int top, left;

  __device__ Window(const WeightGradient<T>& job, int group, int64_t number) {
    const Layer& layer = job.layer;
    const Pixel pixel(number, layer.y.output, layer.x.output);
    const int64_t planes = pixel.image * layer.groups + group;
    top = layer.y.forward().source(pixel.row, 0);
    left = layer.x.forward().source(pixel.column, 0);
    grad = job.grad_output + planes * layer.filters * layer.output_plane() +
           int64_t(pixel.row) * layer.x.output + pixel.column;
    corner = job.input + planes * layer.channels * layer.input_plane() +
             int64_t(top) * layer.x.input + left;
  }

  __device__ bool covers(const Layer& layer, const Column& column) const {
    return in_range(top + column.dy, layer.y.input) && in_range(left + column.dx, layer.x.input);
  }
};

// Copies *from, or else zero, in the background. It reads nothing unless `wanted`.
__device__ __forceinline__ void copy_or_zero(float* to, const float* from, bool wanted) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{ .reg .pred skip; setp.eq.u32 skip, %2, 0; cp.async.ca.shared.global [%0], [%1], 4, skip; "
      "}" ::"r"(unsigned(__cvta_generic_to_shared(to))),
      "l"(from), "r"(unsigned(wanted)));
#else
  *to = wanted ? *from : 0.f;
#endif
}

__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

template <int kThreadFilters, int kThreadColumns>
struct Stages {
  static constexpr int kFilters = kThreadFilters * kFilterThreads;
  static constexpr int kColumns = kThreadColumns * kColumnThreads;
  Column columns[kColumns];
  float grads[2][kFilters][kPitch];
  float inputs[2][kColumns][kPitch];
};

template <int kThreadFilters, int kThreadColumns>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    tiled_kernel(WeightGradient<float> job, int splits, float* __restrict__ partials) {
  using Shared = Stages<kThreadFilters, kThreadColumns>;
  extern __shared__ Column memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Layer& layer = job.layer;
  const int fan_in = layer.fan_in();
  const Pixel tile(blockIdx.x, ceil_div(layer.filters, Shared::kFilters),
                   ceil_div(fan_in, Shared::kColumns));
  const int split = tile.image % splits, group = tile.image / splits;
  const int first_filter = tile.row * Shared::kFilters,
            first_column = tile.column * Shared::kColumns;
  const int filters = layer.filters - first_filter;
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;

  for (int i = threadIdx.x; i < Shared::kColumns; i += kThreads) {
    shared.columns[i] = locate(layer, lesser(first_column + i, fan_in - 1));
  }
  __syncthreads();

  const int64_t pixels = layer.output_pixels(), plane = layer.output_plane();
  const auto fetch = [&](int64_t step) {
    const int64_t pixel = step * kWarp + lane;
    const bool real = pixel < pixels;
    const Window<float> window(job, group, lesser(pixel, pixels - 1));
    const float* grad = window.grad + (first_filter + warp) * plane;
#pragma unroll
    for (int i = 0; i < Shared::kFilters; i += kWarps, grad += kWarps * plane) {
      copy_or_zero(&shared.grads[step % 2][warp + i][lane], grad, real && warp + i < filters);
    }
#pragma unroll
    for (int i = 0; i < Shared::kColumns; i += kWarps) {
      const Column column = shared.columns[warp + i];
      copy_or_zero(&shared.inputs[step % 2][warp + i][lane], window.corner + column.offset,
                   real & window.covers(layer, column));
    }
  };

  // A warp is 4 filters by 8 columns of threads, which makes each shared load one broadcast.
  const int own_filter = warp / 2 * 4 + lane / 8, own_column = warp % 2 * 8 + lane % 8;
  const bool sums_grads = tile.column == 0 && threadIdx.x < Shared::kFilters;
  float sums[kThreadFilters][kThreadColumns] = {}, grad_sum = 0;
  const int64_t steps = ceil_div(pixels, kWarp);
  const int64_t begin = steps * split / splits, end = steps * (split + 1) / splits;
  if (begin < end) fetch(begin);
  for (int64_t step = begin; step < end; ++step) {
    finish_copies();
    if (step + 1 < end) fetch(step + 1);
    const auto& grads = shared.grads[step % 2];
    const auto& inputs = shared.inputs[step % 2];
#pragma unroll 2
    for (int p = 0; p < kWarp; p += 4) {
      Pack<float, 4> grad[kThreadFilters];
#pragma unroll
      for (int m = 0; m < kThreadFilters; ++m) {
        grad[m] = load_pack<4>(&grads[own_filter + m * kFilterThreads][p]);
      }
#pragma unroll
      for (int c = 0; c < kThreadColumns; ++c) {
        const auto input = load_pack<4>(&inputs[own_column + c * kColumnThreads][p]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
#pragma unroll
          for (int m = 0; m < kThreadFilters; ++m) sums[m][c] += grad[m].at[i] * input.at[i];
        }
      }
    }
    if (sums_grads) {
      float step_sum = 0;
#pragma unroll
      for (int p = 0; p < kWarp; p += 4) {
        const auto grad = load_pack<4>(&grads[threadIdx.x][p]);
        step_sum += (grad.at[0] + grad.at[1]) + (grad.at[2] + grad.at[3]);
      }
      grad_sum += step_sum;
    }
  }

  const int64_t pitch = fan_in + 1;
  partials += ((int64_t(split) * layer.groups + group) * layer.filters + first_filter) * pitch;
  if (sums_grads && int(threadIdx.x) < filters) partials[threadIdx.x * pitch + fan_in] = grad_sum;
#pragma unroll
  for (int m = 0; m < kThreadFilters; ++m) {
#pragma unroll
    for (int c = 0; c < kThreadColumns; ++c) {
      const int filter = own_filter + m * kFilterThreads;
      const int column = first_column + own_column + c * kColumnThreads;
      if (filter < filters && column < fan_in) partials[filter * pitch + column] = sums[m][c];
    }
  }
}

// A block for each partial sum: float64, and groups too narrow to have anything to share.
template <class T>
__global__ void direct_kernel(WeightGradient<T> job, int splits, T* partials) {
  const Layer& layer = job.layer;
  const Pixel owner(blockIdx.x, layer.groups * layer.filters, layer.fan_in() + 1);
  const int group = owner.row / layer.filters, filter = owner.row % layer.filters;
  const bool sums_grads = owner.column == layer.fan_in();
  const Column column = locate(layer, owner.column);
  const int64_t pixels = layer.output_pixels(), end = pixels * (owner.image + 1) / splits;
  T sum = 0;
  for (int64_t pixel = pixels * owner.image / splits + threadIdx.x; pixel < end;
       pixel += kSumThreads) {
    const Window<T> window(job, group, pixel);
    const T input = sums_grads                     ? 1
                    : window.covers(layer, column) ? window.corner[column.offset]
                                                   : 0;
    sum += window.grad[filter * layer.output_plane()] * input;
  }
  sum = block_sum<kSumThreads>(sum);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

// Adds the splits, with `team` threads to a weight, and leaves each block's sum of squares.
template <class T>
__global__ void finish_kernel(WeightGradient<T> job, const T* __restrict__ partials, int splits,
                              int team, double* squares) {
  __shared__ T shares[kSumThreads];
  const int fan_in = job.layer.fan_in(), per_block = kSumThreads / team;
  const int member = threadIdx.x / per_block;
  const int64_t weights = job.layer.weights();
  const int64_t split_size = weights + job.layer.groups * job.layer.filters;
  double square_sum = 0;
  for (int64_t first = blockIdx.x * per_block; first < weights; first += gridDim.x * per_block) {
    const int64_t at = first + threadIdx.x % per_block;
    T sum = 0;
    if (at < weights) {
      const int64_t filter = at / fan_in;
      const T weight = job.weight[at];
#pragma unroll 4
      for (int split = member; split < splits; split += team) {
        const T* row = partials + split * split_size + filter;
        sum += row[at] - weight * row[(filter + 1) * fan_in];
      }
    }
    if (team > 1) {
      shares[threadIdx.x] = sum;
      __syncthreads();
      for (int i = 1; member == 0 && i < team; ++i) sum += shares[threadIdx.x + i * per_block];
      __syncthreads();
    }
    if (member == 0 && at < weights) {
      job.result[at] = sum;
      square_sum += double(sum) * sum;
    }
  }
  square_sum = block_sum<kSumThreads>(square_sum);
  if (threadIdx.x == 0) squares[blockIdx.x] = square_sum;
}

template <class T>
__global__ void rescale_kernel(WeightGradient<T> job, const double* squares, int count) {
  double sum = 0;
  for (int i = threadIdx.x; i < count; i += kSumThreads) sum += squares[i];
  const double scale = job.scale(block_sum<kSumThreads>(sum));
  for (int64_t at = thread_index(); at < job.layer.weights(); at += gridDim.x * kSumThreads) {
    job.result[at] *= scale;
  }
}

// Runs `kernel` on `tiles` blocks a split, then adds the splits and rescales.
template <class T>
void launch_splits(const Cuda& cuda, const WeightGradient<T>& job,
                   void (*kernel)(WeightGradient<T>, int, T*), Grid tiles, int splits) {
  const Layer& layer = job.layer;
  const int64_t split_size = layer.weights() + layer.groups * layer.filters;
  const auto [partials, squares] = cuda.scratch<T, double>(splits * split_size, kMaxSumBlocks);
  launch(cuda, kernel, {tiles.blocks * splits, tiles.threads, tiles.shared_bytes}, job, splits,
         partials);
  const int team = splits >= 128 ? 32 : splits >= 32 ? 8 : 1;
  const int blocks = lesser<int64_t>(kMaxSumBlocks, ceil_div(layer.weights() * team, kSumThreads));
  launch(cuda, finish_kernel<T>, {blocks, kSumThreads}, job, partials, splits, team, squares);
  if (!job.rescale) return;
  launch(cuda, rescale_kernel<T>, {ceil_div(blocks, team), kSumThreads}, job, squares, blocks);
}

template <int kThreadFilters, int kThreadColumns>
void run_tiled(const Cuda& cuda, const WeightGradient<float>& job) {
  using Shared = Stages<kThreadFilters, kThreadColumns>;
  const Layer& layer = job.layer;
  const int64_t tiles = int64_t(layer.groups) * ceil_div(layer.filters, Shared::kFilters) *
                        ceil_div(layer.fan_in(), Shared::kColumns);
  // As many splits as fill one wave: a second, part-filled wave would cost as much as the first.
  const int64_t most = ceil_div(layer.output_pixels(), kMinSplitSteps * kWarp);
  const int splits =
      greater<int64_t>(1, lesser(most, kResidentBlocks * multiprocessors(cuda) / tiles));
  launch_splits(cuda, job, tiled_kernel<kThreadFilters, kThreadColumns>,
                {tiles, kThreads, sizeof(Shared)}, splits);
}

template <int kThreadFilters>
void choose_columns(const Cuda& cuda, const WeightGradient<float>& job) {
  const int fan_in = job.layer.fan_in();
  if (fan_in <= 64) return run_tiled<kThreadFilters, 2>(cuda, job);
  // 144 columns are exactly 16 channels of a 3x3 kernel.
  if (round_up(fan_in, 144) <= round_up(fan_in, 128))
    return run_tiled<kThreadFilters, 9>(cuda, job);
  run_tiled<kThreadFilters, 8>(cuda, job);
}

}  // namespace

template <class T>
void run(const Cuda& cuda, const WeightGradient<T>& job) {
  const Layer& layer = job.layer;
  if constexpr (std::is_same_v<T, float>) {
    if (layer.weights() / layer.groups >= kMinTiledWeights) {
      if (layer.filters <= 16) return choose_columns<2>(cuda, job);
      if (layer.filters <= 32) return choose_columns<4>(cuda, job);
      return choose_columns<8>(cuda, job);
    }
  }
  constexpr int64_t kSplitPixels = 64 * kSumThreads, kMaxSplits = 64;
  const int splits = clamp<int64_t>(layer.output_pixels() / kSplitPixels, 1, kMaxSplits);
  const int64_t sums = layer.weights() + layer.groups * layer.filters;
  launch_splits(cuda, job, direct_kernel<T>, {sums, kSumThreads}, splits);
}

template void run(const Cuda&, const WeightGradient<float>&);
template void run(const Cuda&, const WeightGradient<double>&);

}  // namespace kernelyard::addernet
