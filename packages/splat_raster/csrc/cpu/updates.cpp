// The small jobs of training. A task is a run of values, which the compiler vectorises.

// clang takes for_each's promise of independent values as an order to vectorise, and warns of any
// job that stays scalar. It blames a line of parallel.h, so this must come before the includes.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "pointwise.h"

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

template <class Job>
void add_up(int threads, const Job& job) {
  constexpr int kParts = 64;  // whatever the threads, so that the sums do not depend on them
  double shares[kParts][4], sums[4] = {};
  parallel_parts(threads, job.count, kParts, [&](int64_t part, int64_t begin, int64_t end) {
    double own[4] = {};
    for (int64_t i = begin; i < end; ++i) {
      const Quad terms = job(i);
      for (int n = 0; n < 4; ++n) own[n] += terms.at[n];
    }
    for (int n = 0; n < 4; ++n) shares[part][n] = own[n];
  });
  for (int n = 0; n < 4; ++n) {
    for (const auto& share : shares) sums[n] += share[n];
    job.sums->at[n] = sums[n];
  }
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Adam& job) {
  for (const AdamTensor& tensor : job.tensors) for_each(cpu.threads, tensor);
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Pointwise& job) {
  std::visit([&](const auto& own) { for_each(cpu.threads, own); }, job);
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Summed& job) {
  std::visit([&](const auto& own) { add_up(cpu.threads, own); }, job);
}

template void run(const Host&, const Adam&);
template void run(const Host&, const Pointwise&);
template void run(const Host&, const Summed&);

}  // namespace kernelyard::splats
