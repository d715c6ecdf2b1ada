// The adder layer's geometry and kernels, for both back ends.
#pragma once

#include <cmath>
#include <type_traits>

#include "kernelyard/backend.h"

namespace kernelyard::addernet {

// One axis of a gather: which positions of the result are computed, which taps of the kernel they
// use, and where in the source each (position, tap) reads.
struct Sweep {
  int count, first, step;  // the i-th result lies at first + i * step
  int taps, tap_first, tap_step;
  int source_first, source_step, source_tap_step;

  KY_INLINE int position(int i) const { return first + i * step; }
  KY_INLINE int tap(int t) const { return tap_first + t * tap_step; }
  KY_INLINE int source(int i, int t) const {
    return source_first + i * source_step + t * source_tap_step;
  }
};

// The sizes and options of a layer along its rows or its columns.
struct Axis {
  int input, output, kernel, stride, padding, dilation;
  int common;  // gcd(stride, dilation)

  KY_INLINE Sweep forward() const {
    return {output, 0, 1, kernel, 0, 1, -padding, stride, dilation};
  }

  // The input positions that are `phase` modulo the stride all meet the same taps, and for them
  // the input gradient is a stride-1 gather from the output gradient.
  KY_INLINE Sweep backward(int phase) const {
    const int period = stride / common;
    int tap = 0;
    while (tap < kernel && (phase + padding - tap * dilation) % stride) ++tap;
    const int taps = ceil_div(kernel - tap, period);
    const int source = taps ? (phase + padding - tap * dilation) / stride : 0;
    return {ceil_div(input - phase, stride),
            phase,
            stride,
            taps,
            tap,
            period,
            source,
            1,
            -dilation / common};
  }
};

struct Layer {
  int64_t batch;
  int groups, channels, filters;  // channels and filters are per group
  Axis y, x;

  KY_INLINE int taps() const { return y.kernel * x.kernel; }
  KY_INLINE int fan_in() const { return channels * taps(); }
  KY_INLINE int64_t weights() const { return int64_t(groups) * filters * fan_in(); }
  KY_INLINE int64_t input_plane() const { return int64_t(y.input) * x.input; }
  KY_INLINE int64_t output_plane() const { return int64_t(y.output) * x.output; }
  KY_INLINE int64_t output_pixels() const { return batch * output_plane(); }
};

// A pixel of a batch of `rows` x `columns` images, from its flat number.
struct Pixel {
  int64_t image;
  int row, column;

  KY_INLINE Pixel(int64_t number, int rows, int columns) {
    const int64_t line = number / columns;
    column = number - line * columns;
    image = line / rows;
    row = line - image * rows;
  }

  KY_INLINE void advance(int rows, int columns) {
    if (++column < columns) return;
    column = 0;
    if (++row < rows) return;
    row = 0;
    ++image;
  }
};

// The output and the input gradient are one computation: each result channel sums a term over the
// taps and over the source channels of its group. Outside the source, values are zero.
//   forward:  source = input,       term = -|source - weight|
//   backward: source = grad_output, term = source * clamp(weight - input, -1, 1)
// With kSigns, the backward term has sign(weight - input) in place of the clamp.
template <class T, bool kBackward, bool kSigns = false>
struct Gather {
  static constexpr bool kPacked = std::is_integral_v<T>;  // see PackedGather
  static constexpr bool kIsBackward = kBackward, kTakesSigns = kSigns;
  using Value = T;
  using Real = std::conditional_t<kPacked, float, T>;

  Layer layer;
  const T* source;
  const T* weight;
  const T* input;    // backward only
  const Real* bias;  // forward only, and optional
  Real* result;

  // The value of the padding around the source.
  KY_INLINE T outside() const { return 0; }

  // A group's source channels, which a result sums over, and its result channels.
  KY_INLINE int depth() const { return kBackward ? layer.filters : layer.channels; }
  KY_INLINE int width() const { return kBackward ? layer.channels : layer.filters; }
  KY_INLINE static int source_size(const Axis& axis) {
    return kBackward ? axis.output : axis.input;
  }
  KY_INLINE static int result_size(const Axis& axis) {
    return kBackward ? axis.input : axis.output;
  }
  KY_INLINE int64_t source_plane() const {
    return kBackward ? layer.output_plane() : layer.input_plane();
  }
  KY_INLINE int64_t result_plane() const {
    return kBackward ? layer.input_plane() : layer.output_plane();
  }
  KY_INLINE int64_t results() const {
    return layer.batch * layer.groups * width() * result_plane();
  }

