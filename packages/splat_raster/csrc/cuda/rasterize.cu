// Blending. A block is a patch; walk.cuh says how its warps go through the list.
#include "stretches.cuh"

namespace kernelyard::splats {
namespace {

using Warps = WarpLayout<kRegions>;
constexpr int kGroup = 4;

template <Form kForm, int kWidth, bool kStretches>
__global__ void __launch_bounds__(Warps::kThreads, kWidth <= 4 ? 1024 / Warps::kThreads : 1)
    blend_kernel(Rasterize job, Schedule order, Stretches stretches, int first_channel) {
  assume_form<kForm, kWidth>(job.scene, first_channel);
  const Scene& scene = job.scene;
  const int number = Warps::patch(order);
  const Patch patch = scene.patch(number);
  const Region region(scene, patch, Warps::region());

  Composite<float, int, kWidth> pixels[kLanePixels];
#pragma unroll
  for (int i = 0; i < kLanePixels; ++i) {
    pixels[i] = {region.pixel(scene, patch, i) < 0 ? -1.f : 1.f, 0, {}};
  }

  StretchWriter writer(stretches, blockIdx.x * kRegions + region.number);
  const auto blend = [&](auto plain, const Visit<kWidth>* visits) {
    if (kStretches) writer.before_group(number, region, visits->position - 1, kGroup, pixels);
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
    return __any_sync(kAllLanes, pixels[0].open(job.covered) | pixels[1].open(job.covered));
  };
  const int seen = walk<Warps, kWidth, kGroup, 1>(scene, patch.list, region, first_channel, 0,
                                                  patch.list.length, blend);
  if (kStretches) writer.finish(number, region, patch.list.length);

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
    constexpr bool kCanCut = form == Form::kPacked && width == 3;
    Stretches stretches{};
    if (kCanCut && job.stretches) {
      stretches = allocate_stretches(cuda, job.scene);
      stretches.image = job.colors, *job.stretches = stretches;
    }
    launch(cuda,
           stretches.spans ? blend_kernel<form, width, kCanCut> : blend_kernel<form, width, false>,
           Warps::grid(job.scene), job, order, stretches, first_channel);
  });
}

}  // namespace kernelyard::splats
