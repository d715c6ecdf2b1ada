// Remapping a style through a field. Each patch that covers a pixel casts a vote for its value.
#pragma once

#include <type_traits>

#include "texel.h"

namespace kernelyard::fastblend {

// Calls body(voter, from) for each vote on the pixel `at`. `voter` is the index of the field entry
// whose patch covers `at`, and `from` is the source pixel that this patch lays over it.
template <class Body>
KY_INLINE void for_votes(const Level& level, const Spot* field, int64_t item, Point at,
                         Body&& body) {
  constexpr int kUsualRadius = 2;
  const int radius = level.radius, top = at.row - radius, left = at.column - radius;
  const auto cast_vote = [&](int64_t cell, int row, int column) {
    const Spot match = field[cell];
    const Point from{match.row + at.row - row, match.column + at.column - column};
    if (level.in_image(from)) body(cell, from);
  };
  // The usual patch, away from the edges, gets loops of a fixed length that can be unrolled.
  if (radius == kUsualRadius && level.in_image({top, left}) &&
      level.in_image({at.row + radius, at.column + radius})) {
    int64_t cell = level.cell(item, {top, left});
    for (int y = 0; y <= 2 * kUsualRadius; ++y, cell += level.width) {
      for (int x = 0; x <= 2 * kUsualRadius; ++x) {
        cast_vote(cell + x, at.row + y - kUsualRadius, at.column + x - kUsualRadius);
      }
    }
    return;
  }
  // Keep these bounds as coordinates. If they are offsets, as in max(-radius, -column), CUDA 13.0
  // folds them into a three-way maximum for Hopper and loses a sign.
  for (int y = greater(top, 0); y <= lesser(at.row + radius, level.height - 1); ++y) {
    const int64_t first = level.cell(item, {y, 0});
    for (int x = greater(left, 0); x <= lesser(at.column + radius, level.width - 1); ++x) {
      cast_vote(first + x, y, x);
    }
  }
}

// Sets the target's style to the plain mean of the votes from the source's.
template <class T>
struct Vote {
  Level level;
  const T* source;
  const Spot* field;
  T* target;

  KY_INLINE int border() const { return 0; }

  KY_INLINE void operator()(int64_t item, Point at) const {
    T* to = target + level.offset(item, at) + level.guide_channels;
    const T* source_origin = source + level.offset(item, {0, 0});
    if constexpr (std::is_same_v<T, float>) {
      for (int c = 0; c < level.style_channels(); ++c) {
        float sum = 0, count = 0;
        for_votes(level, field, item, at, [&](int64_t, Point from) {
          sum += source[level.offset(item, from) + level.guide_channels + c];
          ++count;
        });
        to[c] = sum / greater(count, 1.f);
      }
    } else {
      // `even` sums channels 0 and 2, and `odd` sums 1 and 3, each in 32 bits of its own.
      uint64_t even = 0, odd = 0;
      uint32_t count = 0, packed = 0;
      const uint32_t* styles =
          reinterpret_cast<const uint32_t*>(source_origin + level.guide_channels);
      const int words = level.channels / kPackedChannels;  // in a pixel
      for_votes(level, field, item, at, [&](int64_t, Point from) {
        const uint32_t style =
            styles[int64_t(from.row * level.padded_width() + from.column) * words];
        const uint64_t spread = uint64_t(style >> 16) << 32 | style;
        even += spread & 0xff'000000ff;
        odd += spread >> 8 & 0xff'000000ff;
        ++count;
      });
      const uint32_t sums[] = {uint32_t(even), uint32_t(odd), uint32_t(even >> 32),
                               uint32_t(odd >> 32)};
      for (int c = 0; c < kPackedChannels && count; ++c) {
        packed |= (sums[c] + count / 2) / count << 8 * c;
      }
      *reinterpret_cast<uint32_t*>(to) = packed;
    }
  }
};

// The last vote, whose result is in floats. With `errors`, a vote's weight falls with its patch's
// error and with the distance between the guides at the pixel itself. A pixel's trust is the mean
// weight of its votes.
//
// Pixel is float, Texel or WideTexel. With kDeep the votes are not the source's 8-bit style, but
// the floats that it was rounded from.
template <class Pixel, bool kDeep = false>
struct Blend {
  static constexpr bool kPacked = !std::is_same_v<Pixel, float>;

  Level level;
  const Pixel *source, *target;
  const float* deep_style;  // [batch, height, width, channels]
  const Spot* field;
  const float* errors;              // of the field; if null, every vote has the weight 1
  float per_error, per_difference;  // scale the error and the distance to mean squared levels
  int channels;                     // of the result
  float* result;                    // [batch, height, width, channels]
  float* trust;                     // [batch, height, width], or null

  KY_INLINE int border() const { return 0; }

  KY_INLINE void operator()(int64_t item, Point at) const {
    const int stride = kPacked ? 1 : level.channels;  // from a pixel to the next, in Pixels
    const int64_t cell = level.cell(item, at);
    const int64_t origin =
        (item * level.padded_height() + level.pad) * level.padded_width() + level.pad;
    const Pixel* target_pixel =
        target + (origin + at.row * level.padded_width() + at.column) * stride;
    const Pixel* source_origin = source + origin * stride;
    // Four channels at a time, so that their sums stay in registers.
    for (int first = 0; first < channels; first += kPackedChannels) {
      float sums[kPackedChannels] = {}, total_weight = 0, count = 0;
      for_votes(level, field, item, at, [&](int64_t voter, Point from) {
        const int place = from.row * level.padded_width() + from.column;
        const Pixel* pixel = source_origin + int64_t(place) * stride;
        float distance = 0, style[kPackedChannels];
        const auto read_style = [&](const float* values) {
          for (int c = 0; c < kPackedChannels; ++c) {
            style[c] = first + c < channels ? values[first + c] : 0;
          }
        };
        if constexpr (kPacked) {
          const Pixel texel = *pixel;
          distance = guide_distance(texel, *target_pixel);
          for (int c = 0; c < kPackedChannels; ++c) style[c] = texel.style >> 8 * c & 0xff;
          if constexpr (kDeep) read_style(deep_style + level.cell(item, from) * channels);
        } else {
          for (int c = 0; errors && c < level.guide_channels; ++c)
            distance += (pixel[c] - target_pixel[c]) * (pixel[c] - target_pixel[c]);
          read_style(pixel + level.guide_channels);
        }
        float weight = 1;
        if (errors) {
          weight = 1 / (1 + per_error * errors[voter] + per_difference * distance);
          weight *= weight;
        }
        for (int c = 0; c < kPackedChannels; ++c) sums[c] += weight * style[c];
        total_weight += weight;
        ++count;
      });
      for (int c = 0; c < kPackedChannels; ++c) {
        if (first + c < channels)
          result[cell * channels + first + c] = total_weight == 0 ? 0 : sums[c] / total_weight;
      }
      if (trust) trust[cell] = total_weight / greater(count, 1.f);
    }
  }
};

}  // namespace kernelyard::fastblend
