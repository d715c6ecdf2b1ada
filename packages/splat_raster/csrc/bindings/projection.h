// The checks on projection and on spherical harmonics.
#pragma once

#include <array>

#include "../projection_backward.h"
#include "screen.h"

namespace kernelyard::splats {

constexpr int64_t kMaxCoefficients = 1 << 16;

// The operators' `numbers`: near, far, blur, min_radius and scale_factor.
using RuleNumbers = std::array<float, 5>;
// Their `choices`: lens, degree, antialiased, log_scales, logit_opacity and bare_compensation.
using RuleChoices = std::array<int, 6>;

inline Rules make_rules(const RuleNumbers& numbers, const RuleChoices& choices) {
  const auto [near, far, blur, min_radius, scale_factor] = numbers;
  const auto [lens, degree, antialiased, log_scales, logits, bare] = choices;
  if (!in_range(lens, int(Lens::kFisheye) + 1)) fail("model: expected 0 to 2, got ", lens);
  if (degree < kPlainColors || degree > kMaxDegree) {
    fail("sh_degree: expected 0 to ", kMaxDegree, ", got ", degree);
  }
  if (!(near <= far)) fail("near, far: expected near <= far, got ", near, ", ", far);
  if (!(blur >= 0 && blur < INFINITY)) fail("blur: expected a finite number >= 0, got ", blur);
  if (std::isnan(min_radius)) fail("min_radius: expected a number, got NaN");
  if (!std::isfinite(scale_factor))
    fail("scale_factor: expected a finite number, got ", scale_factor);
  return {Lens(lens),       degree,          near,        far,      blur, min_radius, scale_factor,
          antialiased != 0, log_scales != 0, logits != 0, bare != 0};
}

inline void require_coefficients(const char* name, int degree, int64_t found) {
  if (3 * found < floats_for(degree)) {
    fail(name, ": expected at least ", floats_for(degree) / 3, " coefficients for degree ", degree,
         ", got ", found);
  }
}

// means, quats, scales, covars, opacities, colors or sh, sh_rest
using GaussianTensors = std::array<MaybeTensor, 7>;
// viewmats, Ks, and Inria's clip matrices and positions
using CameraTensors = std::array<MaybeTensor, 4>;

// Fills in the Stage that both passes of projection share. The first tensor that has an axis sets
// its size, and the rest must agree.
struct StageOperands {
  const Call& call;
  Batch sets, images;  // the leading axes of the Gaussians' tensors, and of the cameras'
  Dim count{"N"}, head{"K", kMaxCoefficients}, rest{"K - 1", kMaxCoefficients};
  Stage stage{};

  StageOperands(const Call& call, const GaussianTensors& gaussians, const CameraTensors& cameras,
                Size size, const Rules& rules)
      : call(call) {
    const auto& [means, quats, scales, covars, opacities, colors, sh_rest] = gaussians;
    const auto& [viewmats, intrinsics, projmatrix, campos] = cameras;
    stage.rules = rules;
    if (!means || !viewmats || !intrinsics) fail("means, viewmats, Ks: expected tensors");
    if (covars ? quats || scales : !quats || !scales) {
      fail("quats, scales, covars: expected either quats and scales, or covars");
    }
    if (sh_rest && (!colors || stage.rules.degree == kPlainColors)) fail("sh_rest: needs sh too");
    call.get<float>(means, "means", sets, {count, 3});
    stage.viewmats = call.get<float>(viewmats, "viewmats", images, {4, 4});
    if (images.ndim < sets.ndim || !std::equal(sets.shape, sets.shape + sets.ndim, images.shape)) {
      Dim any{"C"};
      fail_shape(*viewmats, "viewmats", sets, {any, 4, 4});
    }
    stage.intrinsics = call.get<float>(intrinsics, "Ks", images, {3, 3});
    stage.clip_matrices = call.get<float>(projmatrix, "projmatrix", images, {4, 4});
    stage.positions = call.get<float>(campos, "campos", images, {3});
    stage.screen = make_screen(images.size(), size);
    count_rows("means", images, count), count_rows("means", sets, count);
    stage.sets = count ? sets.size() : 0, stage.count = count;
    stage.cameras = stage.sets ? images.size() / stage.sets : 0;

    const bool plain = stage.rules.degree == kPlainColors;
    stage.colors_per_camera = colors && colors->ndim > sets.ndim + (plain ? 2 : 3);
    whole_covariances = covars && covars->ndim > sets.ndim + 2;
    stage.given = parameters(gaussians);
    if (colors && !plain) {
      if (head < 1) fail("sh: expected at least one coefficient");
      require_coefficients("sh", stage.rules.degree, head + (sh_rest ? rest.size : 0));
    }
  }

