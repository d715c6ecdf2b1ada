// How both CPU kernels walk a tile. It is cut into sixteen 4x4 blocks; an entry is tested against
// all of them at once, and then blended into those that it reaches, one lane to a pixel.
#pragma once

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "raster.h"

namespace kernelyard::splats {
namespace {

using Floats = Vec<float>;
using Ints = Vec<int>;

constexpr int kSide = 4, kBlockPixels = kSide * kSide, kBlocks = kTile * kTile / kBlockPixels;
constexpr int kPixelLanes = kLanes<float>, kBlockVectors = kBlockPixels / kPixelLanes;
constexpr int kVectors = kBlocks * kBlockVectors;
constexpr int kPrefetchDistance = 8;

// The coordinates of each pixel in the tile, block by block, and of each block's corner.
struct Layout {
  alignas(64) float x[kTile * kTile] = {}, y[kTile * kTile] = {};
  alignas(64) float left[kBlocks] = {}, top[kBlocks] = {};

  constexpr Layout() {
    for (int pixel = 0; pixel < kTile * kTile; ++pixel) {
      const int block = pixel / kBlockPixels, within = pixel % kBlockPixels;
      left[block] = block % (kTile / kSide) * kSide;
      top[block] = block / (kTile / kSide) * kSide;
      x[pixel] = left[block] + within % kSide;
      y[pixel] = top[block] + within / kSide;
    }
  }
};
constexpr Layout kLayout;

// Calls body(vector, lane, pixel) for the tile's pixels; `pixel` is as from Scene::pixel.
template <class Body>
KY_INLINE void for_pixels(const Scene& scene, const Tile& tile, Body&& body) {
  for (int i = 0; i < kTile * kTile; ++i) {
    body(i / kPixelLanes, i % kPixelLanes, scene.pixel(tile, kLayout.x[i], kLayout.y[i]));
  }
}

KY_INLINE void prefetch(const Scene& scene, const Tile& tile, int position) {
  if (!in_range(position, tile.length) || !in_range(tile.list[position], scene.gaussians)) return;
  const int64_t gaussian = tile.list[position];
  __builtin_prefetch(scene.means + 2 * gaussian);
  __builtin_prefetch(scene.conics + 3 * gaussian);
  __builtin_prefetch(scene.opacities + gaussian);
  __builtin_prefetch(scene.colors + gaussian * scene.channels);
}

// A bit for each block that a prepared splat reaches.
KY_INLINE unsigned blocks_reached(const Splat& splat) {
  const Reach reach(splat, log2f(splat.opacity));
  unsigned blocks = 0;
  for (int first = 0; first < kBlocks; first += kPixelLanes) {
    const Ints touched =
        reach.touches(load(kLayout.left + first), load(kLayout.top + first), kSide, kSide);
    blocks |= lane_bits(touched) << first;
  }
  return blocks;
}

// Calls body(vector, dx, dy, exponent, falloff) for each vector of pixels in the blocks.
template <class Body>
KY_INLINE void for_vectors_in(unsigned blocks, const Splat& splat, Body&& body) {
  for (; blocks; blocks &= blocks - 1) {
    for (int i = 0; i < kBlockVectors; ++i) {
      const int vector = __builtin_ctz(blocks) * kBlockVectors + i;
      const Floats dx = splat.x - load(kLayout.x + vector * kPixelLanes);
      const Floats dy = splat.y - load(kLayout.y + vector * kPixelLanes);
      const Floats exponent = splat.exponent(dx, dy);
      body(vector, dx, dy, exponent, exp2_lanes(-exponent));
    }
  }
}

// Entries behind every pixel's last are never blended, but a bad one is an error all the same.
KY_INLINE void check_rest(const Scene& scene, const Tile& tile, int position) {
  for (; position < tile.length; ++position) scene.accepts(tile.list[position]);
}

}  // namespace
}  // namespace kernelyard::splats
