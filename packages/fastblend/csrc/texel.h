// How the matcher stores one level of a pyramid: its images and its field.
//
// An image holds a guide's channels and then a style's, with a border of zeros as wide as the
// largest patch's radius. Its type T is float, or uint8_t. In 8 bits a pixel is a Texel, or a
// WideTexel if the guide has more than four channels.
#pragma once

#include "patches.h"

namespace kernelyard::fastblend {

constexpr int kMaxMatchSide = INT16_MAX;  // so that a Spot can name any pixel
constexpr int kMaxMatchPatch = 127;       // so that a patch's squared 8-bit differences fit 32 bits
constexpr int kMaxWidePatch = 73;         // the same for twelve channels
constexpr int kPackedChannels = 4;        // of a Texel's guide, and of its style

// A pixel of an 8-bit image, a byte for each channel. Unused channels are zero.
struct alignas(8) Texel {
  uint32_t guide, style;
};

// The same with a guide of up to twelve channels. One load still fetches it.
struct alignas(16) WideTexel {
  uint32_t guide[3], style;
};

// Returns `sum` plus the squared distance between two colours of four bytes each.
KY_INLINE uint32_t squared_distance(uint32_t a, uint32_t b, uint32_t sum = 0) {
#ifdef __CUDA_ARCH__
  const uint32_t differences = __vabsdiffu4(a, b);
  return __dp4a(differences, differences, sum);
#else
  for (int shift = 0; shift < 32; shift += 8) {
    const int difference = int(a >> shift & 0xff) - int(b >> shift & 0xff);
    sum += difference * difference;
  }
  return sum;
#endif
}

// Returns `sum` plus the squared distance between two pixels' guides.
KY_INLINE uint32_t guide_distance(Texel a, Texel b, uint32_t sum = 0) {
  return squared_distance(a.guide, b.guide, sum);
}

KY_INLINE uint32_t guide_distance(WideTexel a, WideTexel b, uint32_t sum = 0) {
  for (int word = 0; word < 3; ++word) sum = squared_distance(a.guide[word], b.guide[word], sum);
  return sum;
}

// An entry of a field: the centre of the source patch that a target pixel is matched to.
struct alignas(4) Spot {
  int16_t row, column;

  KY_INLINE bool operator==(Spot other) const { return bits() == other.bits(); }
  KY_INLINE uint32_t bits() const { return uint16_t(row) | uint32_t(uint16_t(column)) << 16; }
};

// The sizes of one level of a pyramid.
struct Level : Frames {
  int guide_channels;  // as stored, so also the index of the style's first channel

  KY_INLINE int style_channels() const { return channels - guide_channels; }
  // For 8-bit images: whether a pixel is a WideTexel.
  KY_INLINE bool is_wide() const { return channels == sizeof(WideTexel); }
  // The pixel of the image that is nearest to this position.
  KY_INLINE Spot clamped(int row, int column) const {
    return {int16_t(clamp(row, 0, height - 1)), int16_t(clamp(column, 0, width - 1))};
  }
  // The offset in an image of the top left pixel of the patch with this centre.
  KY_INLINE int64_t corner(int64_t item, int row, int column) const {
    return offset(item, {row - radius, column - radius});
  }
};

}  // namespace kernelyard::fastblend
