// Stretches: how the forward pass of training cuts up the work of the backward one.
//
// A small picture has too few regions to fill a GPU, and the one with the longest list sets the
// time. So a warp that blends writes its pixels down each so many visits. The backward pass can
// start at any of those places, and gives each stretch between two of them a warp of its own.
#pragma once

#include "walk.cuh"

namespace kernelyard::splats {

struct alignas(16) Stretch {
  int patch, region;
  int begin, end;  // positions in the list, from 0; `end` is past the last
};

// Each region has a slot for its first stretch. Further slots are handed out in turn, after those.
inline Stretches allocate_stretches(const Cuda& cuda, const Scene& scene) {
  // Starting a stretch costs as much as several visits, so a full GPU does better with long ones.
  constexpr int kLeastVisits = 48, kMostPerMultiprocessor = 96, kBackwardGroup = 8;
  Stretches all{};
  const int64_t most_visits = int64_t(kRegions) * scene.entries;
  const int64_t visits = most_visits / (kMostPerMultiprocessor * multiprocessors(cuda));
  all.visits = greater<int>(kLeastVisits, round_up(visits, kBackwardGroup));
  all.firsts = scene.patches() * kRegions, all.slots = all.firsts + most_visits / all.visits;
  std::tie(all.further, all.spans, all.pixels) =
      cuda.scratch<int, Stretch, Quad>(1, all.slots, int64_t(all.slots) * kSide * kSide);
  fill_zero(cuda, all.further, 1);
  return all;
}

__device__ __forceinline__ Quad& pixel_in(const Stretches& all, int slot, int lane, int i) {
  return all.pixels[(int64_t(slot) * kLanePixels + i) * kWarp + lane];
}

// A blending warp's end of the stretches.
class StretchWriter {
 public:
  __device__ StretchWriter(const Stretches& all, int first_slot) : all_(all), slot_(first_slot) {}

  // Call it before each group of visits. `position` is that of the group's first, from 0.
  template <class Pixel>
  __device__ void before_group(int patch, const Region& region, int position, int group_size,
                               const Pixel (&pixels)[kLanePixels]) {
    if (visits_ >= all_.visits) {
      const int slot = finish(patch, region, position);
#pragma unroll
      for (int i = 0; i < kLanePixels; ++i) {
        const float* color = pixels[i].color;
        pixel_in(all_, slot, region.lane,
                 i) = {{color[0], color[1], color[2], pixels[i].transmittance}};
      }
      // Nothing reads the new slot until the next stretch ends, which hides the atomic's latency.
      if (region.lane == 0) slot_ = all_.firsts + atomicAdd(all_.further, 1);
      visits_ = 0;
    }
    visits_ += group_size;
  }

  // Ends a stretch, and returns its slot. The last one needs no pixels: the image has them.
  __device__ int finish(int patch, const Region& region, int end) {
    const int slot = __shfl_sync(kAllLanes, slot_, 0);
    if (region.lane == 0) all_.spans[slot] = {patch, region.number, begin_, end};
    begin_ = end;
    return slot;
  }

 private:
  const Stretches& all_;
  int slot_, begin_ = 0, visits_ = 0;
};

// The slot for a block of the backward pass, or -1. The first stretches come last, since those of
// the last regions are the shortest.
__device__ __forceinline__ int slot_of_block(const Stretches& all) {
  const int further = *all.further, block = blockIdx.x;
  if (block < further) return all.firsts + block;
  return block - further < all.firsts ? block - further : -1;
}

// Moves a pixel's state from the end of its list to the end of the stretch in `slot`.
__device__ __forceinline__ void rewind(Unblend<float, int, 3>& pixel, const RasterizeBackward& job,
                                       int64_t number, const Quad& written) {
  float behind = job.grad_alphas ? -job.grad_alphas[number] * pixel.transmittance : 0.f;
  for (int c = 0; c < 3; ++c) {
    behind += pixel.grad[c] * (job.stretches.image[3 * number + c] - written.at[c]);
  }
  pixel.transmittance = written.at[3], pixel.behind = behind * reciprocal(pixel.transmittance);
}

}  // namespace kernelyard::splats
