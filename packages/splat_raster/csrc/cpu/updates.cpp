// The updates of a training step. A task is a run of values, which the compiler vectorises.
#include "updates.h"

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::splats {
namespace {

// The moments of a Gaussian that is out of sight decay into denormals, which are very slow.
class FlushDenormals {
#ifdef __x86_64__
  const unsigned before_ = _mm_getcsr();

 public:
  FlushDenormals() { _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(before_); }
#endif
};

template <class Job>
void for_each(int threads, const Job& job) {
  parallel_ranges(threads, job.count, 16384, [&](int64_t begin, int64_t end) {
    [[maybe_unused]] const FlushDenormals flushing;
    const Job own = job;
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (int64_t i = begin; i < end; ++i) own(i);
  });
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Adam& job) {
  for (const AdamTensor& tensor : job.tensors) for_each(cpu.threads, tensor);
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Tally& job) {
  for_each(cpu.threads, job);
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Jitter& job) {
  for_each(cpu.threads, job);
}

template void run(const Host&, const Adam&);
template void run(const Host&, const Tally&);
template void run(const Host&, const Jitter&);

}  // namespace kernelyard::splats
