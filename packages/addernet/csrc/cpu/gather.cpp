// The terms of the output and of the input gradient, which the tiles of gather.h sum.
#include "gather.h"

namespace kernelyard::addernet {
namespace {

// A vector of a constant that the compiler cannot see. For a known one it picks slower
// instructions.
template <class T>
KY_INLINE Vec<T> opaque_splat(T value) {
  const volatile T unknown = value;
  return splat<T>(unknown);
}

template <class T>
struct OutputTerm {
  // The subtraction keeps the processor's adders busy, so where there are fused multiply-adds the
  // sum is written as one, which other units can run.
  const Vec<T> minus_one = kVectorBytes > 16 ? opaque_splat<T>(-1) : splat<T>(-1);

  KY_INLINE void add(Vec<T>& sum, Vec<T> source, Vec<T> weight, const T*) const {
    sum += minus_one * magnitude(source - weight);
  }
};

template <class T>
struct InputGradientTerm {
  const Vec<T> low = opaque_splat<T>(-1), high = opaque_splat<T>(1);

  KY_INLINE void add(Vec<T>& sum, Vec<T> source, Vec<T> weight, const T* input) const {
    sum += source * clamp_to_unit(weight - load(input));
  }

  KY_INLINE Vec<T> clamp_to_unit(Vec<T> value) const {
#ifdef __AVX512F__
    constexpr int kLesserMagnitude = 2;  // with the first operand's sign
    if constexpr (sizeof(T) == 4) return _mm512_range_ps(value, high, kLesserMagnitude);
#endif
    return clamp(value, low, high);
  }
};

}  // namespace

template <Isa kIsa, class T, bool kBackward>
void run(const Cpu<kIsa>& cpu, const Gather<T, kBackward>& job) {
  using Term = std::conditional_t<kBackward, InputGradientTerm<T>, OutputTerm<T>>;
  const Layer& layer = job.layer;
  with_lanes<T>(layer.groups, job.width(), [&](auto tag) {
    using Lanes = typename decltype(tag)::type;
    const ChannelsLast<T, Lanes::kAcross> source(cpu.threads, layer.batch, layer.groups,
                                                 job.depth(), job.source_plane(), job.source);
    const auto weight_at = [&](auto... where) { return job.weight_at(where...); };
    TiledGather<Gather<T, kBackward>, Lanes, Term>(cpu.threads, job, source, weight_at)
        .run(cpu.threads);
  });
}

template void run(const Host&, const Gather<float, false>&);
template void run(const Host&, const Gather<float, true>&);
template void run(const Host&, const Gather<double, false>&);
template void run(const Host&, const Gather<double, true>&);

}  // namespace kernelyard::addernet
