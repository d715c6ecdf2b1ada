// The index flags that calls report to. They are variables of the module rather than tensors, so a
// call has nothing to allocate or clear, not even a first call inside a graph capture.
#pragma once

#include <mutex>

#include "kernelyard/backend.h"

namespace kernelyard {

inline int host_deferred_bits = 0;
inline std::mutex own_flag_locks[kOwnFlags];

// The flag of calls that put off their check; one for each device.
inline IndexFlag deferred_flag([[maybe_unused]] const Cuda& cuda) {
#ifdef KERNELYARD_CUDA_ARCHS
  if (cuda.device >= 0) return {device_flags(cuda) + kDeferredFlag};
#endif
  return {&host_deferred_bits};
}

// Waits for the stream, then returns the flag's bits and clears them.
inline int take_flag([[maybe_unused]] const Cuda& cuda, IndexFlag flag) {
#ifdef KERNELYARD_CUDA_ARCHS
  if (cuda.device >= 0) return take_device_flag(cuda, flag.bits);
#endif
  return __atomic_exchange_n(flag.bits, 0, __ATOMIC_RELAXED);
}

// Calls body(flag) with a flag that no other call is using, and returns the bits that it set.
template <class Body>
int with_own_flag(const Cuda& cuda, Body&& body) {
  int host_bits = 0;
  IndexFlag flag{&host_bits};
  std::unique_lock<std::mutex> lease;
#ifdef KERNELYARD_CUDA_ARCHS
  if (cuda.device >= 0) {
    const unsigned slot = slot_of_this_thread();
    lease = std::unique_lock(own_flag_locks[slot]);
    flag = {device_flags(cuda) + slot};
  }
#endif
  try {
    body(flag);
  } catch (...) {
    take_flag(cuda, flag);  // the next call expects it clear
    throw;
  }
  return take_flag(cuda, flag);
}

}  // namespace kernelyard
