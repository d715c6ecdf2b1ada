// Tensors that a GPU reads in any of its three float types, and the CPU in float32.
#pragma once

#include "../attention.h"
#include "kernelyard/python.h"

namespace kernelyard::pointops {

inline Precision precision_of(const Call& call, const Tensor& tensor) {
  if (call.on_gpu() && tensor.holds<Float16>()) return Precision::kFloat16;
  if (call.on_gpu() && tensor.holds<BFloat16>()) return Precision::kBFloat16;
  return Precision::kFloat32;
}

template <class Layout>
void* get_floats(const Call& call, Precision precision, const Layout& tensor, const char* name,
                 Shape shape) {
  if (precision == Precision::kFloat16) return call.get<Float16>(tensor, name, shape);
  if (precision == Precision::kBFloat16) return call.get<BFloat16>(tensor, name, shape);
  return call.get<float>(tensor, name, shape);
}

}  // namespace kernelyard::pointops
