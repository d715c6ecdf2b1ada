// The register tile and the data layout that the CPU kernels share.
#pragma once

#include <algorithm>
#include <utility>

#include "adder.h"
#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::addernet {
namespace {

// A tile is kRows rows of one or two vectors; it takes half of the registers.
constexpr int kRows = kVectorBytes == 64 ? 8 : 4;

// What a tile's lanes are: channels of one group or, where groups are too narrow to fill them, the
// same channel of neighbouring groups.
template <class T, int kVectors_, bool kAcross_>
struct Lanes {
  static constexpr int kVectors = kVectors_, kWidth = kVectors * kLanes<T>;
  static constexpr bool kAcross = kAcross_;

  int group, channel;  // of the first lane
  int live;            // how many lanes hold a real channel

  static int64_t blocks(int groups, int channels) {
    return int64_t(kAcross ? channels : groups) * ceil_div(kAcross ? groups : channels, kWidth);
  }

  Lanes(int64_t block, int groups, int channels) {
    const int along = kAcross ? groups : channels, parts = ceil_div(along, kWidth);
    const int first = block % parts * kWidth, other = block / parts;
    group = kAcross ? first : other, channel = kAcross ? other : first;
    live = lesser(kWidth, along - first);
  }

  int group_of(int lane) const { return group + kAcross * lane; }
  int channel_of(int lane) const { return channel + !kAcross * lane; }
};

template <class T>
struct Tag {
  using type = T;
};

// Calls body(Tag<Lanes>) with the lanes that suit groups of this many channels.
template <class T, class Body>
void with_lanes(int groups, int channels, Body&& body) {
  if (2 * channels <= kLanes<T> && groups > channels) {
    return groups > kLanes<T> ? body(Tag<Lanes<T, 2, true>>{}) : body(Tag<Lanes<T, 1, true>>{});
  }
  channels > kLanes<T> ? body(Tag<Lanes<T, 2, false>>{}) : body(Tag<Lanes<T, 1, false>>{});
}

// One round of a transposition: rows kStep apart swap their off-diagonal blocks of kStep lanes.
template <class T, int kStep, int... kLane>
KY_INLINE void swap_blocks(Vec<T>* rows, std::integer_sequence<int, kLane...> lanes) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i & kStep) continue;
    const Vec<T> a = rows[i], b = rows[i + kStep];
    rows[i] = shuffle<(kLane & kStep ? kLanes<T> + kLane - kStep : kLane)...>(a, b);
    rows[i + kStep] = shuffle<(kLane & kStep ? kLanes<T> + kLane : kLane + kStep)...>(a, b);
  }
  if constexpr (kStep > 1) swap_blocks<T, kStep / 2>(rows, lanes);
}

// to(column)[row] = from(row)[column], for at most kLanes of each.
template <class T, class From, class To>
KY_INLINE void transpose(int rows, int columns, From&& from, To&& to) {
  if (rows < kLanes<T> || columns < kLanes<T>) {
    for (int row = 0; row < rows; ++row) {
      const T* values = from(row);
      for (int column = 0; column < columns; ++column) to(column)[row] = values[column];
    }
    return;
  }
  Vec<T> block[kLanes<T>];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) block[i] = load<T>(from(i));
  swap_blocks<T, kLanes<T> / 2>(block, std::make_integer_sequence<int, kLanes<T>>{});
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) store<T>(to(i), block[i]);
}

// An image batch with its channels last, so that a tap is a run of them, and then one pixel that
// stands for everything outside. A tile may read past a run's end; those lanes are dropped. For
// lanes across groups, a pixel is [channel][group].
template <class T, bool kAcross>
class ChannelsLast {
 public:
  static constexpr int kRun = 64;

  // read(image, group, channel, at, count, buffer) returns `count` <= kRun values of a plane. It
  // may put them in the buffer.
  template <class Read>
  ChannelsLast(int threads, int64_t images, int groups, int channels, int64_t plane, T outside,
               Read&& read)
      : groups_(groups),
        channels_(channels),
        size_(int64_t(groups) * channels),
        pixels_(images * plane),
        data_((pixels_ + 1) * size_ + kSlack) {
    prefer_huge_pages<T>(data_, pixels_ * size_);
    parallel_ranges(threads, pixels_, 16 * kRun, [&](int64_t begin, int64_t end) {
      T buffers[kLanes<T>][kRun];
      const T* runs[kLanes<T>];
      const int64_t size = size_;
      while (begin < end) {
        const int64_t image = begin / plane, at = begin % plane;
        const int count = std::min<int64_t>({kRun, plane - at, end - begin});
        Pixel next(0, 1, 1);  // counts through (group, channel), or (channel, group)
        for (int64_t first = 0; first < size; first += kLanes<T>) {
          const int rows = lesser<int64_t>(kLanes<T>, size - first);
          for (int i = 0; i < rows; ++i, next.advance(INT32_MAX, kAcross ? groups : channels)) {
            const int group = kAcross ? next.column : next.row;
            runs[i] = read(image, group, kAcross ? next.row : next.column, at, count, buffers[i]);
          }
          for (int p = 0; p < count; p += kLanes<T>) {
            T* to = data_ + (begin + p) * size + first;
            transpose<T>(
                rows, lesser(kLanes<T>, count - p), [&](int i) { return runs[i] + p; },
                [&](int i) { return to + i * size; });
          }
        }
        begin += count;
      }
    });
    std::fill_n(data_ + pixels_ * size_, size_ + kSlack, outside);
  }

  // Copies a dense NCHW tensor, with zeros outside.
  ChannelsLast(int threads, int64_t images, int groups, int channels, int64_t plane,
               const T* source)
      : ChannelsLast(threads, images, groups, channels, plane, 0,
                     [=](int64_t image, int group, int channel, int64_t at, int, T*) {
                       return source + ((image * groups + group) * channels + channel) * plane + at;
                     }) {}

  // Where a channel lies within a pixel.
  int64_t channel_offset(int64_t group, int64_t channel) const {
    return kAcross ? channel * groups_ + group : group * channels_ + channel;
  }
  const T* pixel(int64_t number) const { return data_ + number * size_; }
  // The number of the pixel that stands for the padding.
  int64_t outside() const { return pixels_; }

 private:
  static constexpr int kSlack = 2 * kLanes<T>;
  int64_t groups_, channels_, size_, pixels_;
  Buffer<T> data_;
};

// A run's values for vector `v` of a tile's row: one for all lanes, or each group's own.
template <class Lanes, class T>
KY_INLINE Vec<T> for_lanes(const T* run, int v) {
  return Lanes::kAcross ? load(run + v * kLanes<T>) : splat(*run);
}

}  // namespace
}  // namespace kernelyard::addernet
