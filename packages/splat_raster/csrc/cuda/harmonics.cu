// Spherical harmonics on their own. A thread owns a direction.
#include "coefficients.cuh"

namespace kernelyard::splats {
namespace {

Grid grid_for(const Harmonics& job) {
  return WarpRows::grid(ceil_div(int64_t(job.count), WarpRows::kThreads), floats_for(job.degree));
}

template <bool kBackward>
__global__ void __launch_bounds__(WarpRows::kThreads) harmonics_kernel(HarmonicsBackward job) {
  const Harmonics& in = job.forward;
  const int64_t row = thread_index(), first = row - threadIdx.x % kWarp;
  const unsigned present = __ballot_sync(kAllLanes, row < in.count);
  if (!present) return;
  const WarpRows rows(floats_for(in.degree));
  rows.fetch(in.coefficients, first, present);
  const LineOfSight sight(in.degree,
                          row < in.count ? Float3::at(in.directions + 3 * row) : Float3{});
  rows.wait();
  if (row < in.count) {
    float* color = in.colors + 3 * row;
    if (kBackward) {
      sight.backward(rows.own(), Float3::at(color)).put(job.grad_directions + 3 * row);
    } else {
      sight.color(rows.own()).put(color);
    }
  }
  if (kBackward) rows.store(job.grad_coefficients, first, __popc(present), present);
}

}  // namespace

void run(const Cuda& cuda, const Harmonics& job) {
  launch(cuda, harmonics_kernel<false>, grid_for(job), HarmonicsBackward{job, nullptr, {}});
}

void run(const Cuda& cuda, const HarmonicsBackward& job) {
  launch(cuda, harmonics_kernel<true>, grid_for(job.forward), job);
}

}  // namespace kernelyard::splats
