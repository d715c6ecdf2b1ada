// The choice of a kernel for the output or the input gradient.
#include "gather.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kMinTiledChannels = 3;  // below this a tile is nearly all padding

}  // namespace

template <class T, bool kBackward, bool kSigns>
void run(const Cuda& cuda, const Gather<T, kBackward, kSigns>& job) {
  if constexpr (std::is_same_v<T, float>) {
    if (lesser(job.depth(), job.width()) >= kMinTiledChannels) {
      if (!try_banded(cuda, job) && !try_pointwise(cuda, job)) run_tiled(cuda, job);
      return;
    }
    if (try_depthwise(cuda, job)) return;
  }
  run_direct(cuda, job);
}

void run(const Cuda& cuda, const PackedOutput& job) {
  if (!try_banded(cuda, job)) run_tiled(cuda, job);
}

template void run(const Cuda&, const Gather<float, false>&);
template void run(const Cuda&, const Gather<float, true>&);
template void run(const Cuda&, const Gather<float, true, true>&);
template void run(const Cuda&, const Gather<double, false>&);
template void run(const Cuda&, const Gather<double, true>&);
template void run(const Cuda&, const Gather<double, true, true>&);

}  // namespace kernelyard::addernet
