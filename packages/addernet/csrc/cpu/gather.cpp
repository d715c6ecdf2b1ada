// The output and the input gradient: the tiles of gather.h, with a term of terms.h.
#include "gather.h"

#include "terms.h"

namespace kernelyard::addernet {

template <Isa kIsa, class T, bool kBackward, bool kSigns>
void run(const Cpu<kIsa>& cpu, const Gather<T, kBackward, kSigns>& job) {
  using GradientTerm = std::conditional_t<kSigns, SignTerm<T>, InputGradientTerm<T>>;
  using Term = std::conditional_t<kBackward, GradientTerm, OutputTerm<T>>;
  const Layer& layer = job.layer;
  with_lanes<T>(layer.groups, job.width(), [&](auto tag) {
    using Lanes = typename decltype(tag)::type;
    const ChannelsLast<T, Lanes::kAcross> source(cpu.threads, layer.batch, layer.groups,
                                                 job.depth(), job.source_plane(), job.source);
    const auto weight_at = [&](auto... where) { return job.weight_at(where...); };
    TiledGather<Gather<T, kBackward, kSigns>, Lanes, Term>(cpu.threads, job, source, weight_at)
        .run(cpu.threads);
  });
}

template void run(const Host&, const Gather<float, false>&);
template void run(const Host&, const Gather<float, true>&);
template void run(const Host&, const Gather<float, true, true>&);
template void run(const Host&, const Gather<double, false>&);
template void run(const Host&, const Gather<double, true>&);
template void run(const Host&, const Gather<double, true, true>&);

}  // namespace kernelyard::addernet
