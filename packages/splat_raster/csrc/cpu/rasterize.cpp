// Blending. A task is a run of patches. A batch of entries is blended block by block, so that a
// block's pixels stay in registers.
#include "walk.h"

namespace kernelyard::splats {
namespace {

// Blends the visits whose bits are set. Returns whether any of the block's pixels is still open.
template <bool kPlain, int kWidth>
bool blend_block(const Dialect dialect, float covered, const Visit<kWidth>* visits, uint64_t chosen,
                 int block, Composite<Floats, Ints, kWidth>* stored) {
  Composite<Floats, Ints, kWidth> pixels[kBlockVectors];
  for (int i = 0; i < kBlockVectors; ++i) pixels[i] = stored[i];
  for (; chosen; chosen &= chosen - 1) {
    const Visit<kWidth>& visit = visits[__builtin_ctzll(chosen)];
    for_vectors_in(block, visit.splat, [&](int i, Floats, Floats, Floats power, Floats alpha) {
      pixels[i].template blend<kPlain>(dialect, visit.splat, visit.color, power, alpha,
                                       visit.position);
    });
  }
  unsigned open = 0;
  for (int i = 0; i < kBlockVectors; ++i)
    stored[i] = pixels[i], open |= lane_bits(pixels[i].open(covered));
  return open;
}

template <int kWidth>
void blend_patch(const Rasterize job, int number, int first_channel) {
  const Scene& scene = job.scene;
  const Patch patch = scene.patch(number);
  if (!patch.list.length) {
    return for_pixels(scene, patch, [&](int, int, int64_t pixel) {
      job.write(patch, pixel, first_channel, Composite<float, int, kWidth>{1, 0, {}});
    });
  }
  Composite<Floats, Ints, kWidth> pixels[kVectors] = {};
  for (int v = 0; v < kVectors; ++v) {
    const Ints inside = (load(kLayout.x + v * kPixelLanes) < float(patch.right - patch.left)) &
                        (load(kLayout.y + v * kPixelLanes) < float(patch.bottom - patch.top));
    pixels[v].transmittance = inside ? splat(1.f) : splat(-1.f);
  }

  int done = 0;
  for (unsigned open = (1u << kBlocks) - 1; open && done < patch.list.length;) {
    Visit<kWidth> visits[kBatch];
    const int batch = lesser(kBatch, patch.list.length - done);
    const int found = prepare(scene, patch, first_channel, done, 1, batch, visits);
    done += batch;
    alignas(64) int reached[kBatch] = {};
    uint64_t odd = 0;
    for (int i = 0; i < found; ++i)
      reached[i] = visits[i].blocks, odd |= uint64_t(!visits[i].plain) << i;
    for (unsigned left = open; left; left &= left - 1) {
      const int block = __builtin_ctz(left);
      uint64_t chosen = 0;
      for (int i = 0; i < kBatch; i += kPixelLanes) {
        chosen |= uint64_t(lane_bits((load(reached + i) & 1 << block) != 0)) << i;
      }
      const auto blend = chosen & odd ? blend_block<false, kWidth> : blend_block<true, kWidth>;
      if (!blend(scene.dialect, job.covered, visits, chosen, block,
                 pixels + block * kBlockVectors)) {
        open ^= 1u << block;
      }
    }
  }
  check_rest(scene, patch.list, done);

  for_pixels(scene, patch, [&](int vector, int lane, int64_t pixel) {
    const auto& lanes = pixels[vector];
    Composite<float, int, kWidth> one{lanes.transmittance[lane], lanes.count[lane], {}};
    for (int c = 0; c < kWidth; ++c) one.color[c] = lanes.color[c][lane];
    job.write(patch, pixel, first_channel, one);
  });
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Rasterize& job) {
  const Screen& screen = job.scene.screen;
  const int64_t pixels = int64_t(screen.images) * screen.height * screen.width;
  prefer_huge_pages(job.colors, pixels * job.scene.channels);
  prefer_huge_pages(job.alphas, pixels), prefer_huge_pages(job.transmittance, pixels);
  prefer_huge_pages(job.counts, pixels);
  // Long runs keep threads from faulting in the same fresh pages of the images.
  const int patches = job.scene.patches(), grain = clamp(patches / (32 * cpu.threads), 1, 64);
  for_channel_passes(job.scene.channels, [&](auto width, int first_channel) {
    parallel_ranges(cpu.threads, patches, grain, [&](int begin, int end) {
      for (int patch = begin; patch < end; ++patch) blend_patch<width>(job, patch, first_channel);
    });
  });
}

template void run(const Host&, const Rasterize&);

}  // namespace kernelyard::splats
