// The small jobs of training. Each is `count` independent calls of its operator().
#pragma once

#include <variant>

#include "adjustments.h"
#include "comparison.h"
#include "updates.h"

namespace kernelyard::splats {

using Pointwise = std::variant<AdjustSplats, CopyRows, FindErrors, Jitter, MakeTarget, Penalise,
                               SetStage, Tally, TallyBlames, WeighLoss>;

// These return four terms, whose sums go to `*sums`. The order of the additions is fixed.
using Summed = std::variant<ApplyMask, ExposureBackward, SumBlames>;

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Pointwise& job);
void run(const Cuda& cuda, const Pointwise& job);

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Summed& job);
void run(const Cuda& cuda, const Summed& job);

}  // namespace kernelyard::splats
