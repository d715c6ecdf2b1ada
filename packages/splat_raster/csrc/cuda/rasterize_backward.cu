// The gradient of blending. walk.cuh says how a warp goes through a list.
//
// Summing each visit's gradients over the warp would cost more than finding them. So for a group
// of eight visits the lanes only leave their pixels' shares in shared memory. They then change
// roles: four lanes take a visit, each two rows of its pixels, and sum in registers. That leaves
// nine shuffles and three atomic instructions for the whole group.
#include "partial_sums.cuh"
#include "stretches.cuh"

namespace kernelyard::splats {
namespace {

// For packed rows a block is one warp, which frees its registers as soon as it is done. Separate
// tensors take so many more loads that it pays for a patch's warps to share a block, and so a
// cache.
template <Form kForm>
using WarpsFor = WarpLayout<kForm == Form::kPacked ? 1 : kRegions>;

constexpr int kResidentWarps = 16;  // more would spill, and measure no faster
constexpr int kGroup = kWarp / kColumnLanes;
constexpr int kMaxHeldWidth = 4;

struct alignas(16) Shares {
  Share<float> pixel[kLanePixels];
};

// A lane keeps half of its values, and adds its partner's same half to them.
template <int kCount>
__device__ __forceinline__ void exchange_and_add(float* values, int lane, int step) {
  const bool upper = lane & step;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const float even = values[2 * i], odd = values[2 * i + 1];
    values[i] = (upper ? odd : even) + __shfl_xor_sync(kAllLanes, upper ? even : odd, step);
  }
}

// The gradients of a visit over two rows of pixels. grad(column, i, channel) is the image's.
template <int kWidth, bool kAbsgrad, class Grad>
__device__ __forceinline__ Gradients<float, kWidth> sum_rows(const Region& region,
                                                             const Splat& splat,
                                                             const Shares* shares, Grad grad) {
  constexpr float kMiddle = (kSide - 1) / 2.f;  // moments about it lose the fewest digits
  // Adding to -0, unlike +0, changes nothing, so the compiler can drop each sum's first addition.
  Gradients<float, kWidth> sums;
  for (float& slot : sums.slot) slot = -0.f;
  const float dx = splat.x - (region.corner_x + kMiddle);
  float moments[kLanePixels][3] = {{-0.f, -0.f, -0.f}, {-0.f, -0.f, -0.f}};
#pragma unroll
  for (int column = 0; column < kSide; ++column) {
    const Shares both = shares[column * kColumnLanes];
    const float offset = kMiddle - column;
#pragma unroll
    for (int i = 0; i < kLanePixels; ++i) {
      const auto [u, weight] = both.pixel[i];
      moments[i][0] += u, moments[i][1] += u * offset, moments[i][2] += u * (offset * offset);
      if (kAbsgrad) sums.add_absgrad(splat, u, dx + offset, splat.y - region.y[i]);
#pragma unroll
      for (int c = 0; c < kWidth; ++c) sums.slot[kColorSlot + c] += weight * grad(column, i, c);
    }
  }
#pragma unroll
  for (int i = 0; i < kLanePixels; ++i) {
    const float* m = moments[i];
    const float ux = m[0] * dx + m[1];
    sums.add_moments(m[0], ux, (ux + m[1]) * dx + m[2], splat.y - region.y[i]);
  }
  return sums;
}

template <Form kForm, int kWidth, bool kAbsgrad>
__global__ void __launch_bounds__(WarpsFor<kForm>::kThreads,
                                  kWidth <= 4 ? kResidentWarps * kWarp / WarpsFor<kForm>::kThreads
                                              : 1)
    blend_backward_kernel(RasterizeBackward job, Schedule order, SumTable table,
                          int first_channel) {
  using Warps = WarpsFor<kForm>;
  constexpr int kSlots = slots_for(kWidth), kLaneSlots = kSlots / kColumnLanes;
  __shared__ Shares all_shares[Warps::kThreads / kWarp][kGroup]
                              [kWarp + kColumnLanes];  // padded against conflicts
  assume_form<kForm, kWidth>(job.scene, first_channel);
  assume_form<kForm, kWidth>(job.grads);
  const Scene& scene = job.scene;
  constexpr bool kCanCut = kForm == Form::kPacked && kWidth == 3;
  const bool is_cut = kCanCut && job.stretches.spans;
  const int slot = is_cut ? slot_of_block(job.stretches) : 0;
  if (slot < 0) return;
  const Stretch stretch = is_cut ? job.stretches.spans[slot]
                                 : Stretch{Warps::patch(order), Warps::region(), 0, INT32_MAX};
  const int number = stretch.patch;
  const Patch patch = scene.patch(number);
  if (job.is_idle(patch.list)) return;
  const Region region(scene, patch, stretch.region);
  const auto shares = all_shares[Warps::warp()];
  const int own_visit = region.lane / kColumnLanes, part = region.lane % kColumnLanes;

  Unblend<float, int, kWidth> pixels[kLanePixels];
#pragma unroll
  for (int i = 0; i < kLanePixels; ++i) {
    const int64_t pixel = region.pixel(scene, patch, i);
    pixels[i] = job.read<kWidth>(patch, pixel, first_channel);
    if constexpr (kCanCut) {
      if (pixels[i].count > stretch.end) {
        rewind(pixels[i], job, pixel, pixel_in(job.stretches, slot, region.lane, i));
      }
    }
  }
  const int end = lesser(warp_max(greater(pixels[0].count, pixels[1].count)), stretch.end);
  check_rest(scene, patch.list, region, end);
  if (end <= stretch.begin) return;

  // The image's gradient along this lane's rows is held in registers, if they suffice.
  constexpr bool kHeld = kWidth <= kMaxHeldWidth;
  const auto shuffled_grad = [&](int column, int i, int c) {
    return __shfl_sync(kAllLanes, pixels[i].grad[c], column * kColumnLanes + part);
  };
  float held[kSide][kLanePixels][kWidth];
#pragma unroll
  for (int n = 0; kHeld && n < kSide * kLanePixels * kWidth; ++n) {
    const int column = n % kSide, i = n / kSide % kLanePixels, c = n / (kSide * kLanePixels);
    held[column][i][c] = shuffled_grad(column, i, c);
  }
  const auto grad = [&](int column, int i, int c) {
    return kHeld ? held[column][i][c] : shuffled_grad(column, i, c);
  };

  Columns targets[kLaneSlots];
#pragma unroll
  for (int n = 0; n < kLaneSlots; ++n) {
    targets[n] = job.target(n * kColumnLanes + part, kWidth, first_channel);
  }

  const auto unblend = [&](auto plain, const Visit<kWidth>* visits) {
#pragma unroll(kWidth <= 4 ? kGroup : 1)
    for (int n = 0; n < kGroup; ++n) {
      const Visit<kWidth> visit = visits[n];
      Shares both;
#pragma unroll
      for (int i = 0; i < kLanePixels; ++i) {
        const float power = region.power(visit.splat, i);
        both.pixel[i] = pixels[i].template undo<decltype(plain)::value>(
            scene.dialect, visit.splat, visit.color, power, quick_exp2(power), visit.position);
      }
      shares[n][region.lane] = both;
    }
    __syncwarp();

    const Visit<kWidth> visit = visits[own_visit];
    auto sums = sum_rows<kWidth, kAbsgrad>(region, visit.splat, shares[own_visit] + part, grad);
    __syncwarp();
    sums.finish(scene.dialect, visit.splat);
    exchange_and_add<kSlots>(sums.slot, region.lane, 1);
    exchange_and_add<kSlots / 2>(sums.slot, region.lane, 2);
    if (visit.gaussian < 0) return true;
    if (table.sums) {
      float* line = table.claim_line(scene, number, patch.list, visit.position - 1, region.number,
                                     visit.gaussian, kSlots);
#pragma unroll
      for (int n = 0; line && n < kLaneSlots; ++n) line[n * kColumnLanes + part] = sums.slot[n];
    } else {
#pragma unroll
      for (int n = 0; n < kLaneSlots; ++n) {
        float* const sum = targets[n][visit.gaussian];
        if ((targets[n].data != nullptr) & (sums.slot[n] != 0)) add_global(sum, sums.slot[n]);
      }
    }
    return true;
  };
  walk<Warps, kWidth, kGroup, -1>(scene, patch.list, region, first_channel, end - 1,
                                  end - stretch.begin, unblend);
}

// The gradient tensors that have to be zeroed before the kernel adds to them.
struct Results {
  static constexpr int kMaxTensors = 5, kBlockFloats = 4096, kThreads = 256;
  float* data[kMaxTensors];
  int64_t floats[kMaxTensors];
};

// Zeroes all the tensors in one launch, which costs the host less than a memset for each.
__global__ void __launch_bounds__(Results::kThreads) clear_kernel(Results results) {
  int64_t first = int64_t(blockIdx.x) * Results::kBlockFloats;
#pragma unroll
  for (int i = 0; i < Results::kMaxTensors; ++i) {
    const int64_t floats = results.floats[i], end = lesser(floats, first + Results::kBlockFloats);
    for (int64_t at = first + 4 * threadIdx.x; first >= 0 && at < end;
         at += 4 * Results::kThreads) {
      if (at + 4 <= end) {
        *reinterpret_cast<Quad*>(results.data[i] + at) = {};
      } else {
        for (int64_t rest = at; rest < end; ++rest) results.data[i][rest] = 0;
      }
    }
    first -= round_up(floats, Results::kBlockFloats);
  }
}

void clear_results(const Cuda& cuda, const RasterizeBackward& job) {
  Results results{};
  int64_t count = 0, blocks = 0;
  job.for_results([&](Columns result) {
    results.data[count] = result.data;
    results.floats[count] = int64_t(result.stride) * job.scene.gaussians;
    blocks += ceil_div(results.floats[count++], Results::kBlockFloats);
  });
  launch(cuda, clear_kernel, {blocks, Results::kThreads}, results);
}

}  // namespace

void run(const Cuda& cuda, const RasterizeBackward& job) {
  const Scene& scene = job.scene;
  clear_results(cuda, job);
  const Schedule order = job.stretches.spans ? Schedule{} : schedule(cuda, scene);
  PartialSums partials;
  for_passes(scene, [&](auto form, auto width, int first_channel) {
    if (job.repeatable && !first_channel) partials = allocate_partial_sums(cuda, scene, width);
    Grid grid = WarpsFor<form>::grid(scene);
    if (job.stretches.spans) grid.blocks = job.stretches.slots;
    launch(cuda,
           job.absgrad ? blend_backward_kernel<form, width, true>
                       : blend_backward_kernel<form, width, false>,
           grid, job, order, partials.table, first_channel);
    if (job.repeatable) reduce_partial_sums(cuda, job, partials, width, first_channel);
  });
}

}  // namespace kernelyard::splats
