// What a training step does to each pixel, around the loss. The jobs are those of pointwise.h.
#pragma once

#include "geometry.h"
#include "splat.h"

namespace kernelyard::splats {

// What one rendering should look like.
struct Target {
  float* colors;  // [pixels, 3], and black where they are masked
  float* alphas;  // [pixels], or null
  float* mask;    // [pixels] of ones and zeros, or null
  bool clipped;   // whether white stands for any brighter value, which the camera could not record

  KY_INLINE float counts(int64_t pixel) const { return mask ? mask[pixel] : 1; }

  // Whether one of a rendering's values is as bright as the photograph can tell.
  KY_INLINE bool blown_out(const float* image, int64_t value) const {
    constexpr float kWhite = 253.5f / 255;  // JPEG does not keep white exactly
    return clipped && colors[value] > kWhite && image[value] >= colors[value];
  }
};

// Makes a photograph `shrink` times smaller, and lays it over another colour. What is left over at
// the far edges is dropped, and a pixel counts only if all that it covers does.
struct MakeTarget {
  int64_t count;
  int width, whole_width, shrink;
  const uint8_t *image, *alpha, *mask;  // the last two may be null
  Float3 change;                        // of the colour that shows where alpha is low
  Target target;

  KY_INLINE void operator()(int64_t i) const {
    const int64_t row = i / width, corner = (row * whole_width + i - row * width) * shrink;
    int sums[3] = {}, covered = 0;
    bool counts = true;
    for (int y = 0; y < shrink; ++y) {
      for (int64_t first = corner + int64_t(y) * whole_width, x = first; x < first + shrink; ++x) {
        for (int c = 0; c < 3; ++c) sums[c] += image[3 * x + c];
        if (alpha) covered += alpha[x];
        if (mask) counts &= mask[x] != 0;
      }
    }
    const float white = 255 * shrink * shrink;
    Float3 color{sums[0] / white, sums[1] / white, sums[2] / white};
    if (alpha) target.alphas[i] = covered / white, color += change * (1 - covered / white);
    if (mask) target.mask[i] = counts;
    (counts ? color : Float3{}).put(target.colors + 3 * i);
  }
};

// Blacks out the masked pixels of a rendering, and clips those that are blown out. It sums the
// pixels that count, and alpha's errors.
struct ApplyMask {
  int64_t count;
  Target target;
  float* image;
  const float* alphas;
  Quad* sums;

  KY_INLINE Quad operator()(int64_t i) const {
    if (!target.counts(i)) return Float3{}.put(image + 3 * i), Quad{};
    for (int64_t value = 3 * i; value < 3 * i + 3; ++value) {
      if (target.blown_out(image, value)) image[value] = target.colors[value];
    }
    return {{1, target.alphas ? fabsf(alphas[i] - target.alphas[i]) : 0}};
  }
};

// Adds alpha's error to the loss, and makes the loss a mean over the pixels that count.
struct WeighLoss {
  static constexpr float kAlphaWeight = 0.1f;
  // A view that is masked but for a few pixels must not outweigh the others.
  static constexpr float kLeastShare = 0.05f;

  int64_t count;
  Target target;
  const float *image, *alphas;
  const Quad* sums;  // of ApplyMask
  float *loss, *grad_image, *grad_alphas;

  KY_INLINE void operator()(int64_t i) const {
    const float share = greater(sums->at[0] / count, kLeastShare), per_pixel = kAlphaWeight / count;
    const float weight = target.counts(i) / share;
    if (target.mask) (Float3::at(grad_image + 3 * i) * weight).put(grad_image + 3 * i);
    for (int64_t value = 3 * i; value < 3 * i + 3; ++value) {
      if (target.blown_out(image, value)) grad_image[value] = 0;
    }
    if (target.alphas) {
      const float excess = alphas[i] - target.alphas[i];
      grad_alphas[i] = ((excess > 0) - (excess < 0)) * per_pixel * weight;
    }
    if (i == 0) *loss = (*loss + per_pixel * sums->at[1]) / share;
  }
};

struct FindErrors {
  int64_t count;
  const float *image, *target;
  float* errors;

  KY_INLINE void operator()(int64_t i) const { errors[i] = fabsf(image[i] - target[i]); }
};

}  // namespace kernelyard::splats
