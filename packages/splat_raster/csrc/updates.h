// What a training step changes in place. All but Adam are jobs of pointwise.h.
#pragma once

#include "geometry.h"
#include "kernelyard/backend.h"
#include "splat.h"

namespace kernelyard::splats {

// A step of Adam, with betas of 0.9 and 0.999.
struct AdamRule {
  float rate, epsilon;  // with the bias corrections folded in
  bool lazy;            // whether a value with a gradient of zero stands still, with its moments

  KY_INLINE void operator()(float grad, float& value, float& mean, float& square) const {
    const bool rests = lazy & (grad == 0);
    mean = (rests ? 1.f : 0.9f) * mean + 0.1f * grad;
    square = (rests ? 1.f : 0.999f) * square + 0.001f * grad * grad;
#ifdef __CUDA_ARCH__
    // An exact root and quotient would take more instructions than all the rest of a descent.
    value -= (rests ? 0.f : rate) * mean * reciprocal(quick_sqrt(square) + epsilon);
#else
    value -= (rests ? 0.f : rate) * mean / (sqrtf(square) + epsilon);
#endif
  }
};

struct AdamTensor {
  int64_t count;
  float* __restrict__ values;
  float* __restrict__ first_moments;
  float* __restrict__ second_moments;
  const float* __restrict__ grads;
  AdamRule rule;

  KY_INLINE void operator()(int64_t i) const {
    rule(grads[i], values[i], first_moments[i], second_moments[i]);
  }
};

struct Adam {
  static constexpr int kMaxTensors = 6;
  AdamTensor tensors[kMaxTensors];
};

// The weights with which each opacity and each scale is added to the loss.
struct Penalties {
  float opacity, scale;

  // The gradients of a logit and of a logarithm.
  KY_INLINE float of_opacity(float logit) const {
    return opacity ? opacity * sigmoid(logit) * (1 - sigmoid(logit)) : 0;
  }
  KY_INLINE float of_scale(float logarithm) const { return scale ? scale * expf(logarithm) : 0; }
};

struct Penalise {
  int64_t count;
  Penalties penalties;
  const float *logits, *log_scales;
  float *grad_logits, *grad_log_scales;

  KY_INLINE void operator()(int64_t i) const {
    grad_logits[i] += penalties.of_opacity(logits[i]);
    for (int64_t j = 3 * i; j < 3 * i + 3; ++j) {
      grad_log_scales[j] += penalties.of_scale(log_scales[j]);
    }
  }
};

// Densification's statistic. For each Gaussian that a view sees, it adds the length of the gradient
// on the screen to the first column of `totals`, and 1 to the second.
struct Tally {
  int64_t count;
  const float* grad_means2d;
  const int* radii;
  float half_width, half_height;
  float* totals;

  KY_INLINE void operator()(int64_t i) const {
    if (radii[2 * i] <= 0) return;
    const float x = grad_means2d[2 * i] * half_width, y = grad_means2d[2 * i + 1] * half_height;
    totals[2 * i] += sqrtf(x * x + y * y), totals[2 * i + 1] += 1;
  }
};

// Copies chosen rows of a table. Where a row's number is out of range, the copy is zeros.
struct CopyRows {
  int64_t count, width, source_rows;
  const int64_t* rows;
  const float* source;
  float* copies;

  KY_INLINE void operator()(int64_t i) const {
    const int64_t place = i / width, row = rows[place];
    copies[i] = row >= 0 && row < source_rows ? source[i + (row - place) * width] : 0;
  }
};

// MCMC's random walk: covariance * noise, for Gaussians that are nearly transparent.
struct Jitter {
  int64_t count;
  const float *quats, *log_scales, *logits, *noise;
  float rate;
  float* means;

  KY_INLINE void operator()(int64_t i) const {
    const float opacity = sigmoid(logits[i]);
    const float gate = 1 / (1 + expf(100 * (opacity - 0.005f)));
    const Quaternion q{quats[4 * i], Float3::at(quats + 4 * i + 1)};
    const float inverse = 1 / sqrtf(greater(q.w * q.w + dot(q.v, q.v), 1e-24f));
    const Float3 logs = Float3::at(log_scales + 3 * i);
    const Ellipsoid shape{
        {q.w * inverse, q.v * inverse}, inverse, {expf(logs.x), expf(logs.y), expf(logs.z)}};
    const Float3 step = shape.covariance() * (Float3::at(noise + 3 * i) * (gate * rate));
    (Float3::at(means + 3 * i) + step).put(means + 3 * i);
  }
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Adam& job);
void run(const Cuda& cuda, const Adam& job);

}  // namespace kernelyard::splats
