// The gradient of projection. A Gaussian's is summed over its cameras in order, and a camera's
// over fixed runs of Gaussians, so nothing here needs atomics and the results repeat.
#pragma once

#include "projection.h"

namespace kernelyard::splats {

constexpr int kCameraRun = 32;         // Gaussians to each partial sum of a camera's gradient
constexpr int kCameraFloats = 16 + 9;  // a view matrix and a K

struct CameraGradient {
  Matrix rotation;
  Float3 translation, position;
  Intrinsics intrinsics;

  // Replaces each value by change(value).
  template <class Change>
  KY_INLINE void map(Change change) {
    const auto three = [&](Float3& v) { v = {change(v.x), change(v.y), change(v.z)}; };
    three(rotation.x), three(rotation.y), three(rotation.z), three(translation), three(position);
    Intrinsics& k = intrinsics;
    k = {change(k.fx), change(k.fy), change(k.cx), change(k.cy)};
  }
};

struct ProjectBackward {
  Stage stage;
  const int* radii;
  const float *grad_means2d, *grad_splats;  // null for zeros
  Parameters grads;
  float* grad_cameras;  // [images, runs, kCameraFloats], or null

  KY_INLINE bool is_visible(int64_t row) const { return radii[2 * row] > 0; }

  KY_INLINE Projected incoming(int64_t row) const {
    Projected grad{};
    if (grad_means2d) grad.mean = reinterpret_cast<const Pair*>(grad_means2d)[row];
    if (const Quad* halves = reinterpret_cast<const Quad*>(grad_splats)) {
      grad.shape = halves[2 * row], grad.color_and_depth = halves[2 * row + 1];
    }
    return grad;
  }

  // The gradient of `place`. Adds the Gaussian's part to `sum`, and the camera's to `camera`.
  KY_INLINE void place_backward(const Gaussian& gaussian, int image, const Projected& grad,
                                Gaussian& sum, CameraGradient& camera) const {
    const Rules& rules = stage.rules;
    const View v = stage.view(gaussian, image);

    // The conic is the covariance's inverse. gxy is the gradient of each of its two equal entries.
    const float a = v.conic[0], b = v.conic[1], c = v.conic[2];
    const float ga = grad.shape.at[0], gb = grad.shape.at[1] / 2, gc = grad.shape.at[2];
    const float p = a * ga + b * gb, q = a * gb + b * gc, r = b * ga + c * gb, s = b * gb + c * gc;
    float gxx = -(p * a + q * b), gxy = -(p * b + q * c), gyy = -(r * b + s * c);
    float grad_compensation = grad.shape.at[kPackedOpacity];
    if (!rules.bare_compensation) {
      sum.opacity += grad_compensation * v.compensation;
      grad_compensation *= gaussian.opacity;
    }
    if (rules.antialiased && v.compensation > stage.least_compensation()) {
      const float scale = grad_compensation / (2 * v.compensation * v.determinant);
      const float lost = rules.blur * (v.xx + v.yy + rules.blur) / v.determinant;
      const float kept = rules.blur * v.compensation * v.compensation;
      gxx += scale * (lost * v.yy - kept), gyy += scale * (lost * v.xx - kept);
      gxy -= scale * lost * v.xy;
    }

    sum.covariance.add_outer(v.dx, v.dx * gxx + v.dy * gxy);
    sum.covariance.add_outer(v.dy, v.dx * gxy + v.dy * gyy);
    const Float3 grad_dx = (v.spread_x * gxx + v.spread_y * gxy) * 2;
    const Float3 grad_dy = (v.spread_x * gxy + v.spread_y * gyy) * 2;
    const Matrix rotation = stage.pose(image).rotation;
    Image grad_image{grad.mean.x, grad.mean.y, rotation * grad_dx, rotation * grad_dy};
    float grad_depth = grad.color_and_depth.at[kPackedDepth - kPackedColor];
    if (stage.inria()) {
      const Image at = stage.clip_matrix(image).image(gaussian.mean);
      sum.mean += at.dx * grad.mean.x + at.dy * grad.mean.y;
      grad_image.x = grad_image.y = 0;
      grad_depth /= v.local.z * v.local.z;
    }
    Float3 grad_local = stage.optics(image).backward(v.local, grad_image, camera.intrinsics);
    grad_local.z += grad_depth;
    sum.mean += grad_local * rotation;
    camera.translation += grad_local;
    camera.rotation += outer(grad_local, gaussian.mean);
    camera.rotation += outer(v.image.dx, grad_dx), camera.rotation += outer(v.image.dy, grad_dy);
  }

  // The gradient of `shade`, added likewise. It also replaces the coefficients by their gradients.
  KY_INLINE void shade_backward(const Gaussian& gaussian, int image, const Projected& grad,
                                float* coefficients, Gaussian& sum, CameraGradient& camera) const {
    const Float3 g = Float3::at(grad.color_and_depth.at);
    if (stage.rules.degree == kPlainColors) return g.put(coefficients);
    const LineOfSight sight = stage.sight(gaussian, image);
    const Float3 color = sight.color(coefficients);
    const auto gate = [](float value, float grad) { return value + 0.5f < 0 ? 0 : grad; };
    const Float3 line =
        sight.backward(coefficients, {gate(color.x, g.x), gate(color.y, g.y), gate(color.z, g.z)});
    sum.mean += line, camera.position += line * -1;
  }

  // Writes the gradients of Gaussian `number` to a row of `to`. `gaussian` is read only if some
  // camera has seen it; otherwise it may hold anything.
  KY_INLINE void write(int64_t number, bool seen, const Gaussian& gaussian, Gaussian sum,
                       const Parameters& to, int64_t row) const {
    const Rules& rules = stage.rules;
    if (to.means) sum.mean.put(to.means + 3 * row);
    if (seen && rules.logit_opacity) sum.opacity *= gaussian.opacity * (1 - gaussian.opacity);
    if (to.opacities) to.opacities[row] = sum.opacity;
    if (to.covariances.data) {
      const auto [xx, xy, xz, yy, yz, zz] = sum.covariance;
      const float upper[] = {xx, 2 * xy, 2 * xz, yy, 2 * yz, zz};
      float* entries = to.covariances[row];
      if (to.covariances.stride == 9) entries[3] = entries[6] = entries[7] = 0;
      for (int i = 0; i < 6; ++i) entries[to.triangle(i)] = upper[i];
    }
    if (!to.quats && !to.scales) return;
    Ellipsoid grad{};
    if (seen) {
      const Ellipsoid shape = stage.ellipsoid(number);
      grad = shape.backward(sum.covariance, !stage.inria());
      grad.scales =
          rules.log_scales ? grad.scales * shape.scales : grad.scales * rules.scale_factor;
    }
    const auto [w, v] = grad.rotation;
    if (to.quats) reinterpret_cast<Quad*>(to.quats)[row] = {{w, v.x, v.y, v.z}};
    if (to.scales) grad.scales.put(to.scales + 3 * row);
  }

  KY_INLINE void write(int image, int run, const CameraGradient& camera) const {
    Pose grad{camera.rotation, camera.translation, {}, 0};
    const Float3 g = camera.position;
    if (g.x != 0 || g.y != 0 || g.z != 0) stage.pose(image).position_backward(g, grad);
    float* row =
        grad_cameras + (image * ceil_div(int64_t(stage.count), kCameraRun) + run) * kCameraFloats;
    grad.put(row), camera.intrinsics.put(row + 16);
  }
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const ProjectBackward& job);
void run(const Cuda& cuda, const ProjectBackward& job);

}  // namespace kernelyard::splats
