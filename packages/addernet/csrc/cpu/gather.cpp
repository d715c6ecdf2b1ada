// Output and input gradient. Vector lanes are result channels; a tile is kRows pixels, each of
// which broadcasts one source value against the same vectors of repacked weights.
#include "adder.h"
#include "tiles.h"

namespace kernelyard::addernet {
namespace {

constexpr int kTaskPixels = 16 * kRows;

template <class T, bool kBackward, int kVectors>
class TiledGather {
 public:
  TiledGather(int threads, const Gather<T, kBackward>& job)
      : job_(job),
        layer_(job.layer),
        blocks_(ceil_div(job.width(), kWidth)),
        block_size_(int64_t(layer_.taps()) * job.depth() * kWidth),
        source_(threads, job.source, layer_.batch, layer_.groups * job.depth(), job.source_plane()),
        weights_(int64_t(layer_.groups) * blocks_ * block_size_) {
    parallel_for(threads, int64_t(layer_.groups) * blocks_, [&](int64_t block) { repack(block); });
  }

  void run(int threads) const {
    const int64_t chunks = ceil_div(job_.pixels_per_phase(), kTaskPixels);
    const int64_t all_blocks = int64_t(layer_.groups) * blocks_;
    parallel_for(threads, all_blocks * chunks * job_.phases(), [&](int64_t task) {
      const int64_t phase = task % job_.phases(), rest = task / job_.phases();
      const Sweep y = job_.sweep(layer_.y, phase / job_.phases(layer_.x));
      const Sweep x = job_.sweep(layer_.x, phase % job_.phases(layer_.x));
      const int64_t begin = rest % chunks * kTaskPixels;
      const int64_t end = lesser(begin + kTaskPixels, layer_.batch * y.count * x.count);
      Pixel pixel(begin, y.count, x.count);
      for (int64_t at = begin; at < end; at += kRows) {
        tile(rest / chunks, y, x, pixel, lesser<int64_t>(kRows, end - at));
      }
    });
  }

 private:
  static constexpr int kWidth = kVectors * kLanes<T>;

  // A block's weights as [tap][source channel][kWidth result channels].
  void repack(int64_t block) {
    const int group = block / blocks_, first = block % blocks_ * kWidth;
    T* to = weights_ + block * block_size_;
    for (int tap = 0; tap < layer_.taps(); ++tap) {
      for (int k = 0; k < job_.depth(); ++k) {
        for (int c = first; c < first + kWidth; ++c) {
          *to++ = c < job_.width() ? job_.weight_at(group, k, c, tap) : T(0);
        }
      }
    }
  }

  // Computes `count` pixels from `pixel` on, and leaves `pixel` after them.
  void tile(int64_t block, const Sweep& y, const Sweep& x, Pixel& pixel, int count) const {
    const int group = block / blocks_, first = block % blocks_ * kWidth;
    const int channels = lesser(kWidth, job_.width() - first), depth = job_.depth();
    const int64_t plane = job_.result_plane();
    const int source_columns = job_.source_size(layer_.x);

    int64_t image[kRows], offset[kRows];
    int row[kRows], column[kRows];
    alignas(kVectorBytes) T values[kRows][kWidth] = {};  // the inputs, then the results
    for (int i = 0; i < count; ++i, pixel.advance(y.count, x.count)) {
      image[i] = pixel.image, row[i] = pixel.row, column[i] = pixel.column;
      offset[i] = job_.result_offset(group, pixel, y, x) + first * plane;
      for (int c = 0; kBackward && c < channels; ++c)
        values[i][c] = job_.input[offset[i] + c * plane];
    }

    Vec<T> sums[kRows][kVectors] = {};
    for (int ty = 0; ty < y.taps; ++ty) {
      for (int tx = 0; tx < x.taps; ++tx) {
        const T* sources[kRows];
        std::fill_n(sources, kRows, source_.outside());
        for (int i = 0; i < count; ++i) {
          const int sy = y.source(row[i], ty), sx = x.source(column[i], tx);
          if (!job_.in_source(sy, sx)) continue;
          const int64_t at = image[i] * job_.source_plane() + int64_t(sy) * source_columns + sx;
          sources[i] = source_.pixel(at) + group * depth;
        }
        const int64_t tap = y.tap(ty) * layer_.x.kernel + x.tap(tx);
        const T* weights = weights_ + block * block_size_ + tap * depth * kWidth;
        for (int k = 0; k < depth; ++k, weights += kWidth) {
#pragma GCC unroll 8
          for (int i = 0; i < kRows; ++i) {
            const Vec<T> source = splat(sources[i][k]);
#pragma GCC unroll 2
            for (int v = 0; v < kVectors; ++v) {
              const Vec<T> weight = load(weights + v * kLanes<T>);
              if constexpr (kBackward) {
                sums[i][v] += source * hard_tanh(weight - load(values[i] + v * kLanes<T>));
              } else {
                sums[i][v] -= magnitude(source - weight);
              }
            }
          }
        }
      }
    }

#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      for (int v = 0; v < kVectors; ++v) store(values[i] + v * kLanes<T>, sums[i][v]);
    }
    for (int c = 0; c < channels; ++c) {
      const T bias = job_.bias_at(group, first + c);
      for (int i = 0; i < count; ++i) job_.result[offset[i] + c * plane] = values[i][c] + bias;
    }
  }

  static KY_INLINE Vec<T> hard_tanh(Vec<T> value) {
    return clamp(value, splat(T(-1)), splat(T(1)));
  }

  const Gather<T, kBackward>& job_;
  const Layer& layer_;
  const int blocks_;  // of kWidth result channels, in a group
  const int64_t block_size_;
  const ChannelsLast<T> source_;
  Buffer<T> weights_;
};

}  // namespace

template <Isa kIsa, class T, bool kBackward>
void run(const Cpu<kIsa>& cpu, const Gather<T, kBackward>& job) {
  with_tile_width<T>(job.width(), [&](auto vectors) {
    TiledGather<T, kBackward, vectors>(cpu.threads, job).run(cpu.threads);
  });
}

template void run(const Host&, const Gather<float, false>&);
template void run(const Host&, const Gather<float, true>&);
template void run(const Host&, const Gather<double, false>&);
template void run(const Host&, const Gather<double, true>&);

}  // namespace kernelyard::addernet
