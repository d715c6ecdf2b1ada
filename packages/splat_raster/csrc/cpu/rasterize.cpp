// Blending. A task is a tile.
#include "walk.h"

namespace kernelyard::splats {
namespace {

constexpr int kCheckEvery = 16;  // entries between looks at which blocks are still open

template <int kWidth>
void blend_tile(const Rasterize& job, int number, int first_channel) {
  const Scene scene = job.scene;
  const Tile tile = scene.tile(number);
  Composite<Floats, Ints, kWidth> pixels[kVectors] = {};
  for_pixels(scene, tile, [&](int vector, int lane, int64_t pixel) {
    pixels[vector].transmittance[lane] = 1;
    pixels[vector].threshold[lane] = pixel < 0 ? NAN : kMinAlpha;
  });

  int position = 0;
  for (unsigned open = 0; position < tile.length; ++position) {
    if (position % kCheckEvery == 0) {
      open = 0;
      for (int v = 0; v < kVectors; ++v)
        open |= (lane_bits(pixels[v].open()) != 0) << v / kBlockVectors;
      if (!open) break;
    }
    prefetch(scene, tile, position + kPrefetchDistance);
    if (!scene.accepts(tile.list[position])) continue;
    const Entry<kWidth> entry = scene.read<kWidth>(tile.list[position], first_channel);
    const Splat splat = entry.splat.prepared(scene.dialect, tile.left, tile.top);
    for_vectors_in(blocks_reached(splat) & open, splat,
                   [&](int vector, Floats, Floats, Floats exponent, Floats falloff) {
                     pixels[vector].blend(scene.dialect, splat.opacity, entry.color, exponent,
                                          falloff, position + 1);
                   });
  }
  check_rest(scene, tile, position);

  for_pixels(scene, tile, [&](int vector, int lane, int64_t pixel) {
    if (pixel < 0) return;
    const auto& lanes = pixels[vector];
    Composite<float, int, kWidth> one{lanes.transmittance[lane], 0, lanes.count[lane], {}};
    for (int c = 0; c < kWidth; ++c) one.color[c] = lanes.color[c][lane];
    job.write(tile, pixel, first_channel, one);
  });
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Rasterize& job) {
  for_channel_passes(job.scene.channels, [&](auto width, int first_channel) {
    parallel_for(cpu.threads, job.scene.screen.tiles(),
                 [&](int tile) { blend_tile<width>(job, tile, first_channel); });
  });
}

template void run(const Host&, const Rasterize&);

}  // namespace kernelyard::splats
