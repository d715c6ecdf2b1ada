// The tensors of rasterization, and its kernels' declarations.
#pragma once

#include <type_traits>

#include "blend.h"
#include "tiles.h"

namespace kernelyard::splats {

constexpr int kMaxPassChannels = 32;

// Calls body(width, first) for each pass over the channels, with the pass's width as a constant.
template <class Body>
void for_channel_passes(int channels, Body&& body) {
  for (int first = 0; first < channels; first += kMaxPassChannels) {
    const int left = channels - first;
    if (left <= 3) {
      body(std::integral_constant<int, 3>{}, first);
    } else if (left == 4) {
      body(std::integral_constant<int, 4>{}, first);
    } else if (left <= 8) {
      body(std::integral_constant<int, 8>{}, first);
    } else if (left <= 16) {
      body(std::integral_constant<int, 16>{}, first);
    } else {
      body(std::integral_constant<int, kMaxPassChannels>{}, first);
    }
  }
}

// A tile's run of the indices.
struct List {
  int begin, length;
  bool broken;  // its range was out of bounds
};

// A square of pixels that share a list: a tile, or a part of a tile that is larger than kPatch.
struct Patch {
  int image, left, top, right, bottom;
  List list;
};

// What blending reads, in both directions.
struct Scene {
  Screen screen;
  Dialect dialect;
  int gaussians, channels, entries;
  int across;  // patches on a tile's side
  Splats splats;
  Columns background;  // a row for each image, or null
  const int* ranges;   // [tiles, 2]
  const int* indices;  // [entries]
  IndexFlag flag;

  // Packed splats come with our own lists, which are sound and do not overlap.
  KY_INLINE bool own_lists() const { return splats.packed; }

  KY_INLINE int patches() const { return screen.tiles() * across * across; }

  KY_INLINE List list(int patch) const {
    const int64_t tile = across == 1 ? patch : patch / (across * across);
    const int begin = ranges[2 * tile], end = ranges[2 * tile + 1];
    if (end <= begin) return {};
    if (begin >= 0 && end <= entries) return {begin, end - begin, false};
    if (!own_lists()) flag.raise(kRanges);  // binning has reported its own overflow
    return {0, 0, true};
  }

  KY_INLINE Patch patch(int number) const {
    unsigned tile = number, x = 0, y = 0;
    if (across > 1) x = tile % across, y = tile / across % across, tile /= across * across;
    const unsigned line = tile / screen.columns, image = line / screen.rows;
    const int left = (tile - line * screen.columns) * screen.tile;
    const int top = (line - image * screen.rows) * screen.tile;
    return {int(image),
            left + int(x) * kPatch,
            top + int(y) * kPatch,
            lesser(left + screen.tile, screen.width),
            lesser(top + screen.tile, screen.height),
            list(number)};
  }

  // Whether a list's entry is a Gaussian's row. If it is not, this raises the index flag.
  KY_INLINE bool accepts(int gaussian) const {
    if (in_range(gaussian, gaussians)) return true;
    flag.raise(kIndices);
    return false;
  }

  template <int kWidth>
  KY_INLINE void read_color(int gaussian, int first_channel, float (&color)[kWidth]) const {
    const float* source = splats.colors[gaussian] + first_channel;
    if constexpr (kWidth <= 4) {
      if (splats.packed_colors) {
        const Quad quad = *reinterpret_cast<const Quad*>(source);
        for (int c = 0; c < kWidth; ++c) color[c] = quad.at[c];
        return;
      }
    }
    for (int c = 0; c < kWidth; ++c) color[c] = first_channel + c < channels ? source[c] : 0.f;
  }

  // The number, in all the images, of the pixel at (x, y) in a patch, or -1 for one past the edge.
  KY_INLINE int64_t pixel(const Patch& patch, int x, int y) const {
    x += patch.left, y += patch.top;
    if (x >= patch.right || y >= patch.bottom) return -1;
    return (int64_t(patch.image) * screen.height + y) * screen.width + x;
  }

