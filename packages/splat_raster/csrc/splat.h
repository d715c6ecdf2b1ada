// A Gaussian on the screen: its alpha at a pixel, and which boxes of pixels it can reach.
// V is float on the GPU, and a SIMD vector of floats on the CPU.
#pragma once

#include <cmath>

#include "kernelyard/common.h"

namespace kernelyard::splats {

constexpr float kLog2e = 1.44269504f;
constexpr float kMinAlpha = 1.f / 255, kMinPower = -7.99435344f;  // and its log2

struct Dialect {
  float pixel_center, max_alpha, min_transmittance;
  float gradient_limit;  // the largest uncapped alpha that passes a gradient
  float uncapped_level;  // no alpha of a splat below this level reaches max_alpha
  bool logit_opacity;
};

// Fast approximations. The GPU has one instruction for each, good to about 2e-7.
#ifdef __CUDA_ARCH__
KY_INLINE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
KY_INLINE float quick_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// Not a number for a negative one.
KY_INLINE float quick_sqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
KY_INLINE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// Spelt out, so that the forward and backward kernels round alike and agree on what blended.
KY_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
#else
KY_INLINE float quick_exp2(float x) { return exp2f(x); }
KY_INLINE float quick_log2(float x) { return log2f(x); }
KY_INLINE float quick_sqrt(float x) { return sqrtf(x); }

template <class V>
KY_INLINE V reciprocal(V x) {
  return 1 / x;
}

template <class A, class B, class C>
KY_INLINE auto multiply_add(A a, B b, C c) {
  return a * b + c;
}
#endif

KY_INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// A float on every lane.
template <class V>
KY_INLINE V all(float value) {
  return value - V{};
}

// At (dx, dy) from its centre, alpha = 2^power = 2^(level - xx dx^2 - xy dx dy - yy dy^2).
struct Splat {
  float x, y, xx, xy, yy, level;

  template <class V>
  KY_INLINE V power(V dx, V dy) const {
    return multiply_add(-dy, multiply_add(yy, dy, xy * dx), multiply_add(-xx * dx, dx, level));
  }
};

struct alignas(8) Pair {
  float x, y;
};

struct alignas(16) Quad {
  float at[4];
};

// A column, or some adjacent ones, of a table with a row for each Gaussian.
struct Columns {
  float* data;
  int stride;

  // No table has more rows than an int numbers, and one instruction multiplies two of those.
  KY_INLINE float* operator[](int row) const { return data + int64_t(row) * stride; }
};

// Projection leaves these eight floats in a row, which a GPU gathers as one memory sector.
constexpr int kPackedOpacity = 3, kPackedColor = 4, kPackedDepth = 7, kPackedFloats = 8;

// Projected Gaussians, or their gradients, as separate tensors or as packed rows.
struct Splats {
  Columns means, conics, opacities, colors;
  bool packed;         // conics and opacities
  bool packed_colors;  // colours too

  // Those of projection's packed rows, with their own colours.
  static KY_INLINE Splats of_rows(float* means2d, float* rows) {
    return {{means2d, 2},
            {rows, kPackedFloats},
            {rows + kPackedOpacity, kPackedFloats},
            {rows + kPackedColor, kPackedFloats},
            true,
            true};
  }

  // One row as it is in memory. A kernel can load this long before it converts it to a Splat.
  struct Given {
    Pair mean;
    Quad shape;  // conic and opacity

    KY_INLINE Splat splat(const Dialect& dialect) const {
      const float *v = shape.at, opacity = dialect.logit_opacity ? sigmoid(v[3]) : v[3];
      constexpr float kHalf = 0.5f * kLog2e;
      return {mean.x, mean.y, kHalf * v[0], kLog2e * v[1], kHalf * v[2], quick_log2(opacity)};
    }
  };

  KY_INLINE Given read(int row) const {
    const float* conic = conics[row];
    return {reinterpret_cast<const Pair*>(means.data)[row],
            packed ? *reinterpret_cast<const Quad*>(conic)
                   : Quad{{conic[0], conic[1], conic[2], *opacities[row]}}};
  }
};

// Tells, conservatively, whether a splat can blend into any pixel of a box.
struct Reach {
  static constexpr float kThreshold = kMinPower - 0.02f;  // with a margin for rounding

  Splat splat;
  float dx_per_dy, dy_per_dx;  // where the power peaks along a row, and along a column
  float threshold;

  KY_INLINE static Reach everywhere() { return {{}, 0, 0, -INFINITY}; }

  KY_INLINE static Reach of(const Splat& s) {
    Reach reach{s, -0.5f * s.xy * reciprocal(s.xx), -0.5f * s.xy * reciprocal(s.yy), kThreshold};
    const bool ellipse = (s.xx > 0) & (s.yy > 0) & (reach.dx_per_dy * reach.dy_per_dx < 1);
    if (!ellipse) reach = {s, 0, 0, -INFINITY};
    const bool finite = fabsf(s.x + s.y + s.xx + s.xy + s.yy + s.level) < INFINITY;
    if (!finite | (s.level < kMinPower)) reach.threshold = NAN;
    return reach;
  }

  // Whether the power stays below the level, and alpha below its cap, whatever the rounding.
  // Blending then has no need to test for either.
  KY_INLINE bool plain(const Dialect& dialect) const {
    return (threshold == kThreshold) & (dx_per_dy * dy_per_dx < 0.999f) &
           (splat.level < dialect.uncapped_level);
  }

  // (left, top) is the centre of the box's first pixel, and `span` the distance to its last. The
  // power's maximum over the box lies on one of the two edges that face the splat's centre.
  template <class V>
  KY_INLINE auto touches(V left, V top, float span) const {
    const V x_high = splat.x - left, x_low = x_high - span;
    const V y_high = splat.y - top, y_low = y_high - span;
    const V dx = clamp(V{}, x_low, x_high), dy = clamp(V{}, y_low, y_high);
    return greater(splat.power(dx, clamp(dy_per_dx * dx, y_low, y_high)),
                   splat.power(clamp(dx_per_dy * dy, x_low, x_high), dy)) >= threshold;
  }
};

}  // namespace kernelyard::splats
