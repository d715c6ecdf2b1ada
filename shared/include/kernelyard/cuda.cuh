// Launching on the caller's stream, and the warp-level pieces that several kernels use.
#pragma once

#include <cuda_runtime.h>

#include <set>
#include <stdexcept>
#include <string>

#include "kernelyard/backend.h"
#include "kernelyard/gpu_limits.h"

namespace kernelyard {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

inline cudaStream_t stream_of(const Cuda& cuda) { return static_cast<cudaStream_t>(cuda.stream); }

// Every question about the device goes through here, so that KERNELYARD_GPU_LIMITS holds for all.
inline int attribute(const Cuda& cuda, cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, cuda.device));
  switch (which) {
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return lesser(value, gpu_limits().shared_per_block);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return lesser(value, gpu_limits().shared_per_multiprocessor);
    case cudaDevAttrMultiProcessorCount:
      return lesser(value, gpu_limits().multiprocessors);
    default:
      return value;
  }
}

inline int multiprocessors(const Cuda& cuda) {
  return attribute(cuda, cudaDevAttrMultiProcessorCount);
}

// The address of a __device__ array of T. A thread keeps the last answer for each T, which spares
// most calls a trip to the driver.
template <class T>
T* address_on_device(const Cuda& cuda, const void* symbol) {
  thread_local std::pair<int, const void*> asked{-1, nullptr};
  thread_local void* address = nullptr;
  if (const std::pair question(cuda.device, symbol); question != asked) {
    check(cudaGetSymbolAddress(&address, symbol));
    asked = question;
  }
  return static_cast<T*>(address);
}

// Grids are one-dimensional, because only that axis goes past 65,535.
struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
};

// Lets a kernel have the device's most shared memory, so that concurrent launches cannot lower each
// other's limit. A thread does it once, to spare each launch a call to the driver.
inline void allow_most_shared(const Cuda& cuda, const void* kernel) {
  thread_local std::set<std::pair<int, const void*>> allowed;
  if (allowed.count({cuda.device, kernel})) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             attribute(cuda, cudaDevAttrMaxSharedMemoryPerBlockOptin)));
  allowed.insert({cuda.device, kernel});
}

template <class... Parameters, class... Arguments>
void launch(const Cuda& cuda, void (*kernel)(Parameters...), Grid grid,
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) throw std::invalid_argument("the input is too large for one launch");
  if (grid.shared_bytes > kSharedWithoutOptIn) {
    gpu_limits().check_launch(grid.shared_bytes);
    allow_most_shared(cuda, reinterpret_cast<const void*>(kernel));
  }
  kernel<<<unsigned(grid.blocks), grid.threads, grid.shared_bytes, stream_of(cuda)>>>(arguments...);
  check(cudaGetLastError());
}

// A grid with at least `count` threads, for kernels that start from thread_index().
inline Grid thread_per(int64_t count) {
  constexpr int kThreads = 256;
  return {ceil_div(count, kThreads), kThreads};
}

__device__ __forceinline__ int64_t thread_index() {
  return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

template <class T>
void fill_zero(const Cuda& cuda, T* data, int64_t count) {
  if (data && count) check(cudaMemsetAsync(data, 0, count * sizeof(T), stream_of(cuda)));
}

// Every lane gets the sum over its aligned group of `width` lanes.
template <class T>
__device__ __forceinline__ T warp_sum(T value, int width = kWarp) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) {
    if (step < width) value += __shfl_xor_sync(kAllLanes, value, step);
  }
  return value;
}

// Every thread gets the sum over its block, in a fixed order. Once in a kernel for each type.
template <int kThreads, class T>
__device__ T block_sum(T value) {
  __shared__ T of_warp[kThreads / kWarp];
  value = warp_sum(value);
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  T sum = 0;
  for (const T part : of_warp) sum += part;
  return sum;
}

__device__ __forceinline__ int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kAllLanes, value);
#else
  for (int step = kWarp / 2; step > 0; step /= 2)
    value = max(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
#endif
}

// An atomic sum in global memory that nothing waits for. Where the compiler cannot tell which
// memory a pointer names, atomicAdd waits, and branches on that.
__device__ __forceinline__ void add_global(float* sum, float value) {
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(__cvta_generic_to_global(sum)), "f"(value));
}

// N values that move in one aligned load or store.
template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T at[N];
};

template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_pack(const T* source) {
  return *reinterpret_cast<const Pack<T, N>*>(source);
}

}  // namespace kernelyard
