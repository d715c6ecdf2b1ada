// The mathematics of blending one Gaussian into pixels, and of undoing that for the gradient.
// V and I are float and int on the GPU, and SIMD vectors of them on the CPU. kPlain leaves out the
// tests that Reach::plain shows to be needless.
#pragma once

#include "splat.h"

namespace kernelyard::splats {

template <bool kPlain, class V>
KY_INLINE auto is_drawn(const Splat& splat, V power) {
  constexpr float kRounding = 4e-6f;  // or a pixel at the very centre might be skipped
  if constexpr (kPlain) {
    return power >= kMinPower;
  } else {
    return (power >= kMinPower) & (power <= splat.level + kRounding);
  }
}

// Pixels, front to back.
template <class V, class I, int kWidth>
struct Composite {
  V transmittance;  // negated once a pixel has stopped, after which nothing passes the test below
  I count;
  V color[kWidth];

  KY_INLINE auto open(float covered = 0) const { return transmittance > covered; }

  // `alpha` is 2^power, and `position` the entry's place in its list, counted from 1.
  template <bool kPlain>
  KY_INLINE void blend(const Dialect& dialect, const Splat& splat, const float* splat_color,
                       V power, V alpha, int position) {
    if (!kPlain) alpha = lesser(alpha, all<V>(dialect.max_alpha));
    const V weight = alpha * transmittance;
    const auto drawn = is_drawn<kPlain>(splat, power);
    // A weight of zero would not do for the pixels that it misses: its colour may not be finite.
#ifdef __CUDA_ARCH__
    // The same as below. Left to itself, the compiler spends a quarter more instructions on it.
    int blends;
    asm("{ .reg .pred d, b; setp.ne.b32 d, %2, 0; setp.gt.and.f32 b, %3, %4, d;"
        " @d selp.f32 %0, %3, %5, b; selp.b32 %1, 1, 0, b; }"
        : "+f"(transmittance), "=r"(blends)
        : "r"(int(drawn)), "f"(fmaf(-alpha, transmittance, transmittance)),
          "f"(dialect.min_transmittance), "f"(-fabsf(transmittance)));
    for (int c = 0; c < kWidth; ++c) {
      asm("{ .reg .pred b; setp.ne.b32 b, %3, 0; @b fma.rn.f32 %0, %1, %2, %0; }"
          : "+f"(color[c])
          : "f"(weight), "f"(splat_color[c]), "r"(blends));
    }
#else
    const V next = transmittance * (1 - alpha), stopped = lesser(transmittance, -transmittance);
    const auto blends = drawn & (next > dialect.min_transmittance);
    transmittance = drawn ? (blends ? next : stopped) : transmittance;
    for (int c = 0; c < kWidth; ++c) {
      color[c] = blends ? color[c] + weight * splat_color[c] : color[c];
    }
#endif
    count = blends ? position + I{} : count;
  }
};

// What a pixel adds to the gradients of one entry.
template <class V>
struct Share {
  V grad_log_alpha;
  V weight;  // of the entry's colour in the pixel's
};

// Pixels, back to front. What lies behind an entry matters only through its dot product with the
// image's gradient, so one number carries it, whatever the channel count.
template <class V, class I, int kWidth>
struct Unblend {
  V transmittance, behind;
  I count;
  V grad[kWidth];

  template <bool kPlain>
  KY_INLINE Share<V> undo(const Dialect& dialect, const Splat& splat, const float* splat_color,
                          V power, V uncapped, int position) {
    uncapped = (is_drawn<kPlain>(splat, power) & (position <= count)) ? uncapped : V{};
    const V alpha = kPlain ? uncapped : lesser(uncapped, all<V>(dialect.max_alpha));
    transmittance *= reciprocal(1 - alpha);
    const V weight = alpha * transmittance;
    V contrast = -behind;
    for (int c = 0; c < kWidth; ++c) contrast += grad[c] * splat_color[c];
    behind += alpha * contrast;
    if (kPlain) return {weight * contrast, weight};
    return {uncapped <= dialect.gradient_limit ? uncapped * transmittance * contrast : V{}, weight};
  }
};

// One Gaussian's gradients, in groups of four: conic and opacity; colour; mean and absgrad.
constexpr int kOpacitySlot = 3, kColorSlot = 4;

KY_INLINE constexpr int mean_slot(int width) { return kColorSlot + round_up(width, 4); }
KY_INLINE constexpr int slots_for(int width) { return mean_slot(width) + 4; }

template <class V, int kWidth>
struct Gradients {
  static constexpr int kMeanSlot = mean_slot(kWidth), kAbsSlot = kMeanSlot + 2;
  static constexpr int kSlots = slots_for(kWidth);
  V slot[kSlots];

  // Until `finish`, the slots of the shape hold moments of grad_log_alpha. This adds those of
  // pixels that share a dy, given as their sums of u, u dx and u dx^2.
  KY_INLINE void add_moments(V u, V ux, V uxx, V dy) {
    const V uy = u * dy;
    slot[0] += uxx, slot[1] += ux * dy, slot[2] += uy * dy, slot[kOpacitySlot] += u;
    slot[kMeanSlot] += ux, slot[kMeanSlot + 1] += uy;
  }

  KY_INLINE void add_absgrad(const Splat& splat, V u, V dx, V dy) {
    const V x = u * (2 * splat.xx * dx + splat.xy * dy),
            y = u * (splat.xy * dx + 2 * splat.yy * dy);
    slot[kAbsSlot] += greater(x, -x), slot[kAbsSlot + 1] += greater(y, -y);
  }

  KY_INLINE void finish(const Dialect& dialect, const Splat& splat) {
    constexpr float kLn2 = 1 / kLog2e;
    const V x = slot[kMeanSlot], y = slot[kMeanSlot + 1];
    slot[kMeanSlot] = -kLn2 * (2 * splat.xx * x + splat.xy * y);
    slot[kMeanSlot + 1] = -kLn2 * (splat.xy * x + 2 * splat.yy * y);
    slot[kAbsSlot] *= kLn2, slot[kAbsSlot + 1] *= kLn2;
    slot[0] *= -0.5f, slot[1] *= -1, slot[2] *= -0.5f;
    const float power = quick_exp2(dialect.logit_opacity ? splat.level : -splat.level);
    slot[kOpacitySlot] *= dialect.logit_opacity ? 1 - power : power;
  }
};

}  // namespace kernelyard::splats
