// The training loss (1 - w) * L1 + w * (1 - SSIM), and its gradient.
//
// SSIM is taken over every whole 11x11 Gaussian window. It reads four blurred maps, because the two
// variances appear only as their sum. Its slopes in three of them, blurred back, give the gradient.
#pragma once

#include "kernelyard/backend.h"

namespace kernelyard::splats {

constexpr int kWindow = 11, kWindowSpan = kWindow - 1;
constexpr int kMoments = 4, kSlopes = 3;

// The weights of SSIM's window along one axis: a Gaussian of deviation 1.5.
KY_INLINE constexpr float window_weight(int tap) {
  constexpr float kHalf[] = {0.00102838008f, 0.00759875814f, 0.0360007721f,
                             0.109360690f,   0.213005538f,   0.266011725f};
  return kHalf[lesser(tap, kWindowSpan - tap)];
}

// The four values of a pixel that SSIM blurs. V is a float, or a vector of them.
template <class V>
KY_INLINE void moments_of(V x, V y, V* moments) {
  moments[0] = x, moments[1] = y, moments[2] = x * x + y * y, moments[3] = x * y;
}

// A window's SSIM, from its mean moments. `slopes` gets the derivatives in moments 0, 2 and 3,
// which are those that depend on the image.
template <class V>
KY_INLINE V similarity(const V* moments, V* slopes) {
  constexpr float kC1 = 1e-4f, kC2 = 9e-4f;
  const V a = moments[0], b = moments[1], product = a * b, squares = a * a + b * b;
  const V light = 2 * product + kC1, structure = 2 * (moments[3] - product) + kC2;
  const V per_light = 1 / (squares + kC1), per_structure = 1 / (moments[2] - squares + kC2);
  const V both = per_light * per_structure, ssim = light * structure * both;
  slopes[0] = 2 * (b * (structure - light) * both - a * ssim * (per_light - per_structure));
  slopes[1] = -ssim * per_structure;
  slopes[2] = 2 * light * both;
  return ssim;
}

struct ImageLoss {
  int64_t images;
  int height, width, channels;
  float ssim_weight;
  const float* image;  // [images, height, width, channels]
  const float* target;
  float* loss;
  float* gradient;  // optional

  KY_INLINE int rows() const { return height - kWindowSpan; }  // of whole windows
  KY_INLINE int columns() const { return width - kWindowSpan; }
  KY_INLINE int64_t windows() const { return images * rows() * columns() * channels; }
  KY_INLINE int64_t values() const { return images * height * width * channels; }

  // loss = ssim_weight - per_window() * the sum of SSIMs + per_value() * the sum of |differences|.
  KY_INLINE float per_window() const { return ssim_weight / float(windows()); }
  KY_INLINE float per_value() const { return (1 - ssim_weight) / float(values()); }
};

template <class V>
KY_INLINE V loss_gradient(V x, V y, const V* blurred_slopes, float per_window, float per_value) {
  const V of_ssim = blurred_slopes[0] + 2 * x * blurred_slopes[1] + y * blurred_slopes[2];
  const V step = V{} + per_value;
  return (x > y ? step : x < y ? -step : V{}) - per_window * of_ssim;
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const ImageLoss& job);
void run(const Cuda& cuda, const ImageLoss& job);

}  // namespace kernelyard::splats
