// Blending. A task is a run of patches.
#include "walk.h"

namespace kernelyard::splats {
namespace {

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
  while (done < patch.list.length) {
    unsigned open = 0;
    for (int v = 0; v < kVectors; ++v) {
      open |= (lane_bits(pixels[v].open()) != 0) << v / kBlockVectors;
    }
    if (!open) break;
    Visit<kWidth> visits[kBatch];
    const int batch = lesser(kBatch, patch.list.length - done);
    const int found = prepare(scene, patch, first_channel, done, 1, batch, visits);
    done += batch;
    for (int i = 0; i < found; ++i) {
      const Visit<kWidth> visit = visits[i];
      for_vectors_in(visit.blocks & open, visit,
                     [&](auto plain, int vector, Floats, Floats, Floats power, Floats alpha) {
                       pixels[vector].template blend<plain>(scene.dialect, visit.splat, visit.color,
                                                            power, alpha, visit.position);
                     });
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
  // Long runs keep threads from faulting in the same fresh pages of the images.
  const int patches = job.scene.patches(), grain = clamp(patches / (16 * cpu.threads), 1, 128);
  for_channel_passes(job.scene.channels, [&](auto width, int first_channel) {
    parallel_ranges(cpu.threads, patches, grain, [&](int begin, int end) {
      for (int patch = begin; patch < end; ++patch) blend_patch<width>(job, patch, first_channel);
    });
  });
}

template void run(const Host&, const Rasterize&);

}  // namespace kernelyard::splats
