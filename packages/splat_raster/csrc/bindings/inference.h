// The checks on the inference path.
#pragma once

#include "../inference.h"
#include "projection.h"

namespace kernelyard::splats {

// colors, alphas, depths, entries
using InferenceResults = std::tuple<Tensor, Tensor, MaybeTensor, Tensor>;

inline void infer(const Call& call, const GaussianTensors& gaussians, const Tensor& viewmats,
                  const Tensor& intrinsics, int64_t width, int64_t height,
                  const RuleNumbers& numbers, const RuleChoices& choices,
                  const MaybeTensor& background, float max_alpha, std::optional<int> capacity,
                  Allocator<InferenceResults> allocate) {
  StageOperands in(call, gaussians, {viewmats, intrinsics}, {width, height, kInferenceTile},
                   make_rules(numbers, choices));
  const Stage& stage = in.stage;
  if (!stage.colored()) fail("colors, sh: expected one of them");
  if (!stage.count || !stage.screen.tiles()) fail("means, width, height: expected some to draw");
  if (stage.screen.columns * stage.screen.rows > kMaxInferenceTiles) {
    fail("width, height: an image may have at most ", kMaxInferenceTiles, " tiles");
  }
  if (stage.rules.blur < kMinInferenceBlur) fail("blur: expected at least ", kMinInferenceBlur);
  if (!(max_alpha > 0 && max_alpha < 1)) {
    fail("max_alpha: expected a number between 0 and 1, got ", max_alpha);
  }
  require_capacity(capacity);

  Infer job{stage, max_alpha, {}, capacity.value_or(BinTiles::kExact), call.flag(), {}};
  job.background = background_of(call, background, in.images, 3);
  job.allocate = [&]() -> Infer::Results {
    const auto [colors, alphas, depths, entries] = allocate();
    return {call.get<float>(colors, "colors", in.images, {height, width, 3}),
            call.get<float>(alphas, "alphas", in.images, {height, width, 1}),
            call.get<float>(depths, "depths", in.images, {height, width, 1}),
            call.get<int64_t>(entries, "entries", {})};
  };
  call.submit_on_gpu(job);
}

}  // namespace kernelyard::splats
