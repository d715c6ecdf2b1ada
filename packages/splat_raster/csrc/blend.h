// The mathematics of blending one Gaussian into pixels, and of undoing that for the gradient.
// V and I are float and int on the GPU, and SIMD vectors of them on the CPU.
#pragma once

#include <cmath>

#include "kernelyard/common.h"

namespace kernelyard::splats {

constexpr float kMinAlpha = 1.f / 255;
constexpr float kLog2e = 1.44269504f;

struct Dialect {
  float pixel_center, max_alpha, min_transmittance;
  float gradient_limit;  // the largest uncapped alpha that passes a gradient
  bool logit_opacity;
};

// A float on every lane.
template <class V>
KY_INLINE V all(float value) {
  return value - V{};
}

struct Splat {
  float x, y, xx, xy, yy, opacity;

  // From the caller's values to those of the loops: the centre relative to a tile's first pixel,
  // and the conic scaled so that alpha = opacity * 2^-(xx dx^2 + xy dx dy + yy dy^2).
  KY_INLINE Splat prepared(const Dialect& dialect, int left, int top) const {
    return {x - (left + dialect.pixel_center),
            y - (top + dialect.pixel_center),
            0.5f * kLog2e * xx,
            kLog2e * xy,
            0.5f * kLog2e * yy,
            dialect.logit_opacity ? 1 / (1 + expf(-opacity)) : opacity};
  }

  template <class V>
  KY_INLINE V exponent(V dx, V dy) const {
    return dx * (xx * dx + xy * dy) + yy * dy * dy;
  }
};

// Tells, conservatively, whether a prepared splat can blend into any pixel of a box.
struct Reach {
  static constexpr float kMargin = 0.02f;  // in the exponent, for rounding
  Splat splat;
  float limit, dx_per_dy, dy_per_dx;

  // Quick quotients do: an error in them moves the minimum found only to second order.
  KY_INLINE static float quotient(float a, float b) {
#ifdef __CUDA_ARCH__
    return __fdividef(a, b);
#else
    return a / b;
#endif
  }

  KY_INLINE Reach(const Splat& s, float log2_opacity)
      : splat(s),
        limit(log2_opacity - log2f(kMinAlpha) + kMargin),
        dx_per_dy(quotient(-0.5f * s.xy, s.xx)),
        dy_per_dx(quotient(-0.5f * s.xy, s.yy)) {
    const bool convex = s.xx > 0 && s.yy > 0 && dx_per_dy * dy_per_dx < 1;
    if (!convex) limit = INFINITY, dx_per_dy = dy_per_dx = 0;
    const bool finite = fabsf(s.x + s.y + s.xx + s.xy + s.yy + s.opacity) < INFINITY;
    if (!finite || s.opacity < kMinAlpha) limit = NAN;
  }

  // The exponent's minimum over the box lies on one of the two edges that face the centre.
  template <class V>
  KY_INLINE auto touches(V left, V top, int width, int height) const {
    const V x_high = splat.x - left, x_low = x_high - float(width - 1);
    const V y_high = splat.y - top, y_low = y_high - float(height - 1);
    const V dx = clamp(V{}, x_low, x_high), dy = clamp(V{}, y_low, y_high);
    return lesser(splat.exponent(dx, clamp(dy_per_dx * dx, y_low, y_high)),
                  splat.exponent(clamp(dx_per_dy * dy, x_low, x_high), dy)) <= limit;
  }
};

// Pixels, front to back.
template <class V, class I, int kWidth>
struct Composite {
  V transmittance;
  V threshold;  // kMinAlpha, or NaN once a pixel has stopped: then no alpha passes
  I count;
  V color[kWidth];

  KY_INLINE auto open() const { return threshold == threshold; }

