// The tensors that binning and blending share, and the checks on them.
#pragma once

#include <array>

#include "../raster.h"
#include "screen.h"

namespace kernelyard::splats {

// The fields of the Python class Dialect.
using DialectFields = std::tuple<float, float, float, bool, bool>;

inline Dialect make_dialect(const DialectFields& fields) {
  const auto [center, max_alpha, min_transmittance, through_cap, logits] = fields;
  if (!std::isfinite(center)) fail("dialect.pixel_center: expected a finite number, got ", center);
  if (!(max_alpha > 0 && max_alpha < 1)) {
    fail("dialect.max_alpha: expected a number between 0 and 1, got ", max_alpha);
  }
  // The gradient divides its way back from the last transmittance, which must not underflow.
  if (!(min_transmittance >= 1e-20f && min_transmittance < 1)) {
    fail("dialect.min_transmittance: expected 1e-20 to 1, got ", min_transmittance);
  }
  constexpr float kRounding = 2e-5f;
  return {center,
          max_alpha,
          min_transmittance,
          through_cap ? INFINITY : max_alpha,
          log2f(max_alpha) - kRounding,
          logits};
}

// means2d, conics, colors, opacities
using SplatTensors = std::array<MaybeTensor, 4>;
// means2d, splats, and the colours if they are not packed
using PackedTensors = std::array<MaybeTensor, 3>;
// The packed floats that are drawn: from which, and how many.
using PackedChannels = std::pair<int, int>;
// image, alphas, transmittance, counts. In the backward pass, the first two are gradients.
using ImageTensors = std::array<MaybeTensor, 4>;

// Fills in a Scene. The first tensor that has an axis sets its size, and the rest must agree.
struct Operands {
  static constexpr int64_t kMaxChannels = 1 << 16;

  const Call& call;
  Size size;
  Batch sets, images;  // the leading axes of the Gaussians' tensors, and of the images
  Dim count{"N"}, channels{"D", kMaxChannels}, entries{"M"};
  Scene scene{};

  Operands(const Call& call, Size size, const DialectFields& dialect) : call(call), size(size) {
    scene.screen = make_screen(1, size);
    scene.across = ceil_div(scene.screen.tile, kPatch);
    scene.dialect = make_dialect(dialect);
    scene.flag = call.flag();
  }

  template <class T = float, class Given, class... Row>
  T* per_gaussian(const Given& tensor, const char* name, Row&&... row) {
    return call.get<T>(tensor, name, sets, {count, row...});
  }

  template <class T, class Given, class... Row>
  T* per_pixel(const Given& tensor, const char* name, Row&&... row) {
    return call.get<T>(tensor, name, images, {scene.screen.height, scene.screen.width, row...});
  }

  Columns colors(const MaybeTensor& tensor) {
    float* data = per_gaussian(tensor, "colors", channels);
    if (tensor && channels < 1) fail("colors: expected at least one channel");
    return {data, int(channels)};
  }

  // The Gaussians, or their gradients, as a tensor for each field.
  Splats separate(const SplatTensors& tensors) {
    const auto& [means2d, conics, given_colors, opacities] = tensors;
    Splats splats{{per_gaussian(means2d.value(), "means2d", 2), 2},
                  {per_gaussian(conics, "conics", 3), 3},
                  {},
                  colors(given_colors),
                  false,
                  false};
    splats.opacities = {per_gaussian(opacities, "opacities"), 1};
    return splats;
  }

  // The same, as the packed rows of projection.
  Splats packed(const PackedTensors& tensors, PackedChannels drawn) {
    const auto& [means2d, packed_rows, own_colors] = tensors;
    float* means = per_gaussian(means2d.value(), "means2d", 2);
    float* rows = per_gaussian(packed_rows.value(), "splats", kPackedFloats);
    const auto from = [&](int column) {
      return Columns{rows ? rows + column : nullptr, kPackedFloats};
    };
    const auto [first, number] = drawn;
    if (!own_colors) {
      if (first < kPackedColor || number < 1 || number > kPackedFloats - first) {
        fail("channels: expected a part of the packed colour and depth");
      }
      channels.size = number;
    }
    return {{means, 2},
            from(0),
            from(kPackedOpacity),
            own_colors ? colors(own_colors) : from(first),
            true,
            !own_colors && first == kPackedColor};
  }

  int* ranges(const Tensor& tensor) {
    int* data =
        call.get<int>(tensor, "ranges", images, {scene.screen.rows, scene.screen.columns, 2});
    scene.screen = make_screen(images.size(), size);
    scene.gaussians = count_rows("means2d", sets, count), scene.channels = channels;
    scene.ranges = data;
    return data;
  }

  int* indices(const Tensor& tensor) {
    int* data = call.get<int>(tensor, "indices", {entries});
    scene.indices = data, scene.entries = entries;
    return data;
  }

  void background(const MaybeTensor& tensor) {
    scene.background = background_of(call, tensor, images, channels);
  }

  float* absgrad(const MaybeTensor& tensor) {
    // An absolute value does not add up over passes.
    if (tensor && channels > kMaxPassChannels) {
      fail("absgrad: colors may have at most ", kMaxPassChannels, " channels, got ", channels);
    }
    return per_gaussian(tensor, "absgrad", 2);
  }
};

}  // namespace kernelyard::splats
