// Kernels are compiled separately for the usual layouts of a scene's tensors, called forms, so that
// strides and channel counts are constants in them. Form::kAny serves every other layout.
#pragma once

#include "kernelyard/cuda.cuh"
#include "raster.h"

namespace kernelyard::splats {

enum class Form { kAny, kPacked, kSeparate };

// Calls body(form, width, first) for each pass over the channels, with constants for the first two.
template <class Body>
void for_passes(const Scene& scene, Body&& body) {
  const auto call = [&](auto form, auto width) { body(form, width, 0); };
  using Packed = std::integral_constant<Form, Form::kPacked>;
  using Separate = std::integral_constant<Form, Form::kSeparate>;
  if (scene.screen.tile == kPatch && !scene.dialect.logit_opacity) {
    const bool packed = scene.splats.packed_colors, separate = !scene.splats.packed;
    if (packed && scene.channels == 3) return call(Packed{}, std::integral_constant<int, 3>{});
    if (packed && scene.channels == 4) return call(Packed{}, std::integral_constant<int, 4>{});
    if (separate && scene.channels == 3) return call(Separate{}, std::integral_constant<int, 3>{});
  }
  for_channel_passes(scene.channels, [&](auto width, int first) {
    body(std::integral_constant<Form, Form::kAny>{},
         std::integral_constant<int, greater<int>(width, 4)>{}, first);
  });
}

// Each assume_form overwrites fields with the constants that they hold already under that form, so
// that the compiler can fold them.
template <Form kForm, int kWidth>
__device__ __forceinline__ void assume_form(Splats& splats) {
  float* const rows = splats.conics.data;
  splats.means.stride = 2;
  if (kForm == Form::kPacked) {
    splats = Splats::of_rows(splats.means.data, rows);
  } else if (kForm == Form::kSeparate) {
    splats = {splats.means, {rows, 3}, {splats.opacities.data, 1}, {splats.colors.data, kWidth},
              false,        false};
  }
}

template <Form kForm, int kWidth>
__device__ __forceinline__ void assume_form(Scene& scene, int& first_channel) {
  assume_form<kForm, kWidth>(scene.splats);
  if (kForm == Form::kAny) return;
  scene.screen.tile = kPatch, scene.across = 1, scene.dialect.logit_opacity = false;
  scene.channels = kWidth, first_channel = 0;
}

template <Form kForm>
__device__ __forceinline__ void assume_form(Boxes& boxes) {
  if (kForm != Form::kPacked) return;
  assume_form<kForm, 0>(boxes.splats);
  boxes.depths = {boxes.splats.conics.data + kPackedDepth, kPackedFloats};
  boxes.screen.tile = kPatch, boxes.dialect.logit_opacity = false, boxes.images = nullptr;
}

}  // namespace kernelyard::splats
