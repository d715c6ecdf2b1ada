// Cameras: where a point lands on the screen, the Jacobian of that, and the gradients of both.
#pragma once

#include "geometry.h"

namespace kernelyard::splats {

enum class Lens { kPinhole, kOrthographic, kFisheye };

// A view matrix's last row is (0, 0, 0, 1) in practice. It is read all the same, because the
// camera's position is defined through the inverse, whose gradient reaches all sixteen entries.
struct Pose {
  Matrix rotation;
  Float3 translation, last_row;
  float corner;

  KY_INLINE static Pose at(const float* m) {
    return {{Float3::at(m), Float3::at(m + 4), Float3::at(m + 8)},
            {m[3], m[7], m[11]},
            Float3::at(m + 12),
            m[15]};
  }

  KY_INLINE void put(float* m) const {
    rotation.x.put(m), rotation.y.put(m + 4), rotation.z.put(m + 8), last_row.put(m + 12);
    m[3] = translation.x, m[7] = translation.y, m[11] = translation.z, m[15] = corner;
  }

  // The inverse matrix's last column is (position, weight).
  struct Inverse {
    Matrix transposed;  // of the rotation's inverse
    Float3 position;
    float weight;
  };

  KY_INLINE Inverse inverse() const {
    const auto& [x, y, z] = rotation;
    const float scale = 1 / dot(x, cross(y, z));
    const Matrix transposed{cross(y, z) * scale, cross(z, x) * scale, cross(x, y) * scale};
    const Float3 back = translation * transposed;
    const float weight = 1 / (corner - dot(last_row, back));
    return {transposed, back * -weight, weight};
  }

  KY_INLINE void position_backward(Float3 grad_position, Pose& grad) const {
    const auto [transposed, position, weight] = inverse();
    const float last = -dot(position, grad_position);
    const Float3 first = transposed * (grad_position + last_row * last) * -1;
    grad.rotation += outer(first, position), grad.translation += first * weight;
    grad.last_row += position * last, grad.corner += last * weight;
  }
};

struct Intrinsics {
  float fx, fy, cx, cy;

  KY_INLINE static Intrinsics at(const float* k) { return {k[0], k[4], k[2], k[5]}; }

  KY_INLINE void put(float* k) const {
    Float3{fx, 0, cx}.put(k), Float3{0, fy, cy}.put(k + 3), Float3{}.put(k + 6);
  }
};

// A point on the screen, and its derivatives in the camera's space.
struct Image {
  float x, y;
  Float3 dx, dy;
};

// A pinhole's Jacobian is taken no further out than this share of the image past its edges.
constexpr float kGuardBand = 0.15f;

// An equidistant fisheye takes (x, y, z) to (x, y) s, where s = atan2(r, z) / r and r = |(x, y)|.
struct Fisheye {
  float s;
  float a, c;  // ds/dx = a x, and da/dx = c x
  float b;     // ds/dz = -b

  KY_INLINE explicit Fisheye(Float3 p) {
    const float r2 = p.x * p.x + p.y * p.y;
    b = 1 / (r2 + p.z * p.z);
    if (p.z > 0 && r2 < 0.02f * p.z * p.z) {  // near the axis the closed forms cancel: use series
      const float w = 1 / p.z, w2 = w * w, q = r2 * w2;
      s = w * (1 - q * (1.f / 3 - q * (1.f / 5 - q * (1.f / 7))));
      a = -2 * w * w2 * (1.f / 3 - q * (2.f / 5 - q * (3.f / 7 - q * (4.f / 9))));
      c = 4 * w * w2 * w2 * (2.f / 5 - q * (6.f / 7 - q * (12.f / 9)));
    } else {
      const float r = sqrtf(r2);
      s = atan2f(r, p.z) / r;
      a = (p.z * b - s) / r2;
      c = (-2 * p.z * b * b - 3 * a) / r2;
    }
  }
};

struct Optics {
  Lens lens;
  Intrinsics k;
  float width, height;

  // A pinhole's offset from the principal point, in pixels, as its Jacobian sees it.
  KY_INLINE static float guarded(float offset, float centre, float size) {
    return clamp(offset, -centre - kGuardBand * size, (1 + kGuardBand) * size - centre);
  }