  // The Gaussians' tensors, or their gradients.
  Parameters parameters(const GaussianTensors& tensors) {
    const auto& [means, quats, scales, covars, opacities, colors, sh_rest] = tensors;
    Parameters p{};
    p.means = call.get<float>(means, "means", sets, {count, 3});
    p.quats = call.get<float>(quats, "quats", sets, {count, 4});
    p.scales = call.get<float>(scales, "scales", sets, {count, 3});
    p.covariances = whole_covariances
                        ? Columns{call.get<float>(covars, "covars", sets, {count, 3, 3}), 9}
                        : Columns{call.get<float>(covars, "covars", sets, {count, 6}), 6};
    p.opacities = call.get<float>(opacities, "opacities", sets, {count});
    Batch& rows = stage.colors_per_camera ? images : sets;
    p.colors = stage.given.colors;
    if (stage.rules.degree == kPlainColors) {
      p.colors.head.data = call.get<float>(colors, "colors", rows, {count, 3});
      if (colors) p.colors.head.stride = 3;
    } else {
      p.colors.head.data = call.get<float>(colors, "sh", rows, {count, head, 3});
      p.colors.rest.data = call.get<float>(sh_rest, "sh_rest", rows, {count, rest, 3});
      if (colors) p.colors.head.stride = 3 * head;
      if (sh_rest) p.colors.rest.stride = 3 * rest;
    }
    return p;
  }

  template <class T, class Given>
  T* per_view(const Given& tensor, const char* name, int width) {
    return call.get<T>(tensor, name, images, {count, width});
  }

  // The partial sums of the cameras' gradients.
  float* camera_sums(const MaybeTensor& tensor) {
    const int64_t runs = ceil_div(count.size, kCameraRun);
    return call.get<float>(tensor, "grad_cameras", images, {runs, kCameraFloats});
  }

 private:
  bool whole_covariances;
};

inline void project(const Call& call, const GaussianTensors& gaussians,
                    const CameraTensors& cameras, Size size, const RuleNumbers& numbers,
                    const RuleChoices& choices, const Tensor& means2d, const Tensor& splats,
                    const Tensor& radii) {
  StageOperands in(call, gaussians, cameras, size, make_rules(numbers, choices));
  call.submit(Project{in.stage, in.per_view<float>(means2d, "means2d", 2),
                      in.per_view<float>(splats, "splats", kPackedFloats),
                      in.per_view<int>(radii, "radii", 2)});
}

inline void project_backward(const Call& call, const GaussianTensors& gaussians,
                             const CameraTensors& cameras, Size size, const RuleNumbers& numbers,
                             const RuleChoices& choices, const Tensor& radii,
                             const MaybeTensor& grad_means2d, const MaybeTensor& grad_splats,
                             const GaussianTensors& grads, const MaybeTensor& grad_cameras) {
  StageOperands in(call, gaussians, cameras, size, make_rules(numbers, choices));
  for (size_t i = 0; i < grads.size(); ++i) {
    if (grads[i] && !gaussians[i]) fail("grads: a tensor that was not given has no gradient");
  }
  call.submit(ProjectBackward{in.stage, in.per_view<int>(radii, "radii", 2),
                              in.per_view<float>(grad_means2d, "grad_means2d", 2),
                              in.per_view<float>(grad_splats, "grad_splats", kPackedFloats),
                              in.parameters(grads), in.camera_sums(grad_cameras)});
}

inline Harmonics make_harmonics(const Call& call, const Tensor& directions, const Tensor& sh,
                                int degree, const Tensor& colors, Batch& rows, Dim& count) {
  if (!in_range(degree, kMaxDegree + 1))
    fail("degree: expected 0 to ", kMaxDegree, ", got ", degree);
  Harmonics job{};
  job.directions = call.get<float>(directions, "directions", rows, {3});
  job.coefficients.head.data = call.get<float>(sh, "sh", rows, {count, 3});
  job.coefficients.head.stride = 3 * count;
  job.colors = call.get<float>(colors, "colors", rows, {3});
  require_coefficients("sh", degree, count);
  job.count = count_rows("directions", rows, 1), job.degree = degree;
  return job;
}

inline void harmonics(const Call& call, const Tensor& directions, const Tensor& sh, int degree,
                      const Tensor& colors) {
  Batch rows;
  Dim count{"K", kMaxCoefficients};
  call.submit(make_harmonics(call, directions, sh, degree, colors, rows, count));
}

inline void harmonics_backward(const Call& call, const Tensor& directions, const Tensor& sh,
                               int degree, const Tensor& grad_colors, const Tensor& grad_directions,
                               const Tensor& grad_sh) {
  Batch rows;
  Dim count{"K", kMaxCoefficients};
  HarmonicsBackward job{make_harmonics(call, directions, sh, degree, grad_colors, rows, count),
                        call.get<float>(grad_directions, "grad_directions", rows, {3}),
                        {}};
  job.grad_coefficients.head = {call.get<float>(grad_sh, "grad_sh", rows, {count, 3}),
                                int(3 * count)};
  call.submit(job);
}

}  // namespace kernelyard::splats
