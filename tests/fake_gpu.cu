// Runs the shared host code against a made-up GPU, so it needs no real one. Its arguments are the
// GPU's compute capability, such as 61, or "limits" and the bytes of shared memory to launch with.
#include <cuda_runtime.h>

#include <cstring>
#include <iostream>

int capability = 0;

cudaError_t h100_attribute(int* value, cudaDeviceAttr which, int) {
  *value = which == cudaDevAttrMaxSharedMemoryPerBlockOptin       ? 232448
           : which == cudaDevAttrMaxSharedMemoryPerMultiprocessor ? 233472
                                                                  : 132;
  return cudaSuccess;
}

cudaError_t made_up_properties(cudaDeviceProp* device, int) {
  std::strcpy(device->name, "Card");
  device->major = capability / 10, device->minor = capability % 10;
  return cudaSuccess;
}

#undef cudaGetDeviceProperties
#define cudaGetDeviceProperties made_up_properties
#define cudaDeviceGetAttribute h100_attribute
#define cudaDriverGetVersion(version) (*(version) = CUDART_VERSION, cudaSuccess)
#define cudaFuncGetAttributes(attributes, kernel) \
  ((void)(attributes), cudaErrorNoKernelImageForDevice)
#define cudaFuncSetAttribute(...) (throw std::runtime_error("the driver was asked"), cudaSuccess)
#define KERNELYARD_CUDA_ARCHS "9.0"

#include "device.cu"
#include "reply.cu"

int main(int, char** arguments) try {
  using namespace kernelyard;
  const Cuda cuda{0, nullptr, {}};
  if (std::string(arguments[1]) != "limits") {
    capability = std::stoi(arguments[1]);
    check_device(cuda);
  }
  std::cout << attribute(cuda, cudaDevAttrMaxSharedMemoryPerBlockOptin) << ","
            << attribute(cuda, cudaDevAttrMaxSharedMemoryPerMultiprocessor) << ","
            << multiprocessors(cuda) << "\n";
  launch(cuda, probe_kernel, {1, 1, std::stoul(arguments[2])});
} catch (const std::exception& error) {
  std::cout << error.what() << "\n";
}