  // A strided input gradient is one gather for each phase: see Axis::backward.
  KY_INLINE static int phases(const Axis& axis) {
    return kBackward ? lesser(axis.stride, axis.input) : 1;
  }
  KY_INLINE int64_t phases() const { return int64_t(phases(layer.y)) * phases(layer.x); }
  KY_INLINE static Sweep sweep(const Axis& axis, int phase) {
    return kBackward ? axis.backward(phase) : axis.forward();
  }
  // The result pixels of phase 0, which no other phase exceeds.
  KY_INLINE int64_t pixels_per_phase() const {
    return layer.batch * sweep(layer.y, 0).count * sweep(layer.x, 0).count;
  }

  KY_INLINE bool in_source(int row, int column) const {
    return in_range(row, source_size(layer.y)) && in_range(column, source_size(layer.x));
  }

  // Where the group's first result channel lies for a pixel of the sweeps.
  KY_INLINE int64_t result_offset(int group, Pixel pixel, const Sweep& y, const Sweep& x) const {
    return (pixel.image * layer.groups + group) * width() * result_plane() +
           int64_t(y.position(pixel.row)) * result_size(layer.x) + x.position(pixel.column);
  }

  // Where the first tap's weight lies. It is linear in each argument, so it also gives strides.
  KY_INLINE int64_t weight_offset(int group, int source_channel, int result_channel) const {
    const int filter = group * layer.filters + (kBackward ? source_channel : result_channel);
    const int channel = kBackward ? result_channel : source_channel;
    return int64_t(filter) * layer.fan_in() + int64_t(channel) * layer.taps();
  }
  KY_INLINE T weight_at(int group, int source_channel, int result_channel, int tap) const {
    return weight[weight_offset(group, source_channel, result_channel) + tap];
  }

  KY_INLINE Real bias_at(int group, int result_channel) const {
    return !kBackward && bias ? bias[group * width() + result_channel] : Real(0);
  }
};

// The forward pass in 8 bits. Byte b stands for (b - zero_point) * step, in inputs and weights.
struct QuantizedForward {
  static constexpr int kMaxFanIn = 1 << 23;  // sums of bytes fit an int

  Layer layer;
  const float* input;
  const uint8_t* weight;
  const float* step;
  const uint8_t* zero_point;
  const float* offset;
  float* result;

  // The same layer, with each group's channels packed into words.
  template <class Word>
  KY_INLINE Layer in_words() const {
    Layer packed = layer;
    packed.channels = ceil_div(layer.channels, int(sizeof(Word)));
    return packed;
  }

  // Packs the channels of one word of a filter's tap. The last word is padded with the zero point,
  // as the input's is, so that the padding adds nothing.
  template <class Word>
  KY_INLINE Word weight_word(int64_t filter, int word, int tap) const {
    Word bytes = 0;
    for (int i = 0, c = word * sizeof(Word); i < int(sizeof(Word)); ++i, ++c) {
      const int64_t at = (filter * layer.channels + c) * layer.taps() + tap;
      bytes |= Word(c < layer.channels ? weight[at] : *zero_point) << 8 * i;
    }
    return bytes;
  }
};

// The 8-bit forward pass once its bytes are packed: a gather over words, whose term is their
// bytes' sum of absolute differences.
template <class Word>
struct PackedGather : Gather<Word, false> {
  const float* step;
  const uint8_t* zero_point;
  const int* has_nan;  // for each image: a byte cannot hold one, so all its results are NaN

  KY_INLINE Word outside() const { return *zero_point * (~Word(0) / 255); }
  KY_INLINE float scale(int64_t image) const { return has_nan[image] ? NAN : -*step; }
};

// R = sum of grad_output * (input - weight): a convolution's weight gradient, less
// weight * sum(grad_output). With `rescale`, R is then scaled to a root mean square of eta.
template <class T>
struct WeightGradient {
  Layer layer;
  const T* grad_output;
  const T* input;
  const T* weight;
  bool rescale;
  double eta;
  T* result;

  // The factor that takes R to a root mean square of eta.
  KY_INLINE double scale(double sum_of_squares) const {
    return eta * sqrt(double(layer.weights())) / greater(1e-12, sqrt(sum_of_squares));
  }
};

template <Isa kIsa, class T, bool kBackward, bool kSigns>
void run(const Cpu<kIsa>& cpu, const Gather<T, kBackward, kSigns>& job);
template <class T, bool kBackward, bool kSigns>
void run(const Cuda& cuda, const Gather<T, kBackward, kSigns>& job);

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const QuantizedForward& job);
void run(const Cuda& cuda, const QuantizedForward& job);
void run(const Cuda& cuda, const PackedGather<uint32_t>& job);

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const WeightGradient<T>& job);
template <class T>
void run(const Cuda& cuda, const WeightGradient<T>& job);

}  // namespace kernelyard::addernet
