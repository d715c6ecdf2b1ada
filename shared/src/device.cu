// Linked into every plugin: the first-use check of a device, and the index flags.
#include <string>

#include "kernelyard/reply.cuh"

namespace kernelyard {
namespace {

constexpr int kOldestArch = 75;  // the build refuses any before it

__device__ int flags[kUnreadFlag + 1];

__global__ void probe_kernel() {}

}  // namespace

void check_device(const Cuda& cuda) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  if (driver / 1000 < CUDART_VERSION / 1000) {
    throw std::runtime_error(
        "this build needs a CUDA " + std::to_string(CUDART_VERSION / 1000) +
        " driver, but the installed one supports CUDA " + std::to_string(driver / 1000) +
        "; update it, or reinstall with CUDA_HOME at a toolkit of that version");
  }
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe_kernel);
  if (status == cudaSuccess) return;
  cudaGetLastError();
  cudaDeviceProp device;
  check(cudaGetDeviceProperties(&device, cuda.device));
  const std::string arch = std::to_string(device.major) + "." + std::to_string(device.minor);
  const std::string name = std::string(device.name) + " (compute capability " + arch + ")";
  if (10 * device.major + device.minor < kOldestArch) {
    throw std::runtime_error(name + " is too old: the kernels need compute capability 7.5 or " +
                             "later, so use the CPU");
  }
  throw std::runtime_error(
      "this build cannot run on " + name + ": " + cudaGetErrorString(status) +
      ". It was built for " KERNELYARD_CUDA_ARCHS "; reinstall with TORCH_CUDA_ARCH_LIST=" + arch);
}

bool is_capturing(const Cuda& cuda) {
  cudaStreamCaptureStatus status;
  check(cudaStreamIsCapturing(stream_of(cuda), &status));
  return status != cudaStreamCaptureStatusNone;
}

int* device_flags(const Cuda& cuda) { return address_on_device<int>(cuda, flags); }

int take_device_flag(const Cuda& cuda, int* flag) {
  const int bits = read_back(cuda, flag);
  if (bits) {
    fill_zero(cuda, flag, 1);
    check(cudaStreamSynchronize(stream_of(cuda)));
  }
  return bits;
}

}  // namespace kernelyard
