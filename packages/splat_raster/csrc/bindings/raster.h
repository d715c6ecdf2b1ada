// The checks on binning and blending. `draw` does both, from the packed rows of projection.
#pragma once

#include <pybind11/functional.h>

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

// Given a length, returns a new tensor of indices.
using Reserve = std::function<Tensor(int64_t)>;

// means2d, conics, colors, opacities
using SplatTensors = std::array<MaybeTensor, 4>;
// means2d, splats, and the colours if they are not packed
using PackedTensors = std::array<MaybeTensor, 3>;
// The packed floats that are drawn: from which, and how many.
using PackedChannels = std::pair<int, int>;
// image, alphas, transmittance, counts. In the backward pass, the first two are gradients.
using ImageTensors = std::array<MaybeTensor, 4>;

// The tensors that binning and blending take, and the shapes that they set.
struct Operands {
  static constexpr int64_t kMaxChannels = 1 << 16;

  const Call& call;
  Size size;
  Batch sets, images;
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

  template <class T, class... Row>
  T* per_pixel(const MaybeTensor& tensor, const char* name, Row&&... row) {
    return call.get<T>(tensor, name, images, {scene.screen.height, scene.screen.width, row...});
  }

  Columns colors(const MaybeTensor& tensor) {
    float* data = per_gaussian(tensor, "colors", channels);
    if (tensor && channels < 1) fail("colors: expected at least one channel");
    return {data, int(channels)};
  }

  // These two read the Gaussians, or their gradients.
  Splats separate(const SplatTensors& t) {
    Splats splats{{per_gaussian(t[0].value(), "means2d", 2), 2},
                  {per_gaussian(t[1], "conics", 3), 3},
                  {},
                  colors(t[2]),
                  false,
                  false};
    splats.opacities = {per_gaussian(t[3], "opacities"), 1};
    return splats;
  }

  Splats packed(const PackedTensors& t, PackedChannels drawn) {
    float* means = per_gaussian(t[0].value(), "means2d", 2);
    float* rows = per_gaussian(t[1].value(), "splats", kPackedFloats);
    const auto from = [&](int column) {
      return Columns{rows ? rows + column : nullptr, kPackedFloats};
    };
    const auto [first, number] = drawn;
    if (!t[2]) {
      if (first < kPackedColor || number < 1 || number > kPackedFloats - first) {
        fail("channels: expected a part of the packed colour and depth");
      }
      channels.size = number;
    }
    return {{means, 2},
            from(0),
            from(kPackedOpacity),
            t[2] ? colors(t[2]) : from(first),
            true,
            !t[2] && first == kPackedColor};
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
    scene.background =
        tensor && tensor->ndim <= 1
            ? Columns{call.get<float>(tensor, "background", {channels}), 0}
            : Columns{call.get<float>(tensor, "background", images, {channels}), int(channels)};
  }

  float* absgrad(const MaybeTensor& tensor) {
    // An absolute value does not add up over passes.
    if (tensor && channels > kMaxPassChannels) {
      fail("absgrad: colors may have at most ", kMaxPassChannels, " channels, got ", channels);
    }
    return per_gaussian(tensor, "absgrad", 2);
  }

  // Without `image_ids`, the Gaussians' leading axes must be the images.
  void bin(const int* radii, Columns depths, const int* image_ids, bool inria, int* ranges,
           std::optional<int> capacity, const Reserve& reserve, const Tensor& needed) {
    if (capacity && (*capacity < 0 || *capacity > kMaxRows)) {
      fail("capacity: expected 0 to ", kMaxRows, ", got ", *capacity);
    }
    const auto checked_reserve = [&](int64_t length) {
      entries.size = length;
      return indices(reserve(length));
    };
    call.submit(BinTiles{{scene.screen, scene.dialect, inria, scene.gaussians, int(count),
                          image_ids, radii, depths, scene.splats, scene.flag},
                         capacity.value_or(BinTiles::kExact),
                         checked_reserve,
                         ranges,
                         call.get<int64_t>(needed, "entries", {})});
  }

  Rasterize forward(const ImageTensors& t) {
    return {scene, per_pixel<float>(t[0].value(), "image", channels),
            per_pixel<float>(t[1].value(), "alphas", 1),
            per_pixel<float>(t[2].value(), "transmittance"),
            per_pixel<int>(t[3].value(), "counts")};
  }

