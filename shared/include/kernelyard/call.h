// One call from Python: where it runs, the checks on its tensors, and the choice of back end.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "kernelyard/backend.h"
#include "kernelyard/tensor.h"

namespace kernelyard {

constexpr const char* kIsaNames[] = {"baseline", "avx2", "avx512"};

inline Isa supported_isa() {
#ifdef __x86_64__
  if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2"))) {
    return Isa::kBaseline;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512cd");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kBaseline;
#endif
}

// The best level that the processor has and KERNELYARD_SIMD allows. Reads the environment, so it
// is called with the GIL held.
inline Isa active_isa() {
  const char* cap = std::getenv("KERNELYARD_SIMD");
  if (!cap || !*cap) return supported_isa();
  for (Isa isa : {Isa::kBaseline, Isa::kAvx2, Isa::kAvx512}) {
    if (std::string(cap) == kIsaNames[int(isa)]) return lesser(isa, supported_isa());
  }
  fail("KERNELYARD_SIMD: expected baseline, avx2 or avx512, got '", cap, "'");
}

inline int host_deferred_bits = 0;

struct Call {
  Cuda cuda;  // its device is -1 on the CPU
  int threads;
  Isa isa;

  bool on_gpu() const { return cuda.device >= 0; }

  // The tensor's data, once its device, dtype, shape and layout are what a kernel assumes.
  template <class T>
  T* get(const Tensor& tensor, const char* name, Shape shape) const {
    const int device = tensor.device_type == Tensor::kCuda ? tensor.device_id : -1;
    if (device != cuda.device) {
      fail(name, ": expected device ", device_name(cuda.device), ", got ", device_name(device));
    }
    if (!tensor.holds<T>()) {
      fail<DtypeError>(name, ": expected dtype ", dtype_name(Tensor::code_of<T>(), 8 * sizeof(T)),
                       ", got ", dtype_name(tensor.code, tensor.bits));
    }
    bind_shape(tensor, name, shape);
    const uintptr_t address = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
    if (!tensor.contiguous() || address % 16) {
      fail(name, ": expected a contiguous tensor aligned to 16 bytes");
    }
    return reinterpret_cast<T*>(address);
  }

  template <class T>
  T* get(const std::optional<Tensor>& tensor, const char* name, Shape shape) const {
    return tensor ? get<T>(*tensor, name, shape) : nullptr;
  }

  // The caller's own flag if it passed one, else the device's deferred flag.
  IndexFlag flag(const std::optional<Tensor>& own) const {
    if (own) return {get<int>(*own, "flag", {1})};
#ifdef KERNELYARD_CUDA_ARCHS
    if (on_gpu()) return deferred_flag(cuda);
#endif
    return {&host_deferred_bits};
  }

  // Calls kernel(backend).
  template <class Kernel>
  void run(Kernel&& kernel) const {
    if (on_gpu()) {
#ifdef KERNELYARD_CUDA_ARCHS
      return kernel(cuda);
#else
      fail<std::runtime_error>("this is a CPU-only build");
#endif
    }
#ifdef __x86_64__
    if (isa == Isa::kAvx512) return kernel(Cpu<Isa::kAvx512>{threads});
    if (isa == Isa::kAvx2) return kernel(Cpu<Isa::kAvx2>{threads});
#endif
    kernel(Cpu<Isa::kBaseline>{threads});
  }

 private:
  static std::string device_name(int device) {
    return device < 0 ? "cpu" : "cuda:" + std::to_string(device);
  }
};

}  // namespace kernelyard
