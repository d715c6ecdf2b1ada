#include "bindings/matching.h"
#include "bindings/motion.h"
#include "bindings/patches.h"

namespace kernelyard::fastblend {

PYBIND11_MODULE(_C, module) {
  define_runtime(module);
  define_kernel(module, "remap", remap);
  define_kernel(module, "patch_error", patch_error);
  define_kernel(module, "pairwise_patch_error", pairwise_patch_error);
  define_kernel(module, "shrink", shrink);
  define_kernel(module, "start", start);
  define_kernel(module, "improve", improve);
  define_kernel(module, "vote", vote);
  define_kernel(module, "blend", blend);
  define_kernel(module, "blur", blur);
  define_kernel(module, "linearise", linearise);
  define_kernel(module, "solve", solve);
}

}  // namespace kernelyard::fastblend
