// The register tile and the data layout that both CPU kernels use.
#pragma once

#include <algorithm>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::addernet {
namespace {

// A tile is kRows broadcast scalars by one or two vectors; it takes half of the registers.
constexpr int kRows = kVectorBytes == 64 ? 8 : 4;

// Calls body(vectors) with the tile width, as a constant, that suits this many channels.
template <class T, class Body>
void with_tile_width(int channels, Body&& body) {
  if (channels > kLanes<T>) return body(std::integral_constant<int, 2>{});
  body(std::integral_constant<int, 1>{});
}

// An NCHW tensor as NHWC, so that a tap is a run of channels, followed by one pixel of zeros that
// stands for everything outside. A tile may read past a run's end; those lanes are dropped.
template <class T>
class ChannelsLast {
 public:
  ChannelsLast(int threads, const T* source, int64_t images, int channels, int64_t plane)
      : channels_(channels), pixels_(images * plane), data_((pixels_ + 1) * channels + kSlack) {
    constexpr int64_t kRun = 16, kTask = 64 * kRun;
    T* data = data_;
    parallel_ranges(threads, pixels_, kTask, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t image = begin / plane, at = begin % plane;
        const int64_t run = std::min({kRun, plane - at, end - begin});
        for (int64_t c = 0; c < channels; ++c) {
          const T* from = source + (image * channels + c) * plane + at;
          for (int64_t i = 0; i < run; ++i) data[(begin + i) * channels + c] = from[i];
        }
        begin += run;
      }
    });
    std::fill_n(data + pixels_ * channels, channels + kSlack, T(0));
  }

  const T* pixel(int64_t number) const { return data_ + number * channels_; }
  const T* outside() const { return pixel(pixels_); }

 private:
  static constexpr int kSlack = 2 * kLanes<T> + kRows;
  int64_t channels_, pixels_;
  Buffer<T> data_;
};

}  // namespace
}  // namespace kernelyard::addernet
