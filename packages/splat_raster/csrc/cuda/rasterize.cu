// Blending. A block is a patch; walk.cuh says how its warps go through the list.
#include "walk.cuh"

namespace kernelyard::splats {
namespace {

using Warps = WarpLayout<kRegions>;
constexpr int kGroup = 4;

template <Form kForm, int kWidth>
__global__ void __launch_bounds__(Warps::kThreads, kWidth <= 4 ? 1024 / Warps::kThreads : 1)
    blend_kernel(Rasterize job, Schedule order, int first_channel) {
  assume_form<kForm, kWidth>(job.scene, first_channel);
  const Scene& scene = job.scene;
  const Patch patch = scene.patch(Warps::patch(order));
  const Region region(scene, patch, Warps::region());

  Composite<float, int, kWidth> pixels[kLanePixels];
#pragma unroll
  for (int i = 0; i < kLanePixels; ++i) {
    pixels[i] = {region.pixel(scene, patch, i) < 0 ? -1.f : 1.f, 0, {}};
  }

  const auto blend = [&](auto plain, const Visit<kWidth>* visits) {
#pragma unroll(kWidth <= 4 ? kGroup : 1)
    for (int n = 0; n < kGroup; ++n) {
      const Visit<kWidth> visit = visits[n];
#pragma unroll
      for (int i = 0; i < kLanePixels; ++i) {
        const float power = region.power(visit.splat, i);
        pixels[i].template blend<decltype(plain)::value>(scene.dialect, visit.splat, visit.color,
                                                         power, quick_exp2(power), visit.position);
      }
    }
    return __any_sync(kAllLanes, pixels[0].open() | pixels[1].open());
  };
  const int seen = walk<Warps, kWidth, kGroup, 1>(scene, patch.list, region, first_channel, 0,
                                                  patch.list.length, blend);

#pragma unroll
  for (int i = 0; i < kLanePixels; ++i) {
    const int64_t pixel = region.pixel(scene, patch, i);
    if (pixel >= 0) job.write(patch, pixel, first_channel, pixels[i]);
  }
  check_rest(scene, patch.list, region, seen);
}

}  // namespace

void run(const Cuda& cuda, const Rasterize& job) {
  const Schedule order = schedule(cuda, job.scene);
  for_passes(job.scene, [&](auto form, auto width, int first_channel) {
    launch(cuda, blend_kernel<form, width>, Warps::grid(job.scene), job, order, first_channel);
  });
}

}  // namespace kernelyard::splats
