// Blending. A block is a tile; walk.cuh says how its warps go through the list.
#include "walk.cuh"

namespace kernelyard::splats {
namespace {

using Shape = Region<2, 2, true, 1>;

template <int kWidth>
__global__ void __launch_bounds__(Shape::kThreads)
    blend_kernel(Rasterize job, Schedule order, int first_channel) {
  const Scene& scene = job.scene;
  const Tile tile = scene.tile(order.tile());
  const Shape region;
  const auto pixel = [&](int block) { return scene.pixel(tile, region.x(block), region.y(block)); };

  Composite<float, int, kWidth> pixels[Shape::kBlocks];
#pragma unroll
  for (int block = 0; block < Shape::kBlocks; ++block) {
    pixels[block] = {1, pixel(block) < 0 ? NAN : kMinAlpha, 0, {}};
  }

  unsigned open = 0;
  const auto finished = [&] {
    open = 0;
#pragma unroll
    for (int block = 0; block < Shape::kBlocks; ++block) {
      open |= __any_sync(kAllLanes, pixels[block].open()) << block;
    }
    return !open;
  };
  const auto blend = [&](const Visit<kWidth>& visit) {
    for_blocks(region, visit, [&](int block, float, float, float exponent, float falloff) {
      pixels[block].blend(scene.dialect, visit.splat.opacity, visit.color, exponent, falloff,
                          visit.position);
    });
  };
  const int seen = walk<kWidth, 1>(
      scene, tile, region, first_channel, 0, tile.length, finished, [&](int) { return open; },
      blend);

#pragma unroll
  for (int block = 0; block < Shape::kBlocks; ++block) {
    if (pixel(block) >= 0) job.write(tile, pixel(block), first_channel, pixels[block]);
  }
  check_rest(scene, tile, region, seen);
}

}  // namespace

void run(const Cuda& cuda, const Rasterize& job) {
  const Schedule order = schedule(cuda, job.scene);
  for_channel_passes(job.scene.channels, [&](auto width, int first_channel) {
    launch(cuda, blend_kernel<width>, {job.scene.screen.tiles(), Shape::kThreads}, job, order,
           first_channel);
  });
}

}  // namespace kernelyard::splats
