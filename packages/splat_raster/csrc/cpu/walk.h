// How both CPU kernels walk a patch. It is cut into sixteen 4x4 blocks; an entry is tested against
// all of them at once, and then blended into those that it reaches, one lane to a pixel.
#pragma once

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "raster.h"

namespace kernelyard::splats {
namespace {

using Floats = Vec<float>;
using Ints = Vec<int>;

constexpr int kSide = 4, kBlockPixels = kSide * kSide, kBlocks = kPatch * kPatch / kBlockPixels;
constexpr int kPixelLanes = kLanes<float>, kBlockVectors = kBlockPixels / kPixelLanes;
constexpr int kVectors = kBlocks * kBlockVectors;
constexpr int kBatch = 64;

// The coordinates of each pixel in the patch, block by block, and of each block's corner.
struct Layout {
  alignas(64) float x[kPatch * kPatch] = {}, y[kPatch * kPatch] = {};
  alignas(64) float left[kBlocks] = {}, top[kBlocks] = {};

  static constexpr int number(int x, int y) {
    return (y / kSide * (kPatch / kSide) + x / kSide) * kBlockPixels + y % kSide * kSide +
           x % kSide;
  }

  constexpr Layout() {
    for (int row = 0; row < kPatch; ++row) {
      for (int column = 0; column < kPatch; ++column) {
        const int i = number(column, row);
        x[i] = column, y[i] = row;
        if (i % kBlockPixels == 0) left[i / kBlockPixels] = column, top[i / kBlockPixels] = row;
      }
    }
  }
};
constexpr Layout kLayout;

// Calls body(vector, lane, pixel) for the patch's pixels that are in the image.
template <class Body>
KY_INLINE void for_pixels(const Scene& scene, const Patch& patch, Body&& body) {
  const int width = lesser(kPatch, patch.right - patch.left);
  for (int y = 0; y < lesser(kPatch, patch.bottom - patch.top); ++y) {
    const int64_t first = scene.pixel(patch, 0, y);
    for (int x = 0; x < width; ++x) {
      const unsigned i = Layout::number(x, y);
      body(i / kPixelLanes, i % kPixelLanes, first + x);
    }
  }
}

template <int kWidth>
struct Visit {
  Splat splat;  // with its centre relative to the patch's first pixel
  float color[kWidth];
  int gaussian, position;  // counted from 1
  unsigned blocks;         // that it reaches
  bool plain;
};

// Prepares positions first, first + step, ... of the list, `count` <= kBatch in all, and returns
// how many of them are sound. Doing so apart from the blending lets their loads overlap.
template <int kWidth>
KY_INLINE int prepare(const Scene& scene, const Patch& patch, int first_channel, int first,
                      int step, int count, Visit<kWidth>* visits) {
  int found = 0;
  for (int position = first, i = 0; i < count; ++i, position += step) {
    Visit<kWidth>& visit = visits[found];
    visit.gaussian = scene.indices[patch.list.begin + position], visit.position = position + 1;
    if (!scene.accepts(visit.gaussian)) continue;
    visit.splat = scene.splats.read(visit.gaussian).splat(scene.dialect);
    scene.read_color(visit.gaussian, first_channel, visit.color);
    ++found;
  }
  for (int i = 0; i < found; ++i) {
    Visit<kWidth>& visit = visits[i];
    visit.splat.x -= patch.left + scene.dialect.pixel_center;
    visit.splat.y -= patch.top + scene.dialect.pixel_center;
    const Reach reach = Reach::of(visit.splat);
    visit.plain = reach.plain(scene.dialect), visit.blocks = 0;
    for (int block = 0; block < kBlocks; block += kPixelLanes) {
      const Ints touched =
          reach.touches(load(kLayout.left + block), load(kLayout.top + block), kSide - 1);
      visit.blocks |= lane_bits(touched) << block;
    }
  }
  return found;
}

// Calls body(i, dx, dy, power, 2^power) for the i-th vector of pixels in a block.
template <class Body>
KY_INLINE void for_vectors_in(int block, const Splat& splat, Body&& body) {
  const Floats dx = splat.x - load(kLayout.x + block * kBlockPixels);
#pragma GCC unroll 4
  for (int i = 0; i < kBlockVectors; ++i) {
    const Floats dy = splat.y - load(kLayout.y + block * kBlockPixels + i * kPixelLanes);
    const Floats power = splat.power(dx, dy);
    body(i, dx, dy, power, exp2_lanes(power));
  }
}

// Entries behind every pixel's last are never blended, but a bad one is an error all the same.
KY_INLINE void check_rest(const Scene& scene, const List& list, int position) {
  for (; !scene.own_lists() && position < list.length; ++position) {
    scene.accepts(scene.indices[list.begin + position]);
  }
}

}  // namespace
}  // namespace kernelyard::splats
