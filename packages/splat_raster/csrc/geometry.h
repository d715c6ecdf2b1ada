// Small vectors and matrices, and a Gaussian's covariance from its rotation and scales.
#pragma once

#include <cmath>

#include "kernelyard/common.h"

namespace kernelyard::splats {

struct Float3 {
  float x, y, z;

  KY_INLINE static Float3 at(const float* p) { return {p[0], p[1], p[2]}; }
  KY_INLINE void put(float* p) const { p[0] = x, p[1] = y, p[2] = z; }

  KY_INLINE Float3 operator+(Float3 b) const { return {x + b.x, y + b.y, z + b.z}; }
  KY_INLINE Float3 operator-(Float3 b) const { return {x - b.x, y - b.y, z - b.z}; }
  KY_INLINE Float3 operator*(Float3 b) const { return {x * b.x, y * b.y, z * b.z}; }
  KY_INLINE Float3 operator*(float s) const { return {x * s, y * s, z * s}; }
  KY_INLINE void operator+=(Float3 b) { *this = *this + b; }
};

KY_INLINE float dot(Float3 a, Float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

KY_INLINE Float3 cross(Float3 a, Float3 b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

// By rows. `m * v` takes v as a column, and `v * m` as a row.
struct Matrix {
  Float3 x, y, z;

  KY_INLINE Float3 operator*(Float3 v) const { return {dot(x, v), dot(y, v), dot(z, v)}; }
  KY_INLINE void operator+=(const Matrix& b) { x += b.x, y += b.y, z += b.z; }
};

KY_INLINE Float3 operator*(Float3 v, const Matrix& m) { return m.x * v.x + m.y * v.y + m.z * v.z; }

KY_INLINE Matrix outer(Float3 a, Float3 b) { return {b * a.x, b * a.y, b * a.z}; }

struct Symmetric {
  float xx, xy, xz, yy, yz, zz;

  KY_INLINE Float3 operator*(Float3 v) const {
    return Matrix{{xx, xy, xz}, {xy, yy, yz}, {xz, yz, zz}} * v;
  }

  // Adds the upper triangle of a b^T; the caller sees to it that the total is symmetric.
  KY_INLINE void add_outer(Float3 a, Float3 b) {
    xx += a.x * b.x, xy += a.x * b.y, xz += a.x * b.z;
    yy += a.y * b.y, yz += a.y * b.z, zz += a.z * b.z;
  }
};

struct Quaternion {
  float w;
  Float3 v;

  // Where the x, y and z axes go, if it has unit length.
  KY_INLINE Matrix axes() const {
    const auto [x, y, z] = v;
    return {{1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)},
            {2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)},
            {2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)}};
  }

  KY_INLINE Quaternion axes_backward(const Matrix& g) const {
    const Float3 twist{g.y.z - g.z.y, g.z.x - g.x.z, g.x.y - g.y.x};
    const float trace = g.x.x + g.y.y + g.z.z;
    return {2 * dot(twist, v), (twist * w + g * v + v * g - v * (2 * trace)) * 2};
  }
};

struct Ellipsoid {
  Quaternion rotation;
  float inverse_length;  // by which the quaternion was multiplied
  Float3 scales;

  KY_INLINE Symmetric covariance() const {
    const Matrix axes = rotation.axes();
    const Float3 x = axes.x * scales.x, y = axes.y * scales.y, z = axes.z * scales.z;
    Symmetric sum{};
    sum.add_outer(x, x), sum.add_outer(y, y), sum.add_outer(z, z);
    return sum;
  }

  // The gradients of the quaternion as it was given, and of the scales.
  KY_INLINE Ellipsoid backward(const Symmetric& grad, bool normalized) const {
    const Matrix axes = rotation.axes();
    const Float3 x = grad * axes.x * (2 * scales.x), y = grad * axes.y * (2 * scales.y);
    const Float3 z = grad * axes.z * (2 * scales.z);
    const Quaternion g = rotation.axes_backward({x * scales.x, y * scales.y, z * scales.z});
    const float along = normalized ? g.w * rotation.w + dot(g.v, rotation.v) : 0;
    return {
        {(g.w - along * rotation.w) * inverse_length, (g.v - rotation.v * along) * inverse_length},
        0,
        {dot(x, axes.x), dot(y, axes.y), dot(z, axes.z)}};
  }
};

}  // namespace kernelyard::splats
