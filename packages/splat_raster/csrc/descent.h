// The gradient of projection and a step of Adam in one pass, so that no gradient goes to memory.
#pragma once

#include "projection_backward.h"
#include "updates.h"

namespace kernelyard::splats {

// The order of a scene's tensors in an Adam.
enum Field { kMeans, kQuats, kScales, kOpacities, kBaseColors, kHarmonics };

// For one set of Gaussians with quaternions, scales and split harmonics, and for one camera.
// The parameters' gradients in `backward` and in `adam` are not used.
struct Descend {
  ProjectBackward backward;
  Penalties penalties;
  Adam adam;
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Descend& job);
void run(const Cuda& cuda, const Descend& job);

}  // namespace kernelyard::splats
