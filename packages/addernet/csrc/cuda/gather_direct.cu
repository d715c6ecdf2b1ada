// The gather for float64, and for groups too narrow for a block to share anything. A thread owns a
// few rows of one column for a few result channels, and reads through the cache.
#include "gather.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kRows = 4, kWideChannels = 4;

template <int kChannels, class Job>
__global__ void __launch_bounds__(256, 2)
    direct_kernel(Job job, int bands, int columns, int tiles) {
  using T = typename Job::Value;
  constexpr bool kBackward = Job::kIsBackward;
  const Layer& layer = job.layer;
  const Pixel at(thread_index(), bands, columns);
  const Pixel phase(at.image, job.phases(layer.y), job.phases(layer.x));
  const Pixel owner(phase.image, layer.groups, tiles);
  const Sweep y = job.sweep(layer.y, phase.row), x = job.sweep(layer.x, phase.column);
  const int group = owner.row, first = owner.column * kChannels, top = at.row * kRows;
  const int rows = y.count - top, channels = job.width() - first;
  if (owner.image >= layer.batch || at.column >= x.count || rows <= 0) return;

  Pixel corner = at;
  corner.image = owner.image, corner.row = top;
  const int64_t plane = job.result_plane(), pitch = int64_t(y.step) * job.result_size(layer.x);
  const int64_t offset = job.result_offset(group, corner, y, x) + first * plane;
  T sums[kRows][kChannels] = {}, inputs[kRows][kChannels] = {};
  const auto each_result = [&](auto use) {
#pragma unroll
    for (int i = 0; i < kRows * kChannels; ++i) {
      const int p = i / kChannels, c = i % kChannels;
      if (p < rows && c < channels) use(p, c, offset + p * pitch + c * plane);
    }
  };
  if (kBackward) each_result([&](int p, int c, int64_t i) { inputs[p][c] = job.input[i]; });

  const T* planes =
      job.source + (owner.image * layer.groups + group) * job.depth() * job.source_plane();
  for (int ty = 0; ty < y.taps; ++ty) {
    const T* lines[kRows];
    bool has_line[kRows];
#pragma unroll
    for (int p = 0; p < kRows; ++p) {
      const int row = y.source(top + lesser(p, rows - 1), ty);
      has_line[p] = in_range(row, job.source_size(layer.y));
      lines[p] = planes + int64_t(row) * job.source_size(layer.x);
    }
    for (int tx = 0; tx < x.taps; ++tx) {
      int64_t shift = x.source(at.column, tx);
      const bool has_column = in_range(shift, job.source_size(layer.x));
      const T* weights = job.weight + job.weight_offset(group, 0, first) +
                         (y.tap(ty) * layer.x.kernel + x.tap(tx));
#pragma unroll(kChannels > 1 && !kBackward ? 2 : 1)
      for (int k = 0; k < job.depth(); ++k) {
        T s[kRows];
#pragma unroll
        for (int p = 0; p < kRows; ++p) s[p] = has_column & has_line[p] ? lines[p][shift] : T(0);
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          const T w = weights[job.weight_offset(0, 0, lesser(c, channels - 1))];
#pragma unroll
          for (int p = 0; p < kRows; ++p) {
            sums[p][c] += exact_term<Job>(s[p], w, inputs[p][c]);
          }
        }
        shift += job.source_plane(), weights += job.weight_offset(0, 1, 0);
      }
    }
  }
  each_result(
      [&](int p, int c, int64_t i) { job.result[i] = sums[p][c] + job.bias_at(group, first + c); });
}

template <int kChannels, class Job>
void run_channels(const Cuda& cuda, const Job& job) {
  const Layer& layer = job.layer;
  const int bands = ceil_div(job.sweep(layer.y, 0).count, kRows);
  const int columns = job.sweep(layer.x, 0).count, tiles = ceil_div(job.width(), kChannels);
  const Grid grid = thread_per(layer.batch * layer.groups * tiles * job.phases() * bands * columns);
  launch(cuda, direct_kernel<kChannels, Job>, grid, job, bands, columns, tiles);
}

}  // namespace

template <class Job>
void run_direct(const Cuda& cuda, const Job& job) {
  job.width() == 1 ? run_channels<1>(cuda, job) : run_channels<kWideChannels>(cuda, job);
}

template void run_direct(const Cuda&, const Gather<float, false>&);
template void run_direct(const Cuda&, const Gather<float, true>&);
template void run_direct(const Cuda&, const Gather<float, true, true>&);
template void run_direct(const Cuda&, const Gather<double, false>&);
template void run_direct(const Cuda&, const Gather<double, true>&);
template void run_direct(const Cuda&, const Gather<double, true, true>&);

}  // namespace kernelyard::addernet
