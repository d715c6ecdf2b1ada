// The gather of adder.h. Vector lanes are result channels; a tile is kRows pixels, each of which
// meets the same vectors of repacked weights with its own source values.
#pragma once

#include "adder.h"
#include "tiles.h"

namespace kernelyard::addernet {
namespace {

// Term::add(sum, source, weight, input) adds one term to each lane of a sum.
template <class Job, class Lanes, class Term>
class TiledGather {
  using T = typename Job::Value;
  using Real = typename Job::Real;
  using Source = ChannelsLast<T, Lanes::kAcross>;

 public:
  // weight_at(group, source channel, result channel, tap)
  template <class WeightAt>
  TiledGather(int threads, const Job& job, const Source& source, WeightAt&& weight_at)
      : job_(job),
        layer_(job.layer),
        source_(source),
        blocks_(Lanes::blocks(layer_.groups, job.width())),
        block_size_(int64_t(layer_.taps()) * job.depth() * kWidth),
        weights_(blocks_ * block_size_) {
    parallel_for(threads, blocks_, [&](int64_t block) { repack(block, weight_at); });
  }

  void run(int threads) const {
    const int64_t chunks = ceil_div(job_.pixels_per_phase(), kTaskPixels);
    parallel_for(threads, blocks_ * chunks * job_.phases(), [&](int64_t task) {
      const int64_t phase = task % job_.phases(), rest = task / job_.phases();
      const Sweep y = job_.sweep(layer_.y, phase / job_.phases(layer_.x));
      const Sweep x = job_.sweep(layer_.x, phase % job_.phases(layer_.x));
      const int64_t begin = rest % chunks * kTaskPixels, block = rest / chunks;
      const int64_t count = lesser<int64_t>(kTaskPixels, layer_.batch * y.count * x.count - begin);
      if (count > 0) run_task(block, y, x, Pixel(begin, y.count, x.count), count);
    });
  }

 private:
  static constexpr int kVectors = Lanes::kVectors, kWidth = Lanes::kWidth, kTaskPixels = 64;

  // A pixel's first tap in the source.
  struct Corner {
    int64_t number;
    int row, column;
  };

  // Copies a block's weights into the order [tap][source channel][lane].
  template <class WeightAt>
  void repack(int64_t block, WeightAt& weight_at) {
    const Lanes lanes(block, layer_.groups, job_.width());
    T* to = weights_ + block * block_size_;
    const int64_t depth = job_.depth(), taps = layer_.taps();
    if (lanes.live < kWidth) std::fill_n(to, block_size_, T(0));
    for (int k = 0; k < depth; ++k) {
      for (int lane = 0; lane < lanes.live; ++lane) {
        for (int tap = 0; tap < taps; ++tap) {
          to[(tap * depth + k) * kWidth + lane] =
              weight_at(lanes.group_of(lane), k, lanes.channel_of(lane), tap);
        }
      }
    }
  }

