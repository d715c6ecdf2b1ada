// CPU threading, on the OpenMP pool that torch already runs.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <exception>

#include "kernelyard/common.h"

namespace kernelyard {

// libgomp hangs in a forked child, so there all work is serial.
inline bool in_forked_child = false;

// For large results that are about to be written. Faulting in and freeing small pages is work
// that threads cannot share.
template <class T>
void prefer_huge_pages([[maybe_unused]] T* data, [[maybe_unused]] int64_t count) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t start = reinterpret_cast<uintptr_t>(data), begin = round_up(start, kHuge);
  const uintptr_t end = (start + count * sizeof(T)) / kHuge * kHuge;
  if (data && begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Calls body(task) for each task in [0, tasks). The team is all of `threads` or nobody: resizing
// the pool between torch's own parallel regions costs more than idle threads do.
template <class Body>
void parallel_for(int threads, int64_t tasks, Body&& body) {
  if (threads <= 1 || tasks <= 1 || in_forked_child) {
    for (int64_t task = 0; task < tasks; ++task) body(task);
    return;
  }
  std::atomic<int64_t> next{0};
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  try {
    for (int64_t task; (task = next.fetch_add(1, std::memory_order_relaxed)) < tasks;) body(task);
  } catch (...) {
    next = tasks;
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

// Calls body(begin, end) over [0, count), at most `grain` at a time.
template <class Body>
void parallel_ranges(int threads, int64_t count, int64_t grain, Body&& body) {
  parallel_for(threads, ceil_div(count, grain),
               [&](int64_t task) { body(task * grain, lesser(count, (task + 1) * grain)); });
}

// Cuts [0, count) into `parts` even ranges and calls body(part, begin, end) for each.
template <class Body>
void parallel_parts(int threads, int64_t count, int64_t parts, Body&& body) {
  parallel_for(threads, parts,
               [&](int64_t part) { body(part, count * part / parts, count * (part + 1) / parts); });
}

}  // namespace kernelyard
