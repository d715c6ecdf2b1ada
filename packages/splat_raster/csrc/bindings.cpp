#include "bindings/binning.h"
#include "bindings/blending.h"
#include "bindings/inference.h"
#include "bindings/projection.h"
#include "bindings/step.h"
#include "bindings/training.h"
#include "bindings/visible_adam.h"

namespace kernelyard::splats {

PYBIND11_MODULE(_C, module) {
  define_runtime(module);
  define_kernel(module, "project", project);
  define_kernel(module, "project_backward", project_backward);
  define_kernel(module, "harmonics", harmonics);
  define_kernel(module, "harmonics_backward", harmonics_backward);
  define_checked_kernel(module, "bin_tiles", bin_tiles);
  define_checked_kernel(module, "rasterize", rasterize);
  define_checked_kernel(module, "rasterize_backward", rasterize_backward);
  define_kernel(module, "draw", draw);
  define_kernel(module, "draw_backward", draw_backward);
  define_kernel(module, "infer", infer);
  define_kernel(module, "image_loss", image_loss);
  define_kernel(module, "adam", adam);
  define_kernel(module, "penalise", penalise);
  define_kernel(module, "tally", tally);
  define_kernel(module, "copy_rows", copy_rows);
  define_kernel(module, "jitter", jitter);
  define_kernel(module, "visible_adam", visible_adam);
  define_kernel(module, "view_gradients", view_gradients);
  define_kernel(module, "view_step", view_step);
}

}  // namespace kernelyard::splats
