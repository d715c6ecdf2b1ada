#include "bindings/projection.h"
#include "bindings/raster.h"

namespace kernelyard::splats {

PYBIND11_MODULE(_C, module) {
  define_runtime(module);
  define_kernel(module, "project", project);
  define_kernel(module, "project_backward", project_backward);
  define_kernel(module, "harmonics", harmonics);
  define_kernel(module, "harmonics_backward", harmonics_backward);
  define_kernel(module, "bin_tiles", bin_tiles);
  define_kernel(module, "rasterize", rasterize);
  define_kernel(module, "rasterize_backward", rasterize_backward);
  define_kernel(module, "draw", draw);
  define_kernel(module, "draw_backward", draw_backward);
}

}  // namespace kernelyard::splats