  // Computes `count` pixels from `pixel` on, for one block of result channels.
  void run_task(int64_t block, const Sweep& y, const Sweep& x, Pixel pixel, int count) const {
    const Lanes lanes(block, layer_.groups, job_.width());
    const int64_t plane = job_.result_plane();
    const int64_t lane_step = Lanes::kAcross ? job_.width() * plane : plane;
    Corner corners[kTaskPixels];
    int64_t offsets[kTaskPixels];
    float scales[kTaskPixels];
    for (int i = 0; i < count; ++i, pixel.advance(y.count, x.count)) {
      const int row = y.source(pixel.row, 0), column = x.source(pixel.column, 0);
      corners[i] = {pixel.image * job_.source_plane() + row * source_columns() + column, row,
                    column};
      offsets[i] = job_.result_offset(lanes.group, pixel, y, x) + lanes.channel * plane;
      if constexpr (Job::kPacked) scales[i] = job_.scale(pixel.image);
    }
    std::fill(corners + count, corners + round_up(count, kRows), corners[0]);

    // Calls body(first pixel, pixels, first lane, lanes) for blocks whose pixels are adjacent.
    const auto for_blocks = [&](auto&& body) {
      constexpr int kSide = kLanes<Real>;
      for (int lane = 0; lane < lanes.live; lane += kSide) {
        for (int i = 0, run; i < count; i += run) {
          run = i + kSide <= count && offsets[i + kSide - 1] - offsets[i] == kSide - 1 ? kSide : 1;
          body(i, run, lane, lesser(kSide, lanes.live - lane));
        }
      }
    };
    alignas(kVectorBytes) T values[kTaskPixels][kWidth];  // the inputs, then the sums
    if constexpr (Job::kIsBackward) {
      if (lanes.live < kWidth || count % kRows) std::memset(values, 0, sizeof values);
      for_blocks([&](int i, int run, int lane, int live) {
        const T* from = job_.input + offsets[i] + lane * lane_step;
        transpose<T>(
            live, run, [&](int n) { return from + n * lane_step; },
            [&](int n) { return values[i + n] + lane; });
      });
    }
    for (int i = 0; i < count; i += kRows) sum_tile(block, lanes, y, x, corners + i, values + i);

    alignas(kVectorBytes) Real results[kTaskPixels][kWidth], bias[kWidth] = {};
    for (int lane = 0; lane < lanes.live; ++lane) {
      bias[lane] = job_.bias_at(lanes.group_of(lane), lanes.channel_of(lane));
    }
    for (int i = 0; i < count; ++i) {
      for (int lane = 0; lane < kWidth; ++lane) {
        const T sum = values[i][lane];
        results[i][lane] = (Job::kPacked ? scales[i] * int(sum) : Real(sum)) + bias[lane];
      }
    }
    for_blocks([&](int i, int run, int lane, int live) {
      Real* to = job_.result + offsets[i] + lane * lane_step;
      transpose<Real>(
          run, live, [&](int n) { return results[i + n] + lane; },
          [&](int n) { return to + n * lane_step; });
    });
  }

  // Sums all the terms of kRows pixels in registers. `values` brings their inputs, in the backward
  // pass, and takes their sums.
  void sum_tile(int64_t block, const Lanes& lanes, const Sweep& y, const Sweep& x,
                const Corner* corners, T (*values)[kWidth]) const {
    const int64_t depth = job_.depth(), first = source_.channel_offset(lanes.group, 0);
    const int64_t channel_step = Lanes::kAcross ? layer_.groups : 1;
    const Term term;
    Vec<T> sums[kRows][kVectors] = {};
    for (int ty = 0; ty < y.taps; ++ty) {
      for (int tx = 0; tx < x.taps; ++tx) {
        const int dy = ty * y.source_tap_step, dx = tx * x.source_tap_step;
        const T* sources[kRows];
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          const auto [number, row, column] = corners[i];
          const bool inside = job_.in_source(row + dy, column + dx);
          const int64_t at = number + dy * source_columns() + dx;
          sources[i] = source_.pixel(inside ? at : source_.outside()) + first;
        }
        const int64_t tap = y.tap(ty) * layer_.x.kernel + x.tap(tx);
        const T* weights = weights_ + block * block_size_ + tap * depth * kWidth;
        for (int64_t k = 0; k < depth * channel_step; k += channel_step, weights += kWidth) {
#pragma GCC unroll 8
          for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 2
            for (int v = 0; v < kVectors; ++v) {
              term.add(sums[i][v], for_lanes<Lanes>(sources[i] + k, v),
                       load(weights + v * kLanes<T>), values[i] + v * kLanes<T>);
            }
          }
        }
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      for (int v = 0; v < kVectors; ++v) store(values[i] + v * kLanes<T>, sums[i][v]);
    }
  }

  int64_t source_columns() const { return job_.source_size(layer_.x); }

  const Job& job_;
  const Layer& layer_;
  const Source& source_;
  const int64_t blocks_, block_size_;
  Buffer<T> weights_;
};

}  // namespace
}  // namespace kernelyard::addernet
