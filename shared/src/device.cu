// Linked into every plugin: the first-use check of a device, and the deferred index flag.
#include <string>

#include "kernelyard/cuda.cuh"

namespace kernelyard {
namespace {

__device__ int deferred_bits = 0;

__global__ void take_flag_kernel(int* destination) { *destination = atomicExch(&deferred_bits, 0); }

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
  const cudaError_t status = cudaFuncGetAttributes(&attributes, take_flag_kernel);
  if (status == cudaSuccess) return;
  cudaGetLastError();
  cudaDeviceProp device;
  check(cudaGetDeviceProperties(&device, cuda.device));
  const std::string arch = std::to_string(device.major) + "." + std::to_string(device.minor);
  throw std::runtime_error(
      std::string("this build cannot run on ") + device.name + " (compute capability " + arch +
      "): " + cudaGetErrorString(status) +
      ". It was built for " KERNELYARD_CUDA_ARCHS "; reinstall with TORCH_CUDA_ARCH_LIST=" + arch);
}

IndexFlag deferred_flag(const Cuda&) {
  void* address = nullptr;
  check(cudaGetSymbolAddress(&address, deferred_bits));
  return {static_cast<int*>(address)};
}

void take_deferred_flag(const Cuda& cuda, int* destination) {
  launch(cuda, take_flag_kernel, {1, 1}, destination);
}

}  // namespace kernelyard
