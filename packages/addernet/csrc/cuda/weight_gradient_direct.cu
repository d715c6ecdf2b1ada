// The weight gradient of layers that do not suit tiles. A block is one warp, whose lanes take the
// pixels in turn and keep the sums of a few filters and columns.
#include "weight_gradient.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kColumns = 9, kWideFilters = 4;

// Where a column's tap lies relative to a window's corner.
struct Column {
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
    return in_range(top + column.dy, layer.y.input) & in_range(left + column.dx, layer.x.input);
  }
};

template <int kFilters, class T>
__global__ void direct_kernel(WeightGradient<T> job, Partials<T> partials) {
  const Layer& layer = job.layer;
  const int fan_in = layer.fan_in(), splits = partials.splits;
  const Pixel tile(blockIdx.x, ceil_div(layer.filters, kFilters), ceil_div(fan_in, kColumns));
  const int split = tile.image % splits, group = tile.image / splits;
  const int first_filter = tile.row * kFilters, first_column = tile.column * kColumns;
  const int filters = layer.filters - first_filter;
  Column columns[kColumns];
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    columns[c] = locate(layer, lesser(first_column + c, fan_in - 1));
  }

  T sums[kFilters][kColumns] = {}, grad_sums[kFilters] = {};
  const int64_t pixels = layer.output_pixels(), end = pixels * (split + 1) / splits;
  for (int64_t pixel = pixels * split / splits + threadIdx.x; pixel < end; pixel += kWarp) {
    const Window<T> window(job, group, pixel);
    T grads[kFilters];
#pragma unroll
    for (int m = 0; m < kFilters; ++m) {
      grads[m] = window.grad[(first_filter + lesser(m, filters - 1)) * layer.output_plane()];
      grad_sums[m] += grads[m];
    }
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const T input = window.covers(layer, columns[c]) ? window.corner[columns[c].offset] : 0;
#pragma unroll
      for (int m = 0; m < kFilters; ++m) sums[m][c] += grads[m] * input;
    }
  }

#pragma unroll
  for (int m = 0; m < kFilters; ++m) {
    T* const row = partials.row(layer, split, group, first_filter + m);
    const auto put = [&](int column, T share, bool wanted) {
      const T sum = warp_sum(share);
      if (wanted && m < filters && threadIdx.x == 0) row[column] = sum;
    };
    put(fan_in, grad_sums[m], first_column == 0);
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      put(first_column + c, sums[m][c], first_column + c < fan_in);
    }
  }
}

template <int kFilters, class T>
void run_filters(const Cuda& cuda, const WeightGradient<T>& job) {
  constexpr int kResidentWarps = kFilters == 1 ? 16 : 8;
  const Layer& layer = job.layer;
  const int64_t tiles = int64_t(layer.groups) * ceil_div(layer.filters, kFilters) *
                        ceil_div(layer.fan_in(), kColumns);
  in_splits<T>(cuda, job, tiles, kResidentWarps, [&](const Partials<T>& partials) {
    launch(cuda, direct_kernel<kFilters, T>, {tiles * partials.splits, kWarp}, job, partials);
  });
}

}  // namespace

template <class T>
void run_direct(const Cuda& cuda, const WeightGradient<T>& job) {
  job.layer.filters == 1 ? run_filters<1>(cuda, job) : run_filters<kWideFilters>(cuda, job);
}

template void run_direct(const Cuda&, const WeightGradient<float>&);
template void run_direct(const Cuda&, const WeightGradient<double>&);

}  // namespace kernelyard::addernet
