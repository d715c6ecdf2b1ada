// Setting up one level of a pyramid: its images, and its first field.
#pragma once

#include <type_traits>

#include "random_bits.h"
#include "texel.h"

namespace kernelyard::fastblend {

// The type in which values of type T are added up.
template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, float>, float, uint64_t>;

// In 8 bits, the mean is rounded to the nearest level.
template <class T>
KY_INLINE T mean_of(SumOf<T> sum, uint64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    return sum / float(count);
  } else {  // a 32-bit division is far quicker, and serves unless the sum is huge
    return sum >> 31 ? (sum + count / 2) / count : uint32_t(sum + count / 2) / uint32_t(count);
  }
}

KY_INLINE float amplified(float level, float gain) { return level * gain; }

// In 8 bits it clips at white, as a camera does.
KY_INLINE uint8_t amplified(uint8_t level, float gain) {
  return greater(lesser(fmaf(level, gain, 0.5f), 255.f), 0.f);
}

// Makes a level's image from full-size pictures, by adaptive average pooling.
template <class T>
struct Shrink {
  Level level;
  int full_height, full_width;
  int given_channels[2];  // of each of the pictures below
  const T* given[2];      // the full-size guide, and the style or null
  const float* gains;     // [batch, the guide's channels] that multiply the guide, or null
  T* result;

  KY_INLINE int border() const { return level.pad; }

  KY_INLINE void operator()(int64_t item, Point at) const {
    T* to = result + level.offset(item, at);
    // The box of full-size pixels that this one covers. In the border it is empty.
    const unsigned height = level.height, width = level.width;
    Box box{};
    if (level.in_image(at)) {
      const int top = at.row * full_height / height, left = at.column * full_width / width;
      box = {(item * full_height + top) * full_width + left,
             int(ceil_div((at.row + 1) * full_height, height) - top),
             int(ceil_div((at.column + 1) * full_width, width) - left)};
    }
    const float* own_gains = gains ? gains + item * given_channels[0] : nullptr;
    fill(to, level.guide_channels, given[0], given_channels[0], box, own_gains);
    fill(to + level.guide_channels, level.style_channels(), given[1], given_channels[1], box,
         nullptr);
  }

 private:
  struct Box {
    int64_t first_pixel;
    int rows, columns;
  };

  // Writes `stored` channels: the means of a picture's `channels` over the box, and then zeros.
  KY_INLINE void fill(T* to, int stored, const T* picture, int channels, Box box,
                      const float* own_gains) const {
    if (!picture || !box.rows) channels = 0;
    // Four channels at a time, so that their loads overlap, and 8-bit ones leave in one store.
    for (int first = 0; first < stored; first += kPackedChannels) {
      SumOf<T> sums[kPackedChannels] = {};
      for (int64_t y = 0; first < channels && y < box.rows; ++y) {
        const T* from = picture + (box.first_pixel + y * full_width) * channels + first;
        for (int x = 0; x < box.columns; ++x, from += channels) {
          for (int c = 0; c < kPackedChannels; ++c) sums[c] += first + c < channels ? from[c] : 0;
        }
      }
      const int count = box.rows * box.columns;
      uint32_t word = 0;
      for (int c = 0; c < kPackedChannels; ++c) {
        T mean = 0;
        if (first + c < channels) {
          mean = count == 1 ? T(sums[c]) : mean_of<T>(sums[c], count);
          if (own_gains) mean = amplified(mean, own_gains[first + c]);
        }
        if constexpr (std::is_same_v<T, float>) {
          if (first + c < stored) to[first + c] = mean;
        } else {
          word |= uint32_t(mean) << 8 * c;
        }
      }
      if constexpr (!std::is_same_v<T, float>) *reinterpret_cast<uint32_t*>(to + first) = word;
    }
  }
};

// Makes a level's first field by doubling the coarser level's. The coarsest level has none to
// double, and starts from the identity or at random.
struct Start {
  Level level;
  const Spot* coarse;  // null at the coarsest level
  int coarse_height, coarse_width;
  bool random;
  bool stretch;  // whether to reach an odd side as FastBlend does, which shifts the matches
  uint32_t seed;
  Spot* result;

  KY_INLINE int border() const { return 0; }

  KY_INLINE void operator()(int64_t item, Point at) const {
    Point match = at;
    if (coarse) match = enlarged(item, at);
    if (!coarse && random)
      match =
          random_point(random_bits<uint32_t>(seed, at.row, at.column), level.height, level.width);
    result[level.cell(item, at)] = level.clamped(match.row, match.column);
  }

 private:
  // A pixel's match, if it moves twice as far as the coarse pixel over it does.
  KY_INLINE Point doubled(int64_t item, int row, int column) const {
    const int y = lesser(row / 2, coarse_height - 1), x = lesser(column / 2, coarse_width - 1);
    const Spot spot = coarse[(item * coarse_height + y) * coarse_width + x];
    return {2 * (spot.row - y) + row, 2 * (spot.column - x) + column};
  }

  // The doubled field, stretched bilinearly if that is wanted and its size is not the level's.
  // Positions are integers in units of 1 / row_unit and 1 / column_unit of a pixel, so that
  // truncating the result is exact.
  KY_INLINE Point enlarged(int64_t item, Point at) const {
    const int rows = 2 * coarse_height, columns = 2 * coarse_width;
    if (!stretch || (rows == level.height && columns == level.width)) {
      return doubled(item, at.row, at.column);
    }
    const int row_unit = 2 * level.height, column_unit = 2 * level.width;
    const int y = clamp((2 * at.row + 1) * rows - level.height, 0, (rows - 1) * row_unit);
    const int x =
        clamp((2 * at.column + 1) * columns - level.width, 0, (columns - 1) * column_unit);
    int64_t row = 0, column = 0;
    for (int corner = 0; corner < 4; ++corner) {
      const int below = corner / 2, right = corner % 2;
      const int64_t weight = int64_t(below ? y % row_unit : row_unit - y % row_unit) *
                             (right ? x % column_unit : column_unit - x % column_unit);
      const Point value = doubled(item, lesser(y / row_unit + below, rows - 1),
                                  lesser(x / column_unit + right, columns - 1));
      row += weight * value.row;
      column += weight * value.column;
    }
    return {int(row / (int64_t(row_unit) * column_unit)),
            int(column / (int64_t(row_unit) * column_unit))};
  }
};

}  // namespace kernelyard::fastblend
