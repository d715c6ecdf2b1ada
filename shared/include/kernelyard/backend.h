// The back ends. A kernel is a struct that describes a job, with an overload of run(backend, job)
// for each back end; Call::submit picks between them.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <tuple>

#include "kernelyard/common.h"

namespace kernelyard {

// Each file in csrc/cpu is compiled once for each of these.
enum class Isa { kBaseline, kAvx2, kAvx512 };

template <Isa>
struct Cpu {
  int threads;
};

struct Cuda {
  int device;
  void* stream;
  std::function<void*(size_t)> allocate;  // from torch's allocator; valid for work on `stream`

  // One allocation, cut into an aligned array for each type: `auto [a, b] = scratch<A, B>(n, m)`.
  template <class... T, class... Count>
  std::tuple<T*...> scratch(Count... counts) const {
    constexpr size_t kScratchAlignment = 256;
    const size_t bytes = (round_up(size_t(counts) * sizeof(T), kScratchAlignment) + ...);
    char* next = bytes ? static_cast<char*>(allocate(bytes)) : nullptr;
    const auto take = [&](size_t size) {
      char* start = next;
      next += round_up(size, kScratchAlignment);
      return start;
    };
    return {reinterpret_cast<T*>(take(size_t(counts) * sizeof(T)))...};
  }
};

// Throws, with the cause and the remedy, unless this build's kernels can run on the device.
void check_device(const Cuda& cuda);

bool is_capturing(const Cuda& cuda);

// Each device has an array of index flags: first those that checking calls borrow, then one for
// the calls that put off their check, and one that nobody reads.
constexpr int kOwnFlags = 64, kDeferredFlag = kOwnFlags, kUnreadFlag = kOwnFlags + 1;
int* device_flags(const Cuda& cuda);

// Waits for the stream, then returns the flag's bits and clears them.
int take_device_flag(const Cuda& cuda, int* flag);

// One of kOwnFlags numbers. A thread keeps its number, so threads seldom wait for each other's.
inline unsigned slot_of_this_thread() {
  static std::atomic<unsigned> threads{0};
  thread_local const unsigned slot = threads++ % kOwnFlags;
  return slot;
}

}  // namespace kernelyard