  // `falloff` is 2^-exponent, and `position` the entry's place in its list, counted from 1.
  KY_INLINE void blend(const Dialect& dialect, float opacity, const float* splat_color, V exponent,
                       V falloff, int position) {
    const V uncapped = opacity * falloff, alpha = lesser(uncapped, all<V>(dialect.max_alpha));
    const V weight = alpha * transmittance, next = transmittance * (1 - alpha);
    const auto hits = (exponent >= 0) & (uncapped >= threshold);
    const auto stops = hits & (next <= dialect.min_transmittance);
    const auto blends = hits & (next > dialect.min_transmittance);
    threshold = stops ? all<V>(NAN) : threshold;
    transmittance = blends ? next : transmittance;
    count = blends ? position + I{} : count;
    for (int c = 0; c < kWidth; ++c)
      color[c] = blends ? color[c] + weight * splat_color[c] : color[c];
  }
};

// One Gaussian's gradients: mean (2), conic (3), opacity, colour, and absgrad (2) if wanted.
constexpr int kConicSlot = 2, kOpacitySlot = 5, kColorSlot = 6;

template <class V, int kWidth, bool kAbsgrad>
struct Gradients {
  static constexpr int kSlots = kColorSlot + kWidth + 2 * kAbsgrad;
  V slot[kSlots];

  // Pixels add the moments of dL/d(opacity) to the first six; this makes gradients of them.
  KY_INLINE void finish(const Dialect& dialect, const Splat& splat) {
    const float o = splat.opacity, scale = o * (-1 / kLog2e);
    const V x = slot[0], y = slot[1];
    slot[0] = scale * (2 * splat.xx * x + splat.xy * y);
    slot[1] = scale * (splat.xy * x + 2 * splat.yy * y);
    slot[2] *= -0.5f * o, slot[3] *= -o, slot[4] *= -0.5f * o;
    if (dialect.logit_opacity) slot[kOpacitySlot] *= o * (1 - o);
    if constexpr (kAbsgrad) slot[kSlots - 2] *= -scale, slot[kSlots - 1] *= -scale;
  }
};

// Pixels, back to front. What lies behind an entry matters only through its dot product with the
// image's gradient, so one number carries it, whatever the channel count.
template <class V, class I, int kWidth>
struct Unblend {
  V transmittance, behind;
  I count;
  V grad[kWidth];

  KY_INLINE static V reciprocal(V value) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
#else
    return 1 / value;
#endif
  }

  template <bool kAbsgrad>
  KY_INLINE void undo(const Dialect& dialect, const Splat& splat, const float* splat_color, V dx,
                      V dy, V exponent, V falloff, int position,
                      Gradients<V, kWidth, kAbsgrad>& sums) {
    const V uncapped = splat.opacity * falloff;
    const auto hits = (exponent >= 0) & (uncapped >= kMinAlpha) & (position <= count);
    const V alpha = hits ? lesser(uncapped, all<V>(dialect.max_alpha)) : V{};
    const V through = reciprocal(1 - alpha);
    transmittance *= through;
    const V weight = alpha * transmittance;
    V dot = grad[0] * splat_color[0];
    for (int c = 1; c < kWidth; ++c) dot += grad[c] * splat_color[c];
    for (int c = 0; c < kWidth; ++c) sums.slot[kColorSlot + c] += weight * grad[c];
    const V grad_alpha = dot * transmittance - behind * through;
    behind += dot * weight;

    const V u = hits & (uncapped <= dialect.gradient_limit) ? grad_alpha * falloff : V{};
    const V ux = u * dx, uy = u * dy;
    sums.slot[0] += ux, sums.slot[1] += uy;
    sums.slot[2] += ux * dx, sums.slot[3] += ux * dy, sums.slot[4] += uy * dy;
    sums.slot[kOpacitySlot] += u;
    if constexpr (kAbsgrad) {
      const V gx = 2 * splat.xx * ux + splat.xy * uy, gy = splat.xy * ux + 2 * splat.yy * uy;
      sums.slot[kColorSlot + kWidth] += greater(gx, -gx);
      sums.slot[kColorSlot + kWidth + 1] += greater(gy, -gy);
    }
  }
};

}  // namespace kernelyard::splats
