// KERNELYARD_GPU_LIMITS, with which tests and benchmarks make a large GPU pass for a smaller one.
#pragma once

#include <climits>
#include <cstdio>
#include <cstdlib>

#include "kernelyard/errors.h"

namespace kernelyard {

// What a block may have on every GPU, without asking for more.
constexpr int kSharedWithoutOptIn = 48 << 10;

// Each is a cap on what the device reports, so none can make a GPU seem larger than it is.
struct GpuLimits {
  int shared_per_block = INT_MAX;
  int shared_per_multiprocessor = INT_MAX;
  int multiprocessors = INT_MAX;

  // From two or three numbers with commas between them, in the order of the fields.
  static GpuLimits parse(const char* text) {
    GpuLimits limits;
    if (!text || !*text) return limits;
    int end = 0;
    std::sscanf(text, "%9d,%9d%n,%9d%n", &limits.shared_per_block,
                &limits.shared_per_multiprocessor, &end, &limits.multiprocessors, &end);
    if (text[end] || limits.shared_per_block < kSharedWithoutOptIn ||
        limits.shared_per_multiprocessor < limits.shared_per_block || limits.multiprocessors < 1) {
      fail("KERNELYARD_GPU_LIMITS: expected a block's bytes of shared memory (at least ",
           kSharedWithoutOptIn, "), an SM's (no fewer), and optionally a count of SMs, ",
           "such as 65536,65536,40; got '", text, "'");
    }
    return limits;
  }

  void check_launch(size_t shared_bytes) const {
    if (shared_bytes <= size_t(shared_per_block)) return;
    fail<std::runtime_error>("a launch asks for ", shared_bytes,
                             " bytes of shared memory, but KERNELYARD_GPU_LIMITS allows ",
                             shared_per_block);
  }
};

// Read once, because what a kernel is allowed is settled at its first launch.
inline const GpuLimits& gpu_limits() {
  static const GpuLimits limits = GpuLimits::parse(std::getenv("KERNELYARD_GPU_LIMITS"));
  return limits;
}

}  // namespace kernelyard
