// From Gaussians in space to packed splats on each camera's screen, with their colours.
#pragma once

#include "camera.h"
#include "harmonics.h"
#include "tiles.h"

namespace kernelyard::splats {

constexpr int kPlainColors = -1;  // in place of a degree

struct Rules {
  Lens lens;
  int degree;
  float near, far, blur, min_radius, scale_factor;
  bool antialiased, log_scales, logit_opacity;
  bool bare_compensation;  // report the antialiasing factor in place of the opacity
};

// Tensors with a row for each Gaussian, or their gradients. Any may be null.
struct Parameters {
  float *means, *quats, *scales, *opacities;
  Columns covariances;  // upper triangles, or whole matrices of which only those count
  Coefficients colors;

  // Where the i-th entry of the upper triangle lies in a row of `covariances`.
  KY_INLINE int triangle(int i) const {
    return covariances.stride == 6 ? i : i + (i > 2) + 2 * (i > 4);
  }
};

struct Gaussian {
  Float3 mean;
  Symmetric covariance;
  float opacity;
};

// A Gaussian through one camera.
struct View {
  Float3 local;  // its centre, in the camera's space
  Image image;
  Float3 dx, dy;              // the Jacobian's rows, in the world's space
  Float3 spread_x, spread_y;  // the covariance times those
  float xx, xy, yy;           // on the screen, before the blur
  float determinant;          // after it
  float conic[3], compensation;
};

// `sets` of `count` Gaussians, each seen by `cameras` cameras of its own.
struct Stage {
  int sets, count, cameras;
  Screen screen;
  Rules rules;
  Parameters given;
  bool colors_per_camera;
  const float *viewmats, *intrinsics;
  // Inria's rules apply if these are given.
  const float* clip_matrices;  // [images, 4, 4]
  const float* positions;      // [images, 3], for the harmonics

  KY_INLINE bool inria() const { return clip_matrices; }
  KY_INLINE bool colored() const { return given.colors.head.stride; }
  KY_INLINE int color_floats() const { return floats_for(greater(rules.degree, 0)); }
  KY_INLINE Pose pose(int image) const { return Pose::at(viewmats + 16 * int64_t(image)); }

  KY_INLINE Optics optics(int image) const {
    return {rules.lens, Intrinsics::at(intrinsics + 9 * int64_t(image)), float(screen.width),
            float(screen.height)};
  }

  KY_INLINE ClipMatrix clip_matrix(int image) const {
    return {clip_matrices + 16 * int64_t(image), float(screen.width), float(screen.height)};
  }

  KY_INLINE LineOfSight sight(const Gaussian& gaussian, int image) const {
    if (rules.degree == 0) return {0, {}};
    const Float3 position =
        positions ? Float3::at(positions + 3 * int64_t(image)) : pose(image).inverse().position;
    return {rules.degree, gaussian.mean - position};
  }

  KY_INLINE Ellipsoid ellipsoid(int64_t number) const {
    const Quad q = reinterpret_cast<const Quad*>(given.quats)[number];
    const Float3 v = Float3::at(q.at + 1);
    Float3 scales = Float3::at(given.scales + 3 * number);
    if (rules.log_scales) scales = {expf(scales.x), expf(scales.y), expf(scales.z)};
    const float unit = inria() ? 1 : 1 / sqrtf(q.at[0] * q.at[0] + dot(v, v));
    return {{q.at[0] * unit, v * unit}, unit, scales * rules.scale_factor};
  }

  KY_INLINE Gaussian gaussian(int64_t number) const {
    const float opacity = given.opacities ? given.opacities[number] : 1;
    Gaussian g{Float3::at(given.means + 3 * number), {}, opacity};
    if (given.covariances.data) {
      const auto at = [&](int i) { return given.covariances[number][given.triangle(i)]; };
      g.covariance = {at(0), at(1), at(2), at(3), at(4), at(5)};
    } else {
      g.covariance = ellipsoid(number).covariance();
    }
    if (rules.logit_opacity) g.opacity = sigmoid(opacity);
    return g;
  }

  KY_INLINE float least_compensation() const { return inria() ? 0.005f : 0; }

