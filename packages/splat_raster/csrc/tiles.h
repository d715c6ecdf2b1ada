// Images cut into 16x16 tiles, each with a front-to-back list of Gaussians, and the binning that
// makes those lists.
#pragma once

#include <cmath>
#include <cstring>

#include "kernelyard/backend.h"

namespace kernelyard::splats {

constexpr int kTile = 16;

// The bits of the index flag.
enum IndexArgument { kIndices, kRanges, kCounts, kCapacity };

struct Screen {
  int images, width, height;

  KY_INLINE int columns() const { return ceil_div(width, kTile); }
  KY_INLINE int rows() const { return ceil_div(height, kTile); }
  KY_INLINE int tiles() const { return images * rows() * columns(); }
};

// The tiles that a Gaussian enters.
struct Footprint {
  int first_tile, columns, rows;

  KY_INLINE int size() const { return columns * rows; }
};

// Every image's Gaussians, as one run of rows.
struct Boxes {
  static constexpr uint32_t kCulled = UINT32_MAX;

  Screen screen;
  int per_image;
  const float* means;  // [rows, 2]
  const int* radii;    // [rows, 2]
  const float* depths;

  KY_INLINE int count() const { return screen.images * per_image; }

  KY_INLINE Footprint footprint(int row) const {
    const int64_t at = 2 * int64_t(row);
    const float x = means[at], y = means[at + 1], rx = radii[at], ry = radii[at + 1];
    if (!(rx > 0 && ry > 0 && fabsf(x) < INFINITY && fabsf(y) < INFINITY)) return {};
    const auto edge = [](float tile, int tiles) { return int(clamp(tile, 0.f, float(tiles))); };
    const int left = edge(floorf((x - rx) / kTile), screen.columns());
    const int right = edge(ceilf((x + rx) / kTile), screen.columns());
    const int top = edge(floorf((y - ry) / kTile), screen.rows());
    const int bottom = edge(ceilf((y + ry) / kTile), screen.rows());
    if (left >= right || top >= bottom) return {};
    return {(row / per_image * screen.rows() + top) * screen.columns() + left, right - left,
            bottom - top};
  }

  // How many lists the row enters.
  KY_INLINE int entries(int row) const {
    return depths[row] == depths[row] ? footprint(row).size() : 0;
  }

  // An integer that sorts as the depth does, or kCulled.
  KY_INLINE uint32_t sort_key(int row) const {
    if (!entries(row)) return kCulled;
    const float depth = depths[row] + 0.f;  // -0 ties with 0
    uint32_t bits;
    memcpy(&bits, &depth, sizeof bits);
    return bits >> 31 ? ~bits : bits | 1u << 31;
  }
};

struct CountEntries {
  Boxes boxes;
  int64_t* total;
};

// Sorts the rows by depth, stably, and deals them out to their tiles. Entries past the capacity,
// which are the farthest, are dropped and flagged. Capacity that is left over is filled with 0.
struct BinTiles {
  Boxes boxes;
  int capacity;
  IndexFlag flag;
  int* ranges;   // [tiles, 2]
  int* indices;  // [capacity]
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const CountEntries& job);
void run(const Cuda& cuda, const CountEntries& job);

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const BinTiles& job);
void run(const Cuda& cuda, const BinTiles& job);

}  // namespace kernelyard::splats
