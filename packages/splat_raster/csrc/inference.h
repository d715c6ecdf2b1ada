// The inference path: from Gaussians to images in one job, with nothing kept for a gradient.
// Only a GPU has it.
#pragma once

#include "projection.h"

namespace kernelyard::splats {

// _ops/inference.py has these three too.
constexpr int kInferenceTile = 32;
constexpr int kMaxInferenceTiles = 12000;  // of an image; a block counts them all in 48 KB
constexpr float kMinInferenceBlur = 0.1f;  // sharper splats are too steep for half precision

struct Infer {
  struct Results {
    float* colors;     // [pixels, 3]
    float* alphas;     // [pixels]
    float* depths;     // [pixels], accumulated; or null
    int64_t* entries;  // the most that one image's lists need
  };

  Stage stage;
  float max_alpha;
  Columns background;  // a row for each image, or null
  int capacity;        // for one image's lists; or BinTiles::kExact, which waits for their length
  IndexFlag flag;
  std::function<Results()> allocate;  // called once, when the GPU already has work
};

void run(const Cuda& cuda, const Infer& job);

}  // namespace kernelyard::splats