  KY_INLINE View view(const Gaussian& gaussian, int image) const {
    const Pose camera = pose(image);
    View v;
    v.local = camera.rotation * gaussian.mean + camera.translation;
    v.image = optics(image).image(v.local);
    v.dx = v.image.dx * camera.rotation, v.dy = v.image.dy * camera.rotation;
    v.spread_x = gaussian.covariance * v.dx, v.spread_y = gaussian.covariance * v.dy;
    v.xx = dot(v.dx, v.spread_x), v.xy = dot(v.dx, v.spread_y), v.yy = dot(v.dy, v.spread_y);
    const float sharp = v.xx * v.yy - v.xy * v.xy;
    v.determinant = sharp + rules.blur * (v.xx + v.yy + rules.blur);
    const float inverse = 1 / v.determinant;
    v.conic[0] = (v.yy + rules.blur) * inverse, v.conic[1] = -v.xy * inverse;
    v.conic[2] = (v.xx + rules.blur) * inverse;
    v.compensation =
        rules.antialiased ? greater(sqrtf(greater(sharp * inverse, 0.f)), least_compensation()) : 1;
    return v;
  }
};

// One Gaussian on one camera's screen, or its gradient. All zeros if it is culled.
struct Projected {
  Pair mean;
  Quad shape, color_and_depth;  // the two halves of a packed row
  Radii radii;
};

struct Project {
  Stage stage;
  float* means2d;  // [images, count, 2]
  float* splats;   // [images, count, kPackedFloats]
  int* radii;      // [images, count, 2]

  // Projects a Gaussian: everything but its colour, which `shade` adds.
  KY_INLINE Projected place(const Gaussian& gaussian, int image) const {
    constexpr float kMaxSigmas = 3.33f, kMaxRadius = 1 << 30;
    const Rules& rules = stage.rules;
    const View v = stage.view(gaussian, image);
    const float depth = v.local.z, opacity = gaussian.opacity * v.compensation;
    if (!(depth >= rules.near && depth <= rules.far)) return {};
    const Image at = stage.inria() ? stage.clip_matrix(image).image(gaussian.mean) : v.image;
    const float all = at.x + at.y + v.conic[0] + v.conic[1] + v.conic[2] + v.determinant + opacity;
    if (!(fabsf(all) < INFINITY)) return {};

    const float xx = v.xx + rules.blur, yy = v.yy + rules.blur;
    float rx, ry;
    if (stage.inria()) {
      const float middle = (xx + yy) / 2;
      rx = ry = ceilf(3 * sqrtf(middle + sqrtf(greater(middle * middle - v.determinant, 0.1f))));
      if (!Footprint::around(stage.screen, at.x, at.y, rx, ry, true).size()) return {};
    } else {
      const float peak = stage.given.opacities ? opacity : 1 / kMinAlpha;
      if (!(v.determinant > 0 && xx > 0 && peak >= kMinAlpha)) return {};
      const float sigmas = lesser(sqrtf(2 * logf(peak / kMinAlpha)), kMaxSigmas);
      rx = ceilf(sigmas * sqrtf(xx)), ry = ceilf(sigmas * sqrtf(yy));
      if (!(greater(rx, ry) > greater(rules.min_radius, 0.f) && at.x + rx > 0 && at.y + ry > 0 &&
            at.x - rx < stage.screen.width && at.y - ry < stage.screen.height)) {
        return {};
      }
    }
    // Inria draws the inverse depth; negated, that still sorts as the depth does.
    return {
        {at.x, at.y},
        {{v.conic[0], v.conic[1], v.conic[2], rules.bare_compensation ? v.compensation : opacity}},
        {{0, 0, 0, stage.inria() ? -1 / depth : depth}},
        {int(lesser(rx, kMaxRadius)), int(lesser(ry, kMaxRadius))}};
  }

  KY_INLINE void shade(Projected& splat, const Gaussian& gaussian, int image,
                       const float* coefficients) const {
    if (stage.rules.degree == kPlainColors)
      return Float3::at(coefficients).put(splat.color_and_depth.at);
    stage.sight(gaussian, image).color(coefficients).put(splat.color_and_depth.at);
    for (int c = 0; c < 3; ++c) {
      const float value = splat.color_and_depth.at[c] + 0.5f;
      splat.color_and_depth.at[c] = value < 0 ? 0 : value;  // NaN stays
    }
  }

  KY_INLINE void write(int64_t row, const Projected& splat) const {
    reinterpret_cast<Pair*>(means2d)[row] = splat.mean;
    reinterpret_cast<Quad*>(splats)[2 * row] = splat.shape;
    reinterpret_cast<Quad*>(splats)[2 * row + 1] = splat.color_and_depth;
    reinterpret_cast<Radii*>(radii)[row] = splat.radii;
  }
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Project& job);
void run(const Cuda& cuda, const Project& job);

}  // namespace kernelyard::splats
