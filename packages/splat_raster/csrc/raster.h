// The tensors of rasterization, and its kernels' declarations.
#pragma once

#include <type_traits>

#include "blend.h"
#include "tiles.h"

namespace kernelyard::splats {

constexpr int kMaxPassChannels = 8;

// Calls body(width, first) for each pass over the channels, with the pass's width as a constant.
template <class Body>
void for_channel_passes(int channels, Body&& body) {
  for (int first = 0; first < channels; first += kMaxPassChannels) {
    if (channels - first <= 3) {
      body(std::integral_constant<int, 3>{}, first);
    } else if (channels - first == 4) {
      body(std::integral_constant<int, 4>{}, first);
    } else {
      body(std::integral_constant<int, kMaxPassChannels>{}, first);
    }
  }
}

// One tile: where it is, and its list.
struct Tile {
  int image, left, top;
  const int* list;
  int length;
};

template <int kWidth>
struct Entry {
  Splat splat;
  float color[kWidth];
};

struct Scene {
  Screen screen;
  Dialect dialect;
  int gaussians, channels, entries;
  int background_stride;    // from one image to the next
  const float* means;       // [gaussians, 2]
  const float* conics;      // [gaussians, 3]
  const float* colors;      // [gaussians, channels]
  const float* opacities;   // [gaussians]
  const float* background;  // [channels] for each image, or null
  const int* ranges;        // [tiles, 2]
  const int* indices;       // [entries]
  IndexFlag flag;

  KY_INLINE Tile tile(int number) const {
    const int line = number / screen.columns();
    Tile tile{line / screen.rows(), number % screen.columns() * kTile, line % screen.rows() * kTile,
              indices, 0};
    const int begin = ranges[2 * int64_t(number)], end = ranges[2 * int64_t(number) + 1];
    if (end <= begin) return tile;
    if (begin < 0 || end > entries) {
      flag.raise(kRanges);
      return tile;
    }
    tile.list += begin;
    tile.length = end - begin;
    return tile;
  }

  KY_INLINE bool accepts(int gaussian) const {
    if (in_range(gaussian, gaussians)) return true;
    flag.raise(kIndices);
    return false;
  }

  template <int kWidth>
  KY_INLINE Entry<kWidth> read(int64_t gaussian, int first_channel) const {
    const float *mean = means + 2 * gaussian, *conic = conics + 3 * gaussian;
    Entry<kWidth> entry{{mean[0], mean[1], conic[0], conic[1], conic[2], opacities[gaussian]}, {}};
    const float* color = colors + gaussian * channels + first_channel;
    for (int c = 0; c < kWidth; ++c) entry.color[c] = first_channel + c < channels ? color[c] : 0.f;
    return entry;
  }

  // The pixel's number in all the images, or -1 for one past the edge.
  KY_INLINE int64_t pixel(const Tile& tile, int x, int y) const {
    x += tile.left, y += tile.top;
    if (x >= screen.width || y >= screen.height) return -1;
    return (int64_t(tile.image) * screen.height + y) * screen.width + x;
  }

  KY_INLINE float background_at(const Tile& tile, int channel) const {
    return background ? background[int64_t(tile.image) * background_stride + channel] : 0.f;
  }
};

struct Rasterize {
  Scene scene;
  float* colors;         // [pixels, channels]
  float* alphas;         // [pixels]
  float* transmittance;  // [pixels]; 1 - alpha would have lost the digits that the gradient needs
  int* counts;           // [pixels]: how much of the list lies up to the last entry blended

  template <int kWidth>
  KY_INLINE void write(const Tile& tile, int64_t pixel, int first_channel,
                       const Composite<float, int, kWidth>& result) const {
    for (int c = 0, channel = first_channel; c < kWidth && channel < scene.channels;
         ++c, ++channel) {
      colors[pixel * scene.channels + channel] =
          result.color[c] + result.transmittance * scene.background_at(tile, channel);
    }
    if (first_channel) return;
    alphas[pixel] = 1 - result.transmittance;
    transmittance[pixel] = result.transmittance;
    counts[pixel] = result.count;
  }
};

struct RasterizeBackward {
  Scene scene;
  const float* transmittance;
  const int* counts;
  const float* grad_image;   // [pixels, channels], or null for zeros
  const float* grad_alphas;  // [pixels], or null for zeros
  float *grad_means, *grad_conics, *grad_opacities, *grad_colors;
  float* absgrad;  // [gaussians, 2], or null

  template <int kWidth>
  KY_INLINE Unblend<float, int, kWidth> read(const Tile& tile, int64_t pixel,
                                             int first_channel) const {
    Unblend<float, int, kWidth> state{};
    if (pixel < 0) return state;
    state.count = counts[pixel];
    if (!in_range(state.count, tile.length + 1)) {
      scene.flag.raise(kCounts);
      state.count = 0;
    }
    if (state.count == 0) return state;
    state.transmittance = transmittance[pixel];
    float behind = grad_alphas && !first_channel ? -grad_alphas[pixel] : 0.f;
    for (int c = 0, channel = first_channel; c < kWidth; ++c, ++channel) {
      if (!grad_image || channel >= scene.channels) continue;
      state.grad[c] = grad_image[pixel * scene.channels + channel];
      behind += state.grad[c] * scene.background_at(tile, channel);
    }
    state.behind = behind * state.transmittance;
    return state;
  }

  // Gaussian g's share of a Gradients slot is added to base[g * stride]; a null base drops it.
  struct Target {
    float* base;
    int stride;
  };

  KY_INLINE Target target(int slot, int width, int first_channel) const {
    if (slot < kConicSlot) return {grad_means + slot, 2};
    if (slot < kOpacitySlot) return {grad_conics + slot - kConicSlot, 3};
    if (slot < kColorSlot) return {grad_opacities, 1};
    if (slot >= kColorSlot + width) return {absgrad + slot - kColorSlot - width, 2};
    const int channel = first_channel + slot - kColorSlot;
    return {channel < scene.channels ? grad_colors + channel : nullptr, scene.channels};
  }

  // Calls body(data, floats for each Gaussian) for each result.
  template <class Body>
  void for_results(Body&& body) const {
    body(grad_means, 2), body(grad_conics, 3), body(grad_opacities, 1);
    body(grad_colors, scene.channels);
    if (absgrad) body(absgrad, 2);
  }
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Rasterize& job);
void run(const Cuda& cuda, const Rasterize& job);

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const RasterizeBackward& job);
void run(const Cuda& cuda, const RasterizeBackward& job);

}  // namespace kernelyard::splats
