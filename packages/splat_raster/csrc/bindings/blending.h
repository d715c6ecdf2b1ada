// The checks on blending. `draw` bins first, and takes the packed rows of projection.
#pragma once

#include "binning.h"

namespace kernelyard::splats {

// ranges, indices
using ListTensors = std::array<Tensor, 2>;

inline void use_lists(Operands& in, const ListTensors& lists) {
  const auto& [ranges, indices] = lists;
  in.ranges(ranges);
  in.indices(indices);
}

inline Rasterize forward_job(Operands& in, const ImageTensors& images) {
  const auto& [image, alphas, transmittance, counts] = images;
  return {in.scene, in.per_pixel<float>(image.value(), "image", in.channels),
          in.per_pixel<float>(alphas.value(), "alphas", 1),
          in.per_pixel<float>(transmittance.value(), "transmittance"),
          in.per_pixel<int>(counts.value(), "counts")};
}

inline RasterizeBackward backward_job(Operands& in, const ImageTensors& images, Splats grads,
                                      const MaybeTensor& absgrad, bool repeatable) {
  const auto& [grad_image, grad_alphas, transmittance, counts] = images;
  return {in.scene,
          in.per_pixel<float>(transmittance.value(), "transmittance"),
          in.per_pixel<int>(counts.value(), "counts"),
          in.per_pixel<float>(grad_image, "grad_image", in.channels),
          in.per_pixel<float>(grad_alphas, "grad_alphas", 1),
          grads,
          in.absgrad(absgrad),
          repeatable};
}

inline void rasterize(const Call& call, const SplatTensors& splats, const MaybeTensor& background,
                      const ListTensors& lists, Size size, const DialectFields& dialect,
                      const MaybeTensor& absgrad, const ImageTensors& images) {
  Operands in(call, size, dialect);
  in.scene.splats = in.separate(splats);
  use_lists(in, lists);
  in.background(background);
  in.absgrad(absgrad);  // refused now, rather than in the backward pass
  call.submit(forward_job(in, images));
}

inline void rasterize_backward(const Call& call, const SplatTensors& splats,
                               const MaybeTensor& background, const ListTensors& lists, Size size,
                               const DialectFields& dialect, const ImageTensors& images,
                               const SplatTensors& grads, const MaybeTensor& absgrad,
                               bool repeatable) {
  Operands in(call, size, dialect);
  in.scene.splats = in.separate(splats);
  use_lists(in, lists);
  in.background(background);
  call.submit(backward_job(in, images, in.separate(grads), absgrad, repeatable));
}

// The images are allocated here, so that the host can do it while it waits for the GPU's count.
inline void draw(const Call& call, const PackedTensors& splats, PackedChannels channels,
                 const MaybeTensor& background, Size size, const DialectFields& dialect,
                 const MaybeTensor& absgrad, const Tensor& radii, bool inria,
                 std::optional<int> capacity, const ListResults& lists,
                 Allocator<ImageTensors> allocate_images) {
  Operands in(call, size, dialect);
  in.scene.splats = in.packed(splats, channels);
  in.images = in.sets;
  in.background(background);
  in.absgrad(absgrad);                          // refused now, rather than in the backward pass
  const Columns rows = in.scene.splats.conics;  // a packed row starts with its conic
  Extents extents{};
  extents.radii = in.per_gaussian<int>(radii, "radii", 2);
  extents.depths = {rows.data ? rows.data + kPackedDepth : nullptr, rows.stride};
  extents.inria = inria;
  std::optional<ImageTensors> images;
  make_lists(in, extents, capacity, lists, [&] { images = allocate_images(); });
  call.submit(forward_job(in, images ? *images : allocate_images()));
}

inline void draw_backward(const Call& call, const PackedTensors& splats, PackedChannels channels,
                          const MaybeTensor& background, const ListTensors& lists, Size size,
                          const DialectFields& dialect, const ImageTensors& images,
                          const PackedTensors& grads, const MaybeTensor& absgrad, bool repeatable) {
  Operands in(call, size, dialect);
  in.scene.splats = in.packed(splats, channels);
  use_lists(in, lists);
  in.background(background);
  call.submit(backward_job(in, images, in.packed(grads, channels), absgrad, repeatable));
}

}  // namespace kernelyard::splats
