// The gradient of blending. A block is a tile; walk.cuh says how its warps go through the list.
// A lane sums a Gaussian's gradients over its own pixels. One transposing butterfly then leaves
// each of the sums on a lane of its own (12 shuffles for nine sums, not 45), and a single atomic
// instruction adds them all to the results.
#include "walk.cuh"

namespace kernelyard::splats {
namespace {

using Shape = Region<2, 2, true, 1>;

// At each step a lane keeps half of its values and trades the other half with its partner.
template <int kCount, int kStep = kWarp / 2>
__device__ __forceinline__ float transposed_sum(const float (&values)[kCount], int lane) {
  if constexpr (kStep == 0) {
    return values[0];
  } else {
    float kept[ceil_div(kCount, 2)];
    const bool upper = lane & kStep;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const float even = values[i], odd = values[lesser(i + 1, kCount - 1)];
      kept[i / 2] = (upper ? odd : even) + __shfl_xor_sync(kAllLanes, upper ? even : odd, kStep);
    }
    return transposed_sum<ceil_div(kCount, 2), kStep / 2>(kept, lane);
  }
}

// Which value's sum a lane ends with. Lanes whose number is past the last hold spare copies.
__device__ __forceinline__ int transposed_slot(int lane) { return __brev(lane) >> 27; }

template <int kWidth, bool kAbsgrad>
__global__ void __launch_bounds__(Shape::kThreads)
    unblend_kernel(RasterizeBackward job, Schedule order, int first_channel) {
  using Sums = Gradients<float, kWidth, kAbsgrad>;
  const Scene& scene = job.scene;
  const Tile tile = scene.tile(order.tile());
  const Shape region;

  Unblend<float, int, kWidth> pixels[Shape::kBlocks];
  int block_counts[Shape::kBlocks], count = 0;
#pragma unroll
  for (int block = 0; block < Shape::kBlocks; ++block) {
    pixels[block] =
        job.read<kWidth>(tile, scene.pixel(tile, region.x(block), region.y(block)), first_channel);
    block_counts[block] = warp_max(pixels[block].count);
    count = greater(count, block_counts[block]);
  }

  RasterizeBackward::Target target{};
  if (const int slot = transposed_slot(region.lane); slot < Sums::kSlots) {
    target = job.target(slot, kWidth, first_channel);
  }
  const auto wanted = [&](int position) {
    unsigned blocks = 0;
#pragma unroll
    for (int block = 0; block < Shape::kBlocks; ++block)
      blocks |= (position <= block_counts[block]) << block;
    return blocks;
  };
  const auto unblend = [&](const Visit<kWidth>& visit) {
    Sums sums{};
    for_blocks(region, visit, [&](int block, float dx, float dy, float exponent, float falloff) {
      pixels[block].undo(scene.dialect, visit.splat, visit.color, dx, dy, exponent, falloff,
                         visit.position, sums);
    });
    sums.finish(scene.dialect, visit.splat);
    const float sum = transposed_sum(sums.slot, region.lane);
    if (target.base && sum != 0)
      atomicAdd(target.base + int64_t(visit.gaussian) * target.stride, sum);
  };
  walk<kWidth, -1>(
      scene, tile, region, first_channel, count - 1, count, [] { return false; }, wanted, unblend);
  check_rest(scene, tile, region, count);
}

}  // namespace

void run(const Cuda& cuda, const RasterizeBackward& job) {
  job.for_results(
      [&](float* data, int64_t size) { fill_zero(cuda, data, size * job.scene.gaussians); });
  const Schedule order = schedule(cuda, job.scene);
  for_channel_passes(job.scene.channels, [&](auto width, int first_channel) {
    launch(cuda, job.absgrad ? unblend_kernel<width, true> : unblend_kernel<width, false>,
           {job.scene.screen.tiles(), Shape::kThreads}, job, order, first_channel);
  });
}

}  // namespace kernelyard::splats
