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

// The number of the tensor's GPU, or -1.
inline int gpu_of(const Tensor& tensor) {
  return tensor.device.device_type == kDLCUDA ? tensor.device.device_id : -1;
}

struct Call {
  Cuda cuda{-1, nullptr, {}};  // its device is -1 on the CPU
  int threads = 1;
  Isa isa = Isa::kBaseline;
  IndexFlag own_flag{};  // set while the caller is waiting to hear of bad indices

  bool on_gpu() const { return cuda.device >= 0; }

  // The tensor's data, once its device, dtype, shape and layout are what a kernel assumes.
  template <class T, class Layout>
  T* get(const Layout& tensor, const char* name, Batch& batch, Shape shape) const {
    const DLDeviceType kind = tensor.device.device_type;
    if (kind != kDLCUDA && kind != kDLCPU && kind != kDLCUDAHost) {
      fail(name, ": expected device ", device_name(cuda.device), ", got another kind of device");
    }
    if (const int device = gpu_of(tensor); device != cuda.device) {
      fail(name, ": expected device ", device_name(cuda.device), ", got ", device_name(device));
    }
    if (!tensor.template holds<T>()) {
      fail<DtypeError>(name, ": expected dtype ", dtype_name(dtype_of<T>()), ", got ",
                       dtype_name(tensor.dtype));
    }
    bind_shape(tensor, name, batch, shape);
    if (!tensor.has_kernel_layout()) {
      fail(name, ": expected a contiguous tensor aligned to ", kAlignment, " bytes");
    }
    return reinterpret_cast<T*>(tensor.address());
  }

  // Null for a tensor that was not given.
  template <class T>
  T* get(const std::optional<Tensor>& tensor, const char* name, Batch& batch, Shape shape) const {
    return tensor ? get<T>(*tensor, name, batch, shape) : nullptr;
  }

  // For a shape with no leading axes.
  template <class T, class Given>
  T* get(const Given& tensor, const char* name, Shape shape) const {
    Batch none{0};
    return get<T>(tensor, name, none, shape);
  }

  // Where this call's kernels report the indices that they skip.
  IndexFlag flag() const { return own_flag.bits ? own_flag : deferred_flag(cuda); }

  // Whether the host may wait for this call's kernels. While a graph is captured, they do not run.
  bool may_wait() const {
#ifdef KERNELYARD_CUDA_ARCHS
    if (on_gpu()) return !is_capturing(cuda);
#endif
    return true;
  }

  // Calls body(call). With `check`, waits for its kernels and returns the bits of their index flag.
  // Otherwise they report to the deferred flag, and the result is 0.
  template <class Body>
  int checking(bool check, Body&& body) const {
    if (!check || !may_wait()) {
      body(*this);
      return 0;
    }
    return with_own_flag(cuda, [&](IndexFlag flag) {
      Call waiting = *this;
      waiting.own_flag = flag;
      body(waiting);
    });
  }

  // The same for a body whose GPU kernel checks all its indices first, so that the host need not
  // wait for the rest. Calls body(call, bits), which sets *bits unless that pointer is null.
  template <class Body>
  int checking_first(bool check, Body&& body) const {
#ifdef KERNELYARD_CUDA_ARCHS
    if (check && on_gpu() && may_wait()) {
      Call early = *this;
      early.own_flag = {device_flags(cuda) + kUnreadFlag};
      int bits = 0;
      body(early, &bits);
      return bits;
    }
#endif
    return checking(check, [&](const Call& call) { body(call, nullptr); });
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