  KY_INLINE float background_at(const Patch& patch, int channel) const {
    return background.data ? background[patch.image][channel] : 0.f;
  }
};

// What a GPU's forward pass can leave for the backward one. cuda/stretches.cuh explains it.
struct Stretch;
struct Stretches {
  Stretch* spans;  // [slots]; null if there are none
  Quad* pixels;    // [slots, 64]: the colour so far and the transmittance, where a stretch ends
  int* further;    // how many slots are in use, beside the first `firsts`
  int firsts, slots, visits;
  const float* image;
};

// A patch whose list is broken comes out as NaN, and passes no gradient.
struct Rasterize {
  Scene scene;
  float* colors;         // [pixels, channels]
  float* alphas;         // [pixels]
  float* transmittance;  // [pixels]; 1 - alpha would have lost the digits that the gradient needs
  int* counts;           // [pixels]: how much of the list lies up to the last entry blended
  // Blending may leave a block of pixels once none of them has more transmittance than this.
  float covered = 0;
  Stretches* stretches = nullptr;  // on the host; if it is given, a GPU may fill it in

  template <int kWidth>
  KY_INLINE void write(const Patch& patch, int64_t pixel, int first_channel,
                       const Composite<float, int, kWidth>& result) const {
    const float left = patch.list.broken ? NAN : fabsf(result.transmittance);
    for (int c = 0; c < kWidth; ++c) {
      const int channel = first_channel + c;
      if (channel >= scene.channels) break;
      colors[pixel * scene.channels + channel] =
          result.color[c] + left * scene.background_at(patch, channel);
    }
    if (first_channel) return;
    alphas[pixel] = 1 - left;
    transmittance[pixel] = left;
    counts[pixel] = result.count;
  }
};

struct RasterizeBackward {
  Scene scene;
  const float* transmittance;
  const int* counts;
  const float* grad_image;   // [pixels, channels], or null for zeros
  const float* grad_alphas;  // [pixels], or null for zeros
  Splats grads;
  float* absgrad;  // [gaussians, 2], or null
  bool repeatable;
  Stretches stretches{};

  template <int kWidth>
  KY_INLINE Unblend<float, int, kWidth> read(const Patch& patch, int64_t pixel,
                                             int first_channel) const {
    Unblend<float, int, kWidth> state{};
    if (pixel < 0) return state;
    state.count = counts[pixel];
    state.transmittance = transmittance[pixel];
    state.behind = grad_alphas && !first_channel ? -grad_alphas[pixel] : 0.f;
    for (int c = 0; c < kWidth; ++c) {
      const int channel = first_channel + c;
      if (!grad_image || channel >= scene.channels) break;
      state.grad[c] = grad_image[pixel * scene.channels + channel];
      state.behind += state.grad[c] * scene.background_at(patch, channel);
    }
    const bool sound = state.count >= 0 && state.count <= patch.list.length;
    if (!sound) scene.flag.raise(kCounts);
    return sound && state.count ? state : Unblend<float, int, kWidth>{};
  }

  // Whether a patch can be passed over. A user's counts must be checked even for an empty list.
  KY_INLINE bool is_idle(const List& list) const { return !list.length && scene.own_lists(); }

  // Where a slot of Gradients is added; null drops it.
  KY_INLINE Columns target(int slot, int width, int first_channel) const {
    const auto part = [](Columns whole, int column) {
      return Columns{whole.data ? whole.data + column : nullptr, whole.stride};
    };
    if (slot < kOpacitySlot) return part(grads.conics, slot);
    if (slot == kOpacitySlot) return grads.opacities;
    const int last = slot - mean_slot(width), channel = first_channel + slot - kColorSlot;
    if (last >= 0) return last < 2 ? part(grads.means, last) : part({absgrad, 2}, last - 2);
    return channel < scene.channels ? part(grads.colors, channel) : Columns{};
  }

  // Calls body(columns) for each whole tensor of results.
  template <class Body>
  void for_results(Body&& body) const {
    body(grads.means), body(grads.conics);
    if (!grads.packed) body(grads.opacities);
    if (grads.colors.stride == scene.channels) body(grads.colors);  // else inside the packed rows
    if (absgrad) body(Columns{absgrad, 2});
  }
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Rasterize& job);
void run(const Cuda& cuda, const Rasterize& job);

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const RasterizeBackward& job);
void run(const Cuda& cuda, const RasterizeBackward& job);

}  // namespace kernelyard::splats
