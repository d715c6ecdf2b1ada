// What a training step changes in place. Each job is `count` independent calls of its operator().
#pragma once

#include "geometry.h"
#include "kernelyard/backend.h"

namespace kernelyard::splats {

// One tensor's step of Adam, with betas of 0.9 and 0.999.
struct AdamTensor {
  int64_t count;
  float* __restrict__ values;
  float* __restrict__ first_moments;
  float* __restrict__ second_moments;
  const float* __restrict__ grads;
  float rate, epsilon;  // with the bias corrections folded in

  KY_INLINE void operator()(int64_t i) const {
    const float grad = grads[i], mean = 0.9f * first_moments[i] + 0.1f * grad;
    const float square = 0.999f * second_moments[i] + 0.001f * grad * grad;
    values[i] -= rate * mean / (sqrtf(square) + epsilon);
    first_moments[i] = mean, second_moments[i] = square;
  }
};

struct Adam {
  static constexpr int kMaxTensors = 6;
  AdamTensor tensors[kMaxTensors];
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

// MCMC's random walk: covariance * noise, for Gaussians that are nearly transparent.
struct Jitter {
  int64_t count;
  const float *quats, *log_scales, *logits, *noise;
  float rate;
  float* means;

  KY_INLINE void operator()(int64_t i) const {
    const float opacity = 1 / (1 + expf(-logits[i]));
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

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Tally& job);
void run(const Cuda& cuda, const Tally& job);

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Jitter& job);
void run(const Cuda& cuda, const Jitter& job);

}  // namespace kernelyard::splats
