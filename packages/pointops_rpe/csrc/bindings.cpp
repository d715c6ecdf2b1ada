#include "bindings/attention.h"
#include "bindings/block.h"
#include "bindings/cells.h"
#include "bindings/convolution.h"
#include "bindings/geometry.h"
#include "bindings/norm.h"
#include "bindings/pairs.h"
#include "bindings/patches.h"
#include "bindings/segments.h"

namespace kernelyard::pointops {

PYBIND11_MODULE(_C, module) {
  define_runtime(module);
  define_checked_kernel(module, "reduce_segments", reduce_segments);
  define_kernel(module, "spread_segments", spread_segments);
  define_kernel(module, "run_block", run_block);
  define_kernel(module, "run_block_backward", run_block_backward);
  define_kernel(module, "order_cells", order_cells);
  define_kernel(module, "cut_patches", cut_patches);
  define_kernel(module, "encode_cells", encode_cells);
  define_kernel(module, "find_neighbour_cells", find_neighbour_cells);
  define_kernel(module, "convolve", convolve);
  define_kernel(module, "convolution_weight_gradient", convolution_weight_gradient);
  define_kernel(module, "attend_patches", attend_patches);
  define_kernel(module, "attend_patches_backward", attend_patches_backward);
  define_checked_kernel(module, "dot_forward", dot_forward);
  define_checked_kernel(module, "dot_backward", dot_backward);
  define_checked_kernel(module, "value_forward", value_forward);
  define_checked_kernel(module, "value_backward", value_backward);
  define_kernel(module, "attend", attend);
  define_kernel(module, "attend_backward", attend_backward);
  define_kernel(module, "add_and_norm", add_and_norm);
  define_kernel(module, "add_and_norm_backward", add_and_norm_backward);
  define_kernel(module, "arrange", arrange);
  define_kernel(module, "pair_windows", pair_windows);
  define_kernel(module, "sample", sample);
  define_kernel(module, "search", search);
}

}  // namespace kernelyard::pointops
