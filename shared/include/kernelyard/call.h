// One call from Python: where it runs, the checks on its tensors, and the choice of back end.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "kernelyard/flag.h"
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

struct Call {
  Cuda cuda;  // its device is -1 on the CPU
  int threads;
  Isa isa;
  bool check;  // whether the caller wants to hear of bad indices now
  IndexFlag own_flag;

  bool on_gpu() const { return cuda.device >= 0; }

  // The tensor's data, once its device, dtype, shape and layout are what a kernel assumes.
  template <class T>
  T* get(const Tensor& tensor, const char* name, Batch& batch, Shape shape) const {
    const int device = tensor.device_type == Tensor::kCuda ? tensor.device_id : -1;
    if (device < 0 && tensor.device_type != Tensor::kCpu && tensor.device_type != Tensor::kPinned) {
      fail(name, ": expected device ", device_name(cuda.device), ", got another kind of device");
    }
    if (device != cuda.device) {
      fail(name, ": expected device ", device_name(cuda.device), ", got ", device_name(device));
    }
    if (!tensor.holds<T>()) {
      fail<DtypeError>(name, ": expected dtype ", dtype_name(Tensor::code_of<T>(), 8 * sizeof(T)),
                       ", got ", dtype_name(tensor.code, tensor.bits));
    }
    bind_shape(tensor, name, batch, shape);
    if (!tensor.usable()) fail(name, ": expected a contiguous tensor aligned to 16 bytes");
    return reinterpret_cast<T*>(tensor.address());
  }

  template <class T>
  T* get(const std::optional<Tensor>& tensor, const char* name, Batch& batch, Shape shape) const {
    return tensor ? get<T>(*tensor, name, batch, shape) : nullptr;
  }

  template <class T, class Given>
  T* get(const Given& tensor, const char* name, Shape shape) const {
    Batch none{0};
    return get<T>(tensor, name, none, shape);
  }

  IndexFlag flag() const { return own_flag.bits ? own_flag : deferred_flag(cuda); }

  // Calls binding(*this). Returns the bits of its index flag, or 0 if their reading is put off.
  template <class Binding>
  int guard(Binding&& binding) {
#ifdef KERNELYARD_CUDA_ARCHS
    check = check && !(on_gpu() && is_capturing(cuda));
#endif
    if (!check) return binding(*this), 0;
    return with_own_flag(cuda, [&](IndexFlag flag) {
      own_flag = flag;
      binding(*this);
    });
  }

  // Calls the plugin's run(backend, job).
  template <class Job>
  void submit(const Job& job) const {
    if (on_gpu()) return submit_on_gpu(job);
#ifdef __x86_64__
    if (isa == Isa::kAvx512) return run(Cpu<Isa::kAvx512>{threads}, job);
    if (isa == Isa::kAvx2) return run(Cpu<Isa::kAvx2>{threads}, job);
#endif
    run(Cpu<Isa::kBaseline>{threads}, job);
  }

  // For a job that the CPU does not need.
  template <class Job>
  void submit_on_gpu([[maybe_unused]] const Job& job) const {
    if (!on_gpu()) fail("this kernel takes CUDA tensors");
#ifdef KERNELYARD_CUDA_ARCHS
    run(cuda, job);
#else
    fail<std::runtime_error>("this is a CPU-only build");
#endif
  }

 private:
  static std::string device_name(int device) {
    return device < 0 ? "cpu" : "cuda:" + std::to_string(device);
  }
};

}  // namespace kernelyard
