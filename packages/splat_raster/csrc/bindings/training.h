// The checks on the loss and on a training step's updates. The updates change tensors in place, so
// those must be dense: any other would be copied, and the copy changed.
#pragma once

#include <vector>

#include "kernelyard/python.h"
#include "loss.h"
#include "pointwise.h"

namespace kernelyard::splats {

inline void require_windows(int64_t height, int64_t width, bool any = true) {
  if (height < kWindow || width < kWindow || !any) {
    fail("image: expected at least one image of ", kWindow, "x", kWindow, " pixels and a channel");
  }
}

inline void image_loss(const Call& call, const Tensor& image, const Tensor& target,
                       float ssim_weight, const Tensor& loss, const MaybeTensor& gradient) {
  Batch images;
  Dim height{"H", 1 << 20}, width{"W", 1 << 20}, channels{"D", 1 << 16};
  const Shape shape{height, width, channels};
  const float* first = call.get<float>(image, "image", images, shape);
  require_windows(height, width, channels && images.size());
  call.submit(ImageLoss{images.size(), int(height), int(width), int(channels), ssim_weight, first,
                        call.get<float>(target, "target", images, shape),
                        call.get<float>(loss, "loss", {}),
                        call.get<float>(gradient, "gradient", images, shape)});
}

// For each tensor: its values, its two moments, its gradient, its rate, and whether it is lazy.
using AdamRow = std::tuple<Tensor, Tensor, Tensor, Tensor, double, bool>;

inline Adam make_adam(const Call& call, const std::vector<AdamRow>& rows, int64_t step) {
  if (rows.size() > Adam::kMaxTensors) fail("rows: expected at most ", Adam::kMaxTensors);
  const double first = 1 - std::pow(0.9, step), second = std::sqrt(1 - std::pow(0.999, step));
  Adam job{};
  AdamTensor* next = job.tensors;
  for (const auto& [values, means, squares, grads, rate, lazy] : rows) {
    Batch shape;
    *next = {0,
             call.get<float>(values, "values", shape, {}),
             call.get<float>(means, "means", shape, {}),
             call.get<float>(squares, "squares", shape, {}),
             call.get<float>(grads, "grads", shape, {}),
             {float(rate * second / first), float(1e-15 * second), lazy}};
    next++->count = shape.size();
  }
  return job;
}

inline void adam(const Call& call, const std::vector<AdamRow>& rows, int64_t step) {
  call.submit(make_adam(call, rows, step));
}

inline void penalise(const Call& call, const Tensor& opacities, const Tensor& scales,
                     std::pair<float, float> weights, const Tensor& grad_opacities,
                     const Tensor& grad_scales) {
  Dim count{"N"};
  const float* logits = call.get<float>(opacities, "opacities", {count});
  call.submit(Penalise{count,
                       {weights.first, weights.second},
                       logits,
                       call.get<float>(scales, "scales", {count, 3}),
                       call.get<float>(grad_opacities, "grad_opacities", {count}),
                       call.get<float>(grad_scales, "grad_scales", {count, 3})});
}

inline void tally(const Call& call, const Tensor& grad_means2d, const Tensor& radii, int width,
                  int height, const Tensor& totals) {
  Dim count{"N"};
  const float* grads = call.get<float>(grad_means2d, "grad_means2d", {count, 2});
  call.submit(Tally{count, grads, call.get<int>(radii, "radii", {count, 2}), width / 2.f,
                    height / 2.f, call.get<float>(totals, "totals", {count, 2})});
}

inline void copy_rows(const Call& call, const Tensor& source, const Tensor& rows,
                      const Tensor& copies) {
  Dim count{"N"}, chosen{"M"}, width{"D"};
  const float* from = call.get<float>(source, "source", {count, width});
  const int64_t* numbers = call.get<int64_t>(rows, "rows", {chosen});
  call.submit(CopyRows{chosen * width, width, count, numbers, from,
                       call.get<float>(copies, "copies", {chosen, width})});
}

inline void jitter(const Call& call, const Tensor& means, const Tensor& quats, const Tensor& scales,
                   const Tensor& opacities, const Tensor& noise, float rate) {
  Dim count{"N"};
  float* moved = call.get<float>(means, "means", {count, 3});
  call.submit(Jitter{count, call.get<float>(quats, "quats", {count, 4}),
                     call.get<float>(scales, "scales", {count, 3}),
                     call.get<float>(opacities, "opacities", {count}),
                     call.get<float>(noise, "noise", {count, 3}), rate, moved});
}

}  // namespace kernelyard::splats