  KY_INLINE Image image(Float3 p) const {
    if (lens == Lens::kPinhole) {
      const float w = 1 / p.z, u = k.fx * p.x * w, v = k.fy * p.y * w;
      return {u + k.cx,
              v + k.cy,
              {k.fx * w, 0, -guarded(u, k.cx, width) * w},
              {0, k.fy * w, -guarded(v, k.cy, height) * w}};
    }
    const Image unit = unit_image(p);
    return {k.fx * unit.x + k.cx, k.fy * unit.y + k.cy, unit.dx * k.fx, unit.dy * k.fy};
  }

  // Returns the point's gradient.
  KY_INLINE Float3 backward(Float3 p, const Image& g, Intrinsics& grad) const {
    grad.cx += g.x, grad.cy += g.y;
    if (lens == Lens::kPinhole) {
      const float w = 1 / p.z;
      float grad_w = 0;
      const auto axis = [&](float at, float focal, float centre, float size, float g_at,
                            float g_diagonal, float g_depth, float& grad_focal,
                            float& grad_centre) {
        const float offset = focal * at * w, limited = guarded(offset, centre, size);
        (limited == offset ? g_at : grad_centre) += (limited == offset ? -w : w) * g_depth;
        grad_focal += (g_at * at + g_diagonal) * w;
        grad_w += (g_at * at + g_diagonal) * focal - g_depth * limited;
        return g_at * focal * w;
      };
      const float x = axis(p.x, k.fx, k.cx, width, g.x, g.dx.x, g.dx.z, grad.fx, grad.cx);
      const float y = axis(p.y, k.fy, k.cy, height, g.y, g.dy.y, g.dy.z, grad.fy, grad.cy);
      return {x, y, -grad_w * w * w};
    }
    const Image unit = unit_image(p);
    grad.fx += g.x * unit.x + dot(g.dx, unit.dx), grad.fy += g.y * unit.y + dot(g.dy, unit.dy);
    const Float3 first_order = unit.dx * (g.x * k.fx) + unit.dy * (g.y * k.fy);
    if (lens == Lens::kOrthographic) return first_order;

    const Fisheye f(p);
    const Float3 gx = g.dx * k.fx, gy = g.dy * k.fy;
    const float grad_s = gx.x + gy.y, mixed = gx.y + gy.x;
    const float grad_a = gx.x * p.x * p.x + mixed * p.x * p.y + gy.y * p.y * p.y;
    const float grad_b = -(gx.z * p.x + gy.z * p.y), b2 = 2 * f.b * f.b;
    const float radial = grad_s * f.a + grad_a * f.c - grad_b * b2;
    return first_order + Float3{radial * p.x + f.a * (2 * gx.x * p.x + mixed * p.y) - f.b * gx.z,
                                radial * p.y + f.a * (2 * gy.y * p.y + mixed * p.x) - f.b * gy.z,
                                (grad_a - grad_b * p.z) * b2 - grad_s * f.b};
  }

 private:
  // For a focal length of 1 and no offset.
  KY_INLINE Image unit_image(Float3 p) const {
    if (lens == Lens::kOrthographic) return {p.x, p.y, {1, 0, 0}, {0, 1, 0}};
    const Fisheye f(p);
    const Float3 ds{f.a * p.x, f.a * p.y, -f.b};
    return {p.x * f.s, p.y * f.s, Float3{f.s, 0, 0} + ds * p.x, Float3{0, f.s, 0} + ds * p.y};
  }
};

// Inria's centres come from a 4x4 matrix of their own, which acts on row vectors.
struct ClipMatrix {
  const float* m;
  float width, height;

  KY_INLINE Image image(Float3 p) const {
    const auto column = [&](int j) { return Float3{m[j], m[4 + j], m[8 + j]}; };
    const float w = 1 / (dot(p, column(3)) + m[15] + 1e-7f);
    const float x = (dot(p, column(0)) + m[12]) * w, y = (dot(p, column(1)) + m[13]) * w;
    return {((x + 1) * width - 1) / 2, ((y + 1) * height - 1) / 2,
            (column(0) - column(3) * x) * (w * width / 2),
            (column(1) - column(3) * y) * (w * height / 2)};
  }
};

}  // namespace kernelyard::splats
