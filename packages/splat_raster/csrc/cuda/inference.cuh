// What the kernels of the inference path pass on to each other. They draw one image at a time:
//
//   inference_projection.cu   projects and shades, and counts the lists of tiles of 32x32 pixels
//   inference_lists.cu        fills the lists, and marks the regions of 8x8 that each entry reaches
//   inference_blending.cu     blends each region's entries in half precision
//
// Tiles of twice the usual side halve the entries to be dealt out and sorted.
#pragma once

#include <cuda_fp16.h>

#include "../inference.h"
#include "sort.cuh"

namespace kernelyard::splats::inference {

constexpr int kTile = kInferenceTile, kRegion = 8, kAcross = kTile / kRegion;

// Alphas are computed this many times too small. Those under 1/255, which are to be skipped, then
// round to subnormal halves, and a multiplication flushes them to zero at no cost.
constexpr float kLowering = 64.4375f, kOctavesDown = 6.009829f;  // and its log2
// Weights are computed this many times too large, so that no weight that matters is flushed too.
// A Record's colours make up for it.
constexpr float kWeightScale = 16;

// A Gaussian on the screen, in one memory sector. At (dx, dy) from its centre, its lowered alpha is
// 2^(level - u^2 - v^2), with u = ux dx + uy dy and v = vy dy. Unlike the conic's three terms,
// these squares do not cancel, so half precision is enough for them.
struct alignas(16) Record {
  float x, y, ux, uy, vy, depth;
  __half2 level_and_blue, red_green;
};

template <class T>
struct Words {
  uint4 at[sizeof(T) / sizeof(uint4)];
};

// Copies in words of 16 bytes. A plain copy of a struct of halves moves each pair on its own.
template <class T>
__device__ __forceinline__ T load_wide(const T* source) {
  const auto words = *reinterpret_cast<const Words<T>*>(source);
  T value;
  memcpy(static_cast<void*>(&value), &words, sizeof value);
  return value;
}

template <class T>
__device__ __forceinline__ void store_wide(T* target, const T& value) {
  Words<T> words;
  memcpy(&words, &value, sizeof value);
  *reinterpret_cast<Words<T>*>(target) = words;
}

// The tiles around a Gaussian.
struct alignas(8) Box {
  uint16_t left, top, columns, rows;
};

// What filling the lists needs of a visible Gaussian.
struct alignas(16) Visible {
  Key key;
  Box box;
};

// The Gaussians are shared among a few blocks, each of which has its own places in every list. So
// counting and filling take atomics in shared memory alone.
struct Shares {
  static constexpr int kThreads = 512, kBlocksPerMultiprocessor = 2;

  int blocks, rows;     // each block has at most `rows` Gaussians
  Visible* visible;     // [blocks, rows]
  int* visible_counts;  // [blocks]
  int* offsets;         // [blocks, tiles]: where a block's places begin in a list
  int* lengths;         // [tiles]

  Grid grid(int tiles) const { return {blocks, kThreads, tiles * sizeof(int)}; }
};

// Blending reads so many entries in one load, so the lists' arrays hold a multiple of it.
constexpr int kMaskRun = 4;

// One image's lists. If they need more than `capacity`, all of them are empty.
struct TileLists {
  Screen screen;
  int capacity;
  ListSizes* sizes;
  int* ranges;  // [tiles, 2]
  int* order;   // [tiles], longest list first
  Pieces pieces;
  Key* keys;
  int* indices;
  uint16_t* masks;  // an entry's tile, and later a bit for each region of it that the entry reaches
};

// Calls body(tile, key) for each tile of each lane's box. The warp shares the large boxes.
template <class Body>
__device__ __forceinline__ void for_tiles(const Visible& own, int screen_columns, Body body) {
  constexpr int kMostAlone = 12;
  const int columns = own.box.columns, size = columns * own.box.rows;
  const int first = own.box.top * screen_columns + own.box.left;
  if (size <= kMostAlone) {
    for (int n = 0, x = 0, tile = first; n < size; ++n, ++tile) {
      body(tile, own.key);
      if (++x == columns) x = 0, tile += screen_columns - columns;
    }
  }
  for (unsigned large = __ballot_sync(kAllLanes, size > kMostAlone); large; large &= large - 1) {
    const auto of_owner = [&](auto value) {
      return __shfl_sync(kAllLanes, value, __ffs(large) - 1);
    };
    const int corner = of_owner(first), width = of_owner(columns), count = of_owner(size);
    const Key key = of_owner(own.key);
    const float per_width = reciprocal(float(width));
    for (int n = threadIdx.x % kWarp; n < count; n += kWarp) {
      body(corner + n + int((n + 0.5f) * per_width) * (screen_columns - width), key);
    }
  }
}

void project(const Cuda& cuda, const Stage& stage, int image, const Shares& shares,
             Record* records);

void blend(const Cuda& cuda, const Infer& job, int image, const TileLists& lists,
           const Record* records, const Infer::Results& results);

}  // namespace kernelyard::splats::inference