  RasterizeBackward backward(const ImageTensors& t, Splats grads, const MaybeTensor& magnitudes,
                             bool repeatable) {
    return {scene,
            per_pixel<float>(t[2].value(), "transmittance"),
            per_pixel<int>(t[3].value(), "counts"),
            per_pixel<float>(t[0], "grad_image", channels),
            per_pixel<float>(t[1], "grad_alphas", 1),
            grads,
            absgrad(magnitudes),
            repeatable};
  }
};

inline void bin_tiles(const Call& call, const SplatTensors& splats, const Tensor& radii,
                      const Tensor& depths, const MaybeTensor& image_ids, Size size,
                      const DialectFields& dialect, const Tensor& ranges,
                      std::optional<int> capacity, const Reserve& reserve, const Tensor& entries) {
  if (splats[1].has_value() != splats[3].has_value()) {
    fail("conics, opacities: expected both or neither");
  }
  Operands in(call, size, dialect);
  in.scene.splats = in.separate(splats);
  const int* radii_data = in.per_gaussian<int>(radii, "radii", 2);
  const Columns depth_data{in.per_gaussian(depths, "depths"), 1};
  const int* ids = in.per_gaussian<int>(image_ids, "image_ids");
  if (!image_ids) in.images = in.sets;
  in.bin(radii_data, depth_data, ids, false, in.ranges(ranges), capacity, reserve, entries);
}

inline void rasterize(const Call& call, const SplatTensors& splats, const MaybeTensor& background,
                      const Tensor& ranges, const Tensor& indices, Size size,
                      const DialectFields& dialect, const MaybeTensor& absgrad,
                      const ImageTensors& images) {
  Operands in(call, size, dialect);
  in.scene.splats = in.separate(splats);
  in.ranges(ranges), in.indices(indices), in.background(background);
  in.absgrad(absgrad);  // refused now, rather than in the backward pass
  call.submit(in.forward(images));
}

inline void rasterize_backward(const Call& call, const SplatTensors& splats,
                               const MaybeTensor& background, const Tensor& ranges,
                               const Tensor& indices, Size size, const DialectFields& dialect,
                               const ImageTensors& images, const SplatTensors& grads,
                               const MaybeTensor& absgrad, bool repeatable) {
  Operands in(call, size, dialect);
  in.scene.splats = in.separate(splats);
  in.ranges(ranges), in.indices(indices), in.background(background);
  call.submit(in.backward(images, in.separate(grads), absgrad, repeatable));
}

// `images` allocates them, which is best done while the GPU is sorting.
inline void draw(const Call& call, const PackedTensors& splats, PackedChannels channels,
                 const MaybeTensor& background, Size size, const DialectFields& dialect,
                 const MaybeTensor& absgrad, const Tensor& radii, bool inria,
                 const std::function<ImageTensors()>& images, const Tensor& ranges,
                 std::optional<int> capacity, const Reserve& reserve, const Tensor& entries) {
  Operands in(call, size, dialect);
  const Columns rows = (in.scene.splats = in.packed(splats, channels)).conics;
  in.images = in.sets;
  int* range_data = in.ranges(ranges);
  in.background(background), in.absgrad(absgrad);
  in.bin(in.per_gaussian<int>(radii, "radii", 2),
         {rows.data ? rows.data + kPackedDepth : nullptr, rows.stride}, nullptr, inria, range_data,
         capacity, reserve, entries);
  call.submit(in.forward(images()));
}

inline void draw_backward(const Call& call, const PackedTensors& splats, PackedChannels channels,
                          const MaybeTensor& background, Size size, const DialectFields& dialect,
                          const Tensor& ranges, const Tensor& indices, const ImageTensors& images,
                          const PackedTensors& grads, const MaybeTensor& absgrad, bool repeatable) {
  Operands in(call, size, dialect);
  in.scene.splats = in.packed(splats, channels);
  in.ranges(ranges), in.indices(indices), in.background(background);
  call.submit(in.backward(images, in.packed(grads, channels), absgrad, repeatable));
}

}  // namespace kernelyard::splats
