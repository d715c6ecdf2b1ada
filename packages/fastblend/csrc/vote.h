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
      const Texel* texels = reinterpret_cast<const Texel*>(source_origin);
      for_votes(level, field, item, at, [&](int64_t, Point from) {
        const uint32_t style = texels[from.row * level.padded_width() + from.column].style;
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
template <class T>
struct Blend {
  Level level;
  const T *source, *target;
  const Spot* field;
  const float* errors;              // of the field; if null, every vote has the weight 1
  float per_error, per_difference;  // scale the error and the distance to mean squared levels
  int channels;                     // of the result
  float* result;                    // [batch, height, width, channels]
  float* trust;                     // [batch, height, width], or null

  KY_INLINE int border() const { return 0; }

  KY_INLINE void operator()(int64_t item, Point at) const {
    constexpr bool kPacked = !std::is_same_v<T, float>;
    const int guides = kPacked ? kPackedChannels : level.guide_channels;
    const int64_t cell = level.cell(item, at);
    const T* target_pixel = target + level.offset(item, at);
    const T* source_origin = source + level.offset(item, {0, 0});
    // Four channels at a time, so that their sums stay in registers.
    for (int first = 0; first < channels; first += kPackedChannels) {
      float sums[kPackedChannels] = {}, total_weight = 0, count = 0;
      for_votes(level, field, item, at, [&](int64_t voter, Point from) {
        const int place = from.row * level.padded_width() + from.column;
        float guide_distance = 0, style[kPackedChannels];
        if constexpr (kPacked) {
          const Texel texel = reinterpret_cast<const Texel*>(source_origin)[place];
          guide_distance =
              squared_distance(texel.guide, reinterpret_cast<const Texel*>(target_pixel)->guide);
          for (int c = 0; c < kPackedChannels; ++c) style[c] = texel.style >> 8 * c & 0xff;
        } else {
          const float* pixel = source_origin + int64_t(place) * level.channels;
          for (int c = 0; errors && c < guides; ++c)
            guide_distance += (pixel[c] - target_pixel[c]) * (pixel[c] - target_pixel[c]);
          for (int c = 0; c < kPackedChannels; ++c) {
            style[c] = first + c < channels ? pixel[guides + first + c] : 0;
          }
        }
        float weight = 1;
        if (errors) {
          weight = 1 / (1 + per_error * errors[voter] + per_difference * guide_distance);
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
