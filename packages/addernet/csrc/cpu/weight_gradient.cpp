// Weight gradient. Vector lanes are filters; a tile is kRows input channels of one tap, summed over
// a chunk of pixels. The pixels are split by shape alone, so results do not depend on the threads.
#include <vector>

#include "adder.h"
#include "tiles.h"

namespace kernelyard::addernet {
namespace {

constexpr int kChunk = 128;
constexpr int64_t kWantedTasks = 64, kMinSplitPixels = 1024;

// What one task sums: a tap of a block of filters, over a range of pixels.
struct Task {
  int group, first_filter, tap;
  int64_t begin, end;
};

template <class T, int kVectors>
void sum_tap(const WeightGradient<T>& job, const ChannelsLast<T>& input,
             const ChannelsLast<T>& grad, const Task& task, T* partial) {
  constexpr int kWidth = kVectors * kLanes<T>;
  const Layer& layer = job.layer;
  const Sweep y = layer.y.forward(), x = layer.x.forward();
  const int first = task.group * layer.filters + task.first_filter;
  const int ty = task.tap / x.taps, tx = task.tap % x.taps;

  std::vector<T> totals(size_t(round_up(layer.channels, kRows)) * kWidth);
  Vec<T> grad_totals[kVectors] = {};
  Pixel pixel(task.begin, y.count, x.count);
  for (int64_t at = task.begin; at < task.end; at += kChunk) {
    const int count = lesser<int64_t>(kChunk, task.end - at);
    const T* inputs[kChunk];
    Vec<T> grads[kChunk][kVectors], grad_sums[kVectors] = {};
    for (int p = 0; p < count; ++p, pixel.advance(y.count, x.count)) {
      const int sy = y.source(pixel.row, ty), sx = x.source(pixel.column, tx);
      const bool inside = in_range(sy, layer.y.input) && in_range(sx, layer.x.input);
      const int64_t source = (pixel.image * layer.y.input + sy) * layer.x.input + sx;
      inputs[p] = inside ? input.pixel(source) + task.group * layer.channels : input.outside();
      for (int v = 0; v < kVectors; ++v) {
        grad_sums[v] += grads[p][v] = load(grad.pixel(at + p) + first + v * kLanes<T>);
      }
    }
    for (int v = 0; v < kVectors; ++v) grad_totals[v] += grad_sums[v];

    for (int64_t c = 0; c < layer.channels; c += kRows) {
      Vec<T> sums[kRows][kVectors] = {};
      for (int p = 0; p < count; ++p) {
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          for (int v = 0; v < kVectors; ++v) sums[i][v] += grads[p][v] * inputs[p][c + i];
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        for (int v = 0; v < kVectors; ++v) {
          T* total = &totals[(c + i) * kWidth + v * kLanes<T>];
          store(total, load(total) + sums[i][v]);
        }
      }
    }
  }

  for (int m = 0; m < lesser(kWidth, layer.filters - task.first_filter); ++m) {
    const T grad_total = grad_totals[m / kLanes<T>][m % kLanes<T>];
    for (int64_t c = 0; c < layer.channels; ++c) {
      const int64_t at = (int64_t(first + m) * layer.channels + c) * layer.taps() + task.tap;
      partial[at] = totals[c * kWidth + m] - job.weight[at] * grad_total;
    }
  }
}

}  // namespace

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const WeightGradient<T>& job) {
  const Layer& layer = job.layer;
  const int64_t pixels = layer.output_pixels(), weights = layer.weights();
  const ChannelsLast<T> input(cpu.threads, job.input, layer.batch, layer.groups * layer.channels,
                              layer.input_plane());
  const ChannelsLast<T> grad(cpu.threads, job.grad_output, layer.batch,
                             layer.groups * layer.filters, layer.output_plane());

  with_tile_width<T>(layer.filters, [&](auto vectors) {
    constexpr int kWidth = vectors * kLanes<T>;
    const int64_t blocks = ceil_div(layer.filters, kWidth);
    const int64_t tasks = layer.groups * blocks * layer.taps();
    const int64_t splits =
        greater<int64_t>(1, lesser(kWantedTasks / tasks, pixels / kMinSplitPixels));
    Buffer<T> others((splits - 1) * weights);  // the first split sums straight into the result
    parallel_for(cpu.threads, splits * tasks, [&](int64_t number) {
      const int64_t split = number / tasks, block = number % tasks / layer.taps();
      const Task task{int(block / blocks), int(block % blocks * kWidth), int(number % layer.taps()),
                      pixels * split / splits, pixels * (split + 1) / splits};
      sum_tap<T, vectors>(job, input, grad, task,
                          split ? others + (split - 1) * weights : job.result);
    });
    for (int64_t split = 1; split < splits; ++split) {
      for (int64_t i = 0; i < weights; ++i) job.result[i] += others[(split - 1) * weights + i];
    }
  });

  if (!job.rescale) return;
  double squares = 0;
  for (int64_t i = 0; i < weights; ++i) squares += double(job.result[i]) * job.result[i];
  const double scale = job.scale(squares);
  for (int64_t i = 0; i < weights; ++i) job.result[i] *= scale;
}

template void run(const Host&, const WeightGradient<float>&);
template void run(const Host&, const WeightGradient<double>&);

}  // namespace kernelyard::addernet
