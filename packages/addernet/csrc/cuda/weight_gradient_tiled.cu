// The weight gradient for any window. A block owns a tile of the product and a split of the pixels,
// which it copies to shared memory 32 at a time, two steps deep.
#include "copies.cuh"
#include "offsets.cuh"
#include "products.cuh"
#include "weight_gradient.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kWarp, kResidentBlocks = 3;
constexpr int kMinTiledWeights = 32;  // in a group; below this a tile is nearly all padding
constexpr int kLineBits = 31;         // for the window's rows and columns together
constexpr unsigned kEveryTap = 1u << kLineBits;

struct alignas(8) Column {
  int offset;      // of its tap, from a window's corner
  unsigned lines;  // a bit for its row of the window, one for its column, and kEveryTap
};

// A block's warps are kFilterWarps down, and each owns kDown by kAcross tiles of the product.
template <class T, int kFilterWarps_, int kDown_, int kAcross_>
struct alignas(16) Stages {
  static constexpr int kFilterWarps = kFilterWarps_, kDown = kDown_, kAcross = kAcross_;
  static constexpr int kFilters = kFilterWarps * kDown * kProductRows;
  static constexpr int kColumns = kWarps / kFilterWarps * kAcross * kProductColumns;
  Column columns[kColumns];
  ProductLine<T> grads[2][kFilters], inputs[2][kColumns];
};

struct Plan {
  Divisor filter_tiles, column_tiles, splits, rows, columns, tap_rows, tap_columns;
};

// A bit for each tap along an axis that lies outside the input.
__device__ __forceinline__ unsigned lines_outside(const Axis& axis, int first) {
  unsigned bits = 0;
#pragma unroll 1
  for (int tap = 0; tap < axis.kernel; ++tap, first += axis.dilation) {
    bits |= !in_range(first, axis.input) << tap;
  }
  return bits;
}

template <class T, class Shared>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    tiled_kernel(WeightGradient<T> job, Plan plan, Partials<T> partials) {
  extern __shared__ Pack<float, 4> memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Layer& layer = job.layer;
  const int fan_in = layer.fan_in(), input_plane = layer.input_plane();
  const Pixel32 tile(blockIdx.x, plan.filter_tiles, plan.column_tiles);
  const int split = plan.splits.remainder(tile.image), group = plan.splits.quotient(tile.image);
  const int first_filter = tile.row * Shared::kFilters;
  const int first_column = tile.column * Shared::kColumns;
  const int filters = layer.filters - first_filter;
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;

  for (int i = threadIdx.x; i < Shared::kColumns; i += kThreads) {
    const Pixel32 tap(lesser(first_column + i, fan_in - 1), plan.tap_rows, plan.tap_columns);
    const int dy = tap.row * layer.y.dilation, dx = tap.column * layer.x.dilation;
    shared.columns[i] = {tap.image * input_plane + dy * layer.x.input + dx,
                         1 << tap.row | 1 << (layer.y.kernel + tap.column) | kEveryTap};
  }
  __syncthreads();

  constexpr int kOwnFilters = Shared::kFilters / kWarps, kOwnColumns = Shared::kColumns / kWarps;
  const int pixels = layer.output_pixels(), plane = layer.output_plane();
  const auto fetch = [&](int step) {
    const int number = step * kWarp + lane;
    const Pixel32 pixel(number, plan.rows, plan.columns);
    const int64_t planes = int64_t(pixel.image) * layer.groups + group;
    const T* grad = job.grad_output +
                    (planes * layer.filters + first_filter + warp * kOwnFilters) * plane +
                    (pixel.row * layer.x.output + pixel.column);
    const int available = number < pixels ? filters - warp * kOwnFilters : 0;
    ProductLine<T>* grads = shared.grads[step & 1] + warp * kOwnFilters;
#pragma unroll
    for (int i = 0; i < kOwnFilters; ++i) {
      start_copy_or_zero(&grads[i][lane], offset_pointer(grad, plane, i), i < available);
    }

    const int top = layer.y.forward().source(pixel.row, 0);
    const int left = layer.x.forward().source(pixel.column, 0);
    const T* corner =
        job.input + planes * (layer.channels * input_plane) + (top * layer.x.input + left);
    const unsigned outside = (number < pixels ? 0 : kEveryTap) | lines_outside(layer.y, top) |
                             lines_outside(layer.x, left) << layer.y.kernel;
    ProductLine<T>* inputs = shared.inputs[step & 1] + warp * kOwnColumns;
    // A copy holds back later reads of shared memory, so all the columns are read first.
    Pack<Column, 2> pairs[kOwnColumns / 2];
#pragma unroll
    for (int i = 0; i < kOwnColumns; i += 2) {
      pairs[i / 2] = load_pack<2>(shared.columns + warp * kOwnColumns + i);
    }
#pragma unroll
    for (int i = 0; i < kOwnColumns; ++i) {
      const Column column = pairs[i / 2].at[i % 2];
      start_copy_or_zero(&inputs[i][lane], offset_pointer(corner, column.offset),
                         !(outside & column.lines));
    }
  };

  const int own_filter = warp % Shared::kFilterWarps * Shared::kDown * kProductRows;
  const int own_column = warp / Shared::kFilterWarps * Shared::kAcross * kProductColumns;
  const bool sums_grads = tile.column == 0 && threadIdx.x < Shared::kFilters;
  T sums[Shared::kDown][Shared::kAcross][4] = {}, grad_sum = 0;
  const auto [begin, end] = SplitSteps(ceil_div(pixels, kWarp), split, plan.splits);
  if (begin < end) fetch(begin);
  for (int step = begin; step < end; ++step) {
    finish_copies();
    if (step + 1 < end) fetch(step + 1);
    const ProductLine<T>* grads = shared.grads[step & 1];
    add_products(sums, grads + own_filter, shared.inputs[step & 1] + own_column);
    if (sums_grads) {
      constexpr int kRun = 16 / sizeof(T);
      T step_sum = 0;
#pragma unroll
      for (int p = 0; p < kWarp; p += kRun) {
        for (const T grad : load_pack<kRun>(&grads[threadIdx.x][p]).at) step_sum += grad;
      }
      grad_sum += step_sum;
    }
  }

  const int pitch = partials.pitch;
  T* const rows = partials.row(layer, split, group, first_filter);
  if (sums_grads && int(threadIdx.x) < filters) rows[threadIdx.x * pitch + fan_in] = grad_sum;
#pragma unroll
  for (int j = 0; j < Shared::kDown * Shared::kAcross * 4; j += 2) {
    const int m = j / 4 / Shared::kAcross, n = j / 4 % Shared::kAcross, i = j % 4;
    const int filter = own_filter + m * kProductRows + product_row(i);
    const int column = first_column + own_column + n * kProductColumns + product_column(i);
    if (filter >= filters) continue;
    T* const to = rows + (filter * pitch + column);
    if (column + 1 < fan_in) {
      *reinterpret_cast<Pack<T, 2>*>(to) = {sums[m][n][i], sums[m][n][i + 1]};
    } else if (column < fan_in) {
      *to = sums[m][n][i];
    }
  }
}

