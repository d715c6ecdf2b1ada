// Images cut into tiles, each with a front-to-back list of Gaussians, and the binning that makes
// those lists.
#pragma once

#include <cstring>
#include <stdexcept>
#include <string>

#include "kernelyard/backend.h"
#include "splat.h"

namespace kernelyard::splats {

constexpr int kPatch = 16;  // blending draws squares of this side; a larger tile takes several
constexpr int kMaxImageTiles = 1 << 21;  // floats then divide their numbers exactly

// The bits of the index flag.
enum IndexArgument { kIndices, kRanges, kCounts, kCapacity };

struct Screen {
  int images, width, height;
  int tile, columns, rows;  // a tile's side, and how many cover an image

  KY_INLINE int tiles() const { return images * rows * columns; }
};

struct alignas(8) Radii {
  int x, y;
};

// The box of tiles around a Gaussian.
struct Footprint {
  int left, top, columns, rows;

  KY_INLINE int size() const { return columns * rows; }

  // Inria's square ends a little short of the tiles that it overlaps, which shows in its images.
  KY_INLINE static Footprint around(const Screen& screen, float x, float y, float rx, float ry,
                                    bool inria) {
    if (!(rx > 0 && ry > 0 && fabsf(x) < INFINITY && fabsf(y) < INFINITY)) return {};
    const float side = screen.tile;
    const auto begin = [&](float at, float tiles) {
      return int(clamp(floorf(at / side), 0.f, tiles));
    };
    const auto end = [&](float at, float tiles) {
      return inria ? begin(at + (side - 1), tiles) : int(clamp(ceilf(at / side), 0.f, tiles));
    };
    const int left = begin(x - rx, screen.columns), right = end(x + rx, screen.columns);
    const int top = begin(y - ry, screen.rows), bottom = end(y + ry, screen.rows);
    if (left >= right || top >= bottom) return {};
    return {left, top, right - left, bottom - top};
  }
};

// A Gaussian, ready to be dealt to the tiles of its box that it reaches.
struct Candidate {
  Reach reach;
  Footprint box;
  int first_tile;  // the box's, in all the images
  uint32_t key;    // sorts as the depth does
};

// Every image's Gaussians, as one run of rows.
struct Boxes {
  Screen screen;
  Dialect dialect;
  bool inria;
  int count, per_image;
  const int* images;  // each row's, or null if they follow each other, per_image rows to each
  const int* radii;   // [count, 2]
  Columns depths;
  Splats splats;  // without conics, a Gaussian enters its whole box
  IndexFlag flag;

  // Its box is empty if the row is culled.
  KY_INLINE Candidate candidate(int row) const {
    const Radii r = reinterpret_cast<const Radii*>(radii)[row];
    if (r.x <= 0) return {};
    const Pair mean = reinterpret_cast<const Pair*>(splats.means.data)[row];
    const float depth = *depths[row] + 0.f;  // -0 ties with 0
    const Reach reach =
        splats.conics.data ? Reach::of(splats.read(row).splat(dialect)) : Reach::everywhere();
    const int image = images ? images[row] : screen.images == 1 ? 0 : row / per_image;
    if (!in_range(image, screen.images)) return flag.raise(kIndices), Candidate{};
    if (depth != depth) return {};
    const Footprint box = Footprint::around(screen, mean.x, mean.y, r.x, r.y, inria);
    uint32_t bits;
    memcpy(&bits, &depth, sizeof bits);
    return {reach, box, (image * screen.rows + box.top) * screen.columns + box.left,
            bits >> 31 ? ~bits : bits | 1u << 31};
  }

  // Whether a Gaussian reaches the tile in this column and row of its image.
  template <class V>
  KY_INLINE auto enters(const Reach& reach, V column, V row) const {
    const float side = screen.tile;
    return reach.touches(column * side + dialect.pixel_center, row * side + dialect.pixel_center,
                         side - 1);
  }
};

inline void require_listable(int64_t entries) {
  if (entries <= kMaxRows) return;
  throw std::invalid_argument(
      "the Gaussians cover too many tiles: their lists need more than the limit of " +
      std::to_string(kMaxRows) + " entries. Check the scales, or draw fewer or smaller images");
}

// Lists each tile's Gaussians by depth, and by row where depths are equal. Capacity that is left
// over is filled with 0. If it does not suffice, every range is made to end past it, so that
// nothing can be drawn from the lists in silence.
struct BinTiles {
  static constexpr int kExact = -1;

  Boxes boxes;
  int capacity;                          // or kExact, which waits for the GPU
  std::function<int*(int64_t)> reserve;  // allocates the indices
  int* ranges;                           // [tiles, 2]
  int64_t* entries;                      // how many the lists need; counting stops past kMaxRows
  // If it is set, a GPU's host calls it while the kernels count, which is time it would only wait.
  std::function<void()> while_counting;
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const BinTiles& job);
void run(const Cuda& cuda, const BinTiles& job);

}  // namespace kernelyard::splats
