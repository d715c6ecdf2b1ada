// Real spherical harmonics up to degree 4, with the signs that Gaussian splatting uses.
#pragma once

#include "geometry.h"
#include "kernelyard/backend.h"
#include "splat.h"

namespace kernelyard::splats {

constexpr int kMaxDegree = 4;

KY_INLINE constexpr int floats_for(int degree) { return 3 * (degree + 1) * (degree + 1); }

// Calls term(k, factor, polynomial, its gradient) for each harmonic of a unit vector.
template <class Term>
KY_INLINE void for_harmonics(int degree, Float3 direction, Term term) {
  using G = Float3;
  const float x = direction.x, y = direction.y, z = direction.z;
  term(0, 0.28209479177f, 1, G{});
  if (degree < 1) return;
  term(1, -0.4886025119f, y, G{0, 1, 0});
  term(2, 0.4886025119f, z, G{0, 0, 1});
  term(3, -0.4886025119f, x, G{1, 0, 0});
  if (degree < 2) return;
  // sin and cos are the parts of (x + iy)^m.
  const float zz = z * z, sin2 = 2 * x * y, cos2 = x * x - y * y;
  term(4, 0.5462742153f, sin2, G{2 * y, 2 * x, 0});
  term(5, -1.0925484306f, y * z, G{0, z, y});
  term(6, 0.3153915653f, 3 * zz - 1, G{0, 0, 6 * z});
  term(7, -1.0925484306f, x * z, G{z, 0, x});
  term(8, 0.5462742153f, cos2, G{2 * x, -2 * y, 0});
  if (degree < 3) return;
  const float sin3 = x * sin2 + y * cos2, cos3 = x * cos2 - y * sin2, p31 = 5 * zz - 1;
  term(9, -0.5900435899f, sin3, G{3 * sin2, 3 * cos2, 0});
  term(10, 1.4453057213f, z * sin2, G{2 * y * z, 2 * x * z, sin2});
  term(11, -0.4570457995f, y * p31, G{0, p31, 10 * y * z});
  term(12, 0.3731763326f, z * (5 * zz - 3), G{0, 0, 3 * p31});
  term(13, -0.4570457995f, x * p31, G{p31, 0, 10 * x * z});
  term(14, 1.4453057213f, z * cos2, G{2 * x * z, -2 * y * z, cos2});
  term(15, -0.5900435899f, cos3, G{3 * cos2, -3 * sin2, 0});
  if (degree < 4) return;
  const float p42 = 7 * zz - 1, p41 = z * (7 * zz - 3);
  term(16, 0.6258357354f, x * sin3 + y * cos3, G{4 * sin3, 4 * cos3, 0});
  term(17, -1.7701307698f, z * sin3, G{3 * z * sin2, 3 * z * cos2, sin3});
  term(18, 0.4730873479f, p42 * sin2, G{2 * y * p42, 2 * x * p42, 14 * z * sin2});
  term(19, -0.6690465436f, y * p41, G{0, p41, 3 * y * p42});
  term(20, 0.1057855469f, (35 * zz - 30) * zz + 3, G{0, 0, 20 * p41});
  term(21, -0.6690465436f, x * p41, G{p41, 0, 3 * x * p42});
  term(22, 0.4730873479f, p42 * cos2, G{2 * x * p42, -2 * y * p42, 14 * z * cos2});
  term(23, -1.7701307698f, z * cos3, G{3 * z * cos2, -3 * z * sin2, cos3});
  term(24, 0.6258357354f, x * cos3 - y * sin3, G{4 * cos3, -4 * sin3, 0});
}

// The line from a camera to a Gaussian, along which its harmonics are evaluated. A line of no
// length has the direction (0, 0, 0), and no gradient.
struct LineOfSight {
  int degree;
  float inverse_length;
  Float3 direction;

  KY_INLINE LineOfSight(int degree, Float3 line) : degree(degree) {
    const float length = sqrtf(dot(line, line));
    inverse_length = length == 0 ? 0 : 1 / length;
    direction = line * inverse_length;
  }

  KY_INLINE Float3 color(const float* coefficients) const {
    Float3 sum{};
    for_harmonics(degree, direction, [&](int k, float factor, float value, Float3) {
      sum += Float3::at(coefficients + 3 * k) * (factor * value);
    });
    return sum;
  }

  // Replaces the coefficients by their gradients, and returns the line's.
  KY_INLINE Float3 backward(float* coefficients, Float3 grad_color) const {
    Float3 grad{};
    for_harmonics(degree, direction, [&](int k, float factor, float value, Float3 slope) {
      if (k) grad += slope * (factor * dot(Float3::at(coefficients + 3 * k), grad_color));
      (grad_color * (factor * value)).put(coefficients + 3 * k);
    });
    if (!degree) return {};
    return (grad - direction * dot(grad, direction)) * inverse_length;
  }
};

// Rows of coefficients, or of their gradients, each of which may be split between two tensors.
// A stride is its tensor's whole row; a null tensor drops what is written to it.
struct Coefficients {
  Columns head, rest;

  KY_INLINE int size() const { return head.stride + rest.stride; }

  KY_INLINE Columns column(int j) const {
    const Columns part = j < head.stride ? head : rest;
    return {part.data ? part.data + (j < head.stride ? j : j - head.stride) : nullptr, part.stride};
  }
};

// The public `spherical_harmonics`: the bare sums, without projection's offset of 0.5 and its
// clamp.
struct Harmonics {
  int count, degree;
  const float* directions;  // [count, 3]
  Coefficients coefficients;
  float* colors;  // [count, 3]
};

struct HarmonicsBackward {
  Harmonics forward;  // whose `colors` are their gradients
  float* grad_directions;
  Coefficients grad_coefficients;
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Harmonics& job);
void run(const Cuda& cuda, const Harmonics& job);

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const HarmonicsBackward& job);
void run(const Cuda& cuda, const HarmonicsBackward& job);

}  // namespace kernelyard::splats
