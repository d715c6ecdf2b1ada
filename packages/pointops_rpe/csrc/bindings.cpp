#include "bindings/attention.h"
#include "bindings/geometry.h"
#include "bindings/pairs.h"

namespace kernelyard::pointops {

PYBIND11_MODULE(_C, module) {
  define_runtime(module);
  define_checked_kernel(module, "dot_forward", dot_forward);
  define_checked_kernel(module, "dot_backward", dot_backward);
  define_checked_kernel(module, "value_forward", value_forward);
  define_checked_kernel(module, "value_backward", value_backward);
  define_kernel(module, "attend", attend);
  define_kernel(module, "attend_backward", attend_backward);
  define_kernel(module, "arrange", arrange);
  define_kernel(module, "pair_windows", pair_windows);
  define_kernel(module, "sample", sample);
  define_kernel(module, "search", search);
}

}  // namespace kernelyard::pointops
