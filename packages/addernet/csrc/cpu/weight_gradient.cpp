// Weight gradient. Vector lanes are filters; a tile is kRows input channels of one tap, summed over
// a chunk of pixels. The pixels are split by shape alone, so results do not depend on the threads.
#include <vector>

#include "adder.h"
#include "tiles.h"

namespace kernelyard::addernet {
namespace {

constexpr int kChunk = 128;  // pixels that are summed in registers before they join the totals
constexpr int64_t kWantedTasks = 64, kMinSplitPixels = 1024;

// What one task sums: a tap of a block of filters, over a range of pixels.
struct Task {
  int64_t block;
  int tap;
  int64_t begin, end;
};

// Adds `count` pixels' products for kChannels input channels, `step` apart, to their totals.
template <int kChannels, class Lanes, class T>
KY_INLINE void add_products(const T* const* inputs, const Vec<T> (*grads)[Lanes::kVectors],
                            int count, int64_t first, int64_t step, T* totals) {
  Vec<T> sums[kChannels][Lanes::kVectors] = {};
  for (int p = 0; p < count; ++p) {
#pragma GCC unroll 8
    for (int i = 0; i < kChannels; ++i) {
      for (int v = 0; v < Lanes::kVectors; ++v) {
        sums[i][v] += grads[p][v] * for_lanes<Lanes>(inputs[p] + (first + i) * step, v);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kChannels; ++i) {
    for (int v = 0; v < Lanes::kVectors; ++v) {
      T* total = totals + (first + i) * Lanes::kWidth + v * kLanes<T>;
      store(total, load(total) + sums[i][v]);
    }
  }
}

template <class Lanes, class T>
void sum_tap(const WeightGradient<T>& job, const ChannelsLast<T, Lanes::kAcross>& input,
             const ChannelsLast<T, Lanes::kAcross>& grad, const Task& task, T* partial) {
  constexpr int kVectors = Lanes::kVectors, kWidth = Lanes::kWidth;
  const Layer& layer = job.layer;
  const Lanes lanes(task.block, layer.groups, layer.filters);
  const Sweep y = layer.y.forward(), x = layer.x.forward();
  const int ty = task.tap / x.taps, tx = task.tap % x.taps;
  const int64_t first_input = input.channel_offset(lanes.group, 0);
  const int64_t first_grad = grad.channel_offset(lanes.group, lanes.channel);
  const int64_t step = Lanes::kAcross ? layer.groups : 1;

  std::vector<T> totals(size_t(layer.channels) * kWidth);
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
      inputs[p] = input.pixel(inside ? source : input.outside()) + first_input;
      for (int v = 0; v < kVectors; ++v) {
        grad_sums[v] += grads[p][v] = load(grad.pixel(at + p) + first_grad + v * kLanes<T>);
      }
    }
    for (int v = 0; v < kVectors; ++v) grad_totals[v] += grad_sums[v];

    int c = 0;
    for (; c + kRows <= layer.channels; c += kRows) {
      add_products<kRows, Lanes>(inputs, grads, count, c, step, totals.data());
    }
    for (; c + 2 <= layer.channels; c += 2) {
      add_products<2, Lanes>(inputs, grads, count, c, step, totals.data());
    }
    if (c < layer.channels) add_products<1, Lanes>(inputs, grads, count, c, step, totals.data());
  }

  for (int lane = 0; lane < lanes.live; ++lane) {
    const T grad_total = grad_totals[lane / kLanes<T>][lane % kLanes<T>];
    const int64_t filter = lanes.group_of(lane) * layer.filters + lanes.channel_of(lane);
    for (int64_t c = 0; c < layer.channels; ++c) {
      const int64_t at = (filter * layer.channels + c) * layer.taps() + task.tap;
      partial[at] = totals[c * kWidth + lane] - job.weight[at] * grad_total;
    }
  }
}

}  // namespace

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const WeightGradient<T>& job) {
  const Layer& layer = job.layer;
  const int64_t pixels = layer.output_pixels(), weights = layer.weights();
  with_lanes<T>(layer.groups, layer.filters, [&](auto tag) {
    using Lanes = typename decltype(tag)::type;
    using Images = ChannelsLast<T, Lanes::kAcross>;
    const Images input(cpu.threads, layer.batch, layer.groups, layer.channels, layer.input_plane(),
                       job.input);
    const Images grad(cpu.threads, layer.batch, layer.groups, layer.filters, layer.output_plane(),
                      job.grad_output);
    const int64_t tasks = Lanes::blocks(layer.groups, layer.filters) * layer.taps();
    const int64_t splits =
        greater<int64_t>(1, lesser(kWantedTasks / tasks, pixels / kMinSplitPixels));
    Buffer<T> others((splits - 1) * weights);  // the first split sums straight into the result
    parallel_for(cpu.threads, splits * tasks, [&](int64_t number) {
      const int64_t split = number / tasks;
      const Task task{number % tasks / layer.taps(), int(number % layer.taps()),
                      pixels * split / splits, pixels * (split + 1) / splits};
      sum_tap<Lanes>(job, input, grad, task, split ? others + (split - 1) * weights : job.result);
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