template <class T, int kFilterWarps, int kDown, int kAcross>
void run_shape(const Cuda& cuda, const WeightGradient<T>& job) {
  using Shared = Stages<T, kFilterWarps, kDown, kAcross>;
  const Layer& layer = job.layer;
  const int down = ceil_div(layer.filters, Shared::kFilters);
  const int across = ceil_div(layer.fan_in(), Shared::kColumns);
  const int64_t tiles = int64_t(layer.groups) * down * across;
  in_splits<T>(cuda, job, tiles, kResidentBlocks, [&](const Partials<T>& partials) {
    const Plan plan{down,           across,         partials.splits, layer.y.output,
                    layer.x.output, layer.y.kernel, layer.x.kernel};
    const Grid grid{tiles * partials.splits, kThreads, sizeof(Shared)};
    launch(cuda, tiled_kernel<T, Shared>, grid, job, plan, partials);
  });
}

template <int kDown>
void choose_columns(const Cuda& cuda, const WeightGradient<float>& job) {
  const int fan_in = job.layer.fan_in();
  if (fan_in <= 64) return run_shape<float, 2, kDown, 2>(cuda, job);
  // 144 columns are exactly 16 channels of a 3x3 kernel.
  if (round_up(fan_in, 144) <= round_up(fan_in, 128))
    return run_shape<float, 2, kDown, 9>(cuda, job);
  run_shape<float, 2, kDown, 8>(cuda, job);
}

void choose_shape(const Cuda& cuda, const WeightGradient<float>& job) {
  const Layer& layer = job.layer;
  if (layer.filters <= 16 && layer.fan_in() > 64) return run_shape<float, 1, 1, 5>(cuda, job);
  layer.filters <= 32 ? choose_columns<1>(cuda, job) : choose_columns<2>(cuda, job);
}

void choose_shape(const Cuda& cuda, const WeightGradient<double>& job) {
  run_shape<double, 2, 1, 4>(cuda, job);  // the largest that fits every GPU's shared memory
}

}  // namespace

template <class T>
bool try_tiled(const Cuda& cuda, const WeightGradient<T>& job) {
  // Pixels, and offsets within an image or a tile, have to fit an int.
  constexpr double kMost = 1 << 30, kMostColumns = 1 << 24;
  const Layer& layer = job.layer;
  const Axis &y = layer.y, &x = layer.x;
  const double padded_plane = (y.input + 2.0 * y.padding) * (x.input + 2.0 * x.padding);
  if (layer.output_pixels() > kMost || layer.channels * padded_plane > kMost) return false;
  if (layer.fan_in() > kMostColumns || y.kernel + x.kernel > kLineBits) return false;
  if (layer.weights() / layer.groups < kMinTiledWeights) return false;
  choose_shape(cuda, job);
  return true;
}

template bool try_tiled(const Cuda&, const WeightGradient<float>&);
template bool try_tiled(const Cuda&, const WeightGradient<double>&);

}  // namespace kernelyard::addernet
