// What a training step does to each packed splat between projection and blending, and what it
// reads from their gradients. The jobs are those of pointwise.h.
#pragma once

#include "geometry.h"
#include "tiles.h"

namespace kernelyard::splats {

KY_INLINE float* color_in(float* packed_rows, int64_t row) {
  return packed_rows + kPackedFloats * row + kPackedColor;
}

KY_INLINE Float3 gains_of(const float* logs) {
  return {expf(logs[0]), expf(logs[1]), expf(logs[2])};
}

// Culls a random share of the splats, and gives the rest a photograph's exposure. That is applied
// here and not to the image, since the background has none.
struct AdjustSplats {
  int64_t count;
  float dropout;
  uint64_t seed;
  const float* log_gains;  // [3], or null
  float* splats;
  Radii* radii;

  // A number from 0 to 1 that follows from the seed and the row, by SplitMix64's mixing.
  KY_INLINE float draw(int64_t row) const {
    uint64_t bits = seed + row * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return int(bits >> 40) * 0x1p-24f;
  }

  KY_INLINE void operator()(int64_t i) const {
    if (draw(i) < dropout) radii[i] = {};
    if (!log_gains) return;
    (Float3::at(color_in(splats, i)) * gains_of(log_gains)).put(color_in(splats, i));
  }
};

// Takes the colours' gradients back through the exposure, and sums those of its logarithms.
struct ExposureBackward {
  int64_t count;
  const float* log_gains;
  float *splats, *grad_splats;
  const Radii* radii;
  Quad* sums;

  KY_INLINE Quad operator()(int64_t i) const {
    if (radii[i].x <= 0) return {};
    const Float3 grad = Float3::at(color_in(grad_splats, i));
    (grad * gains_of(log_gains)).put(color_in(grad_splats, i));
    const Float3 product = grad * Float3::at(color_in(splats, i));
    return {{product.x, product.y, product.z}};
  }
};

// Each Gaussian's blame: the pixels' errors, summed with the weights that it is blended with. That
// is its colour's gradient, when the errors are taken as the image's.
struct Blames {
  float* grad_splats;

  KY_INLINE float of(int64_t row) const {
    const float* color = color_in(grad_splats, row);
    return color[0] + color[1] + color[2];
  }
};

// Sums the blames, and counts the Gaussians that have any.
struct SumBlames {
  int64_t count;
  Blames blames;
  Quad* sums;

  KY_INLINE Quad operator()(int64_t i) const { return {{blames.of(i), float(blames.of(i) != 0)}}; }
};

// Adds each blame over their mean, so that every view has the same say, however large its error.
struct TallyBlames {
  int64_t count;
  Blames blames;
  const Quad* sums;  // of SumBlames
  float* totals;

  KY_INLINE void operator()(int64_t i) const {
    if (sums->at[0] > 0) totals[i] += blames.of(i) / sums->at[0] * sums->at[1];
  }
};

// Puts the few numbers of a step that the host knows where kernels can read them.
struct SetStage {
  struct alignas(16) Numbers {
    float intrinsics[9], background[3];
  };

  static constexpr int64_t count = 1;
  const float* whole_intrinsics;
  int shrink;
  Float3 background;
  Numbers* numbers;

  KY_INLINE void operator()(int64_t) const {
    for (int i = 0; i < 9; ++i) numbers->intrinsics[i] = whole_intrinsics[i] / (i < 6 ? shrink : 1);
    background.put(numbers->background);
  }
};

}  // namespace kernelyard::splats
