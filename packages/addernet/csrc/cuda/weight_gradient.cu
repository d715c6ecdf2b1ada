// The choice of a kernel for the weight gradient, and the sum and rescaling of its splits.
#include "weight_gradient.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kMinSplitPixels = 128;
constexpr int kThreads = 256, kMaxBlocks = 1024;
constexpr int kRun = 4;  // neighbouring weights of a thread

// Adds the splits and subtracts weight * sum(grad_output). A `team` of threads shares the splits of
// each run of weights. Each block leaves its results' sum of squares for rescale_kernel.
template <class T>
__global__ void finish_kernel(WeightGradient<T> job, Partials<T> partials, int team,
                              double* squares) {
  using Run = Pack<T, kRun>;
  __shared__ Run shares[kThreads];
  const Layer& layer = job.layer;
  const int fan_in = layer.fan_in(), row_runs = ceil_div(fan_in, kRun);
  const int filters = layer.groups * layer.filters;
  const int per_block = kThreads / team, member = threadIdx.x / per_block;
  const int64_t runs = int64_t(filters) * row_runs, split_size = int64_t(filters) * partials.pitch;
  double square_sum = 0;
  for (int64_t first = blockIdx.x * per_block; first < runs; first += gridDim.x * per_block) {
    const int64_t run = first + threadIdx.x % per_block, filter = run / row_runs;
    const int column = (run - filter * row_runs) * kRun, count = run < runs ? fan_in - column : 0;
    const int64_t at = filter * fan_in + column;
    Run sums = {}, weights = {};
#pragma unroll
    for (int i = 0; i < kRun; ++i) weights.at[i] = i < count ? job.weight[at + i] : 0;
#pragma unroll 4
    for (int split = member; count && split < partials.splits; split += team) {
      const T* row = partials.sums + split * split_size + filter * partials.pitch;
      const Run part = load_pack<kRun>(row + column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sums.at[i] += part.at[i] - weights.at[i] * row[fan_in];
    }
    for (int half = team / 2; half > 0; half /= 2) {
      if (member >= half && member < 2 * half) shares[threadIdx.x] = sums;
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (member < half) sums.at[i] += shares[threadIdx.x + half * per_block].at[i];
      }
    }
    if (team > 1) __syncthreads();
    if (member || !count) continue;
    const bool aligned = std::is_same_v<T, float> && fan_in % kRun == 0;
    if (aligned) *reinterpret_cast<Run*>(job.result + at) = sums;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < count && !aligned) job.result[at + i] = sums.at[i];
      if (i < count) square_sum += double(sums.at[i]) * sums.at[i];
    }
  }
  square_sum = block_sum<kThreads>(square_sum);
  if (threadIdx.x == 0) squares[blockIdx.x] = square_sum;
}

template <class T>
__global__ void rescale_kernel(WeightGradient<T> job, const double* squares, int count) {
  double sum = 0;
  for (int i = threadIdx.x; i < count; i += kThreads) sum += squares[i];
  const double scale = job.scale(block_sum<kThreads>(sum));
  const int64_t weights = job.layer.weights(), step = gridDim.x * kThreads;
  for (int64_t at = thread_index(); at < weights; at += kRun * step) {
    T values[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      values[i] = at + i * step < weights ? job.result[at + i * step] : 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (at + i * step < weights) job.result[at + i * step] = values[i] * scale;
    }
  }
}

}  // namespace

template <class T>
void in_splits(const Cuda& cuda, const WeightGradient<T>& job, int64_t tiles, int resident,
               const Fill<T>& fill) {
  const Layer& layer = job.layer;
  // As many splits as fill one wave: a second, part-filled wave would cost as much as the first.
  const int64_t most = ceil_div(layer.output_pixels(), kMinSplitPixels);
  const int splits = greater<int64_t>(1, lesser(most, resident * multiprocessors(cuda) / tiles));
  const int pitch = round_up(layer.fan_in() + 1, Partials<T>::kAlignment);
  const int64_t filters = layer.groups * layer.filters;
  const auto [sums, squares] = cuda.scratch<T, double>(splits * filters * pitch, kMaxBlocks);
  const Partials<T> partials{sums, splits, pitch};
  fill(partials);

  const int team = splits >= 128 ? 64 : splits >= 48 ? 16 : splits >= 12 ? 4 : 1;
  const int64_t runs = filters * ceil_div(layer.fan_in(), kRun);
  const int blocks = lesser<int64_t>(kMaxBlocks, ceil_div(runs * team, kThreads));
  launch(cuda, finish_kernel<T>, {blocks, kThreads}, job, partials, team, squares);
  if (!job.rescale) return;
  launch(cuda, rescale_kernel<T>, {ceil_div(blocks, team), kThreads}, job, squares, blocks);
}

template <class T>
void run(const Cuda& cuda, const WeightGradient<T>& job) {
  if constexpr (std::is_same_v<T, float>) {
    if (try_depthwise(cuda, job) || try_sliding(cuda, job)) return;
  }
  if (!try_tiled(cuda, job)) run_direct(cuda, job);
}

template void in_splits(const Cuda&, const WeightGradient<float>&, int64_t, int,
                        const Fill<float>&);
template void in_splits(const Cuda&, const WeightGradient<double>&, int64_t, int,
                        const Fill<double>&);
template void run(const Cuda&, const WeightGradient<float>&);
template void run(const Cuda&, const WeightGradient<double>&);

}  // namespace kernelyard::addernet
