// Points in the cells of a grid: their places along space-filling curves, and their neighbours.
#pragma once

#include "kernelyard/backend.h"

namespace kernelyard::pointops {

struct alignas(16) Cell {
  int cloud, x, y, z;

  KY_INLINE bool operator==(const Cell& other) const {
    return cloud == other.cloud && x == other.x && y == other.y && z == other.z;
  }
};

// Curves

constexpr int kMaxDepth = 21;  // bits an axis, so that a code fits in an int64
constexpr int kMaxCurves = 4;

// The bits of a curve's number, which is its place in CURVES of _serialization.py.
enum CurveBits { kTransposed = 1, kHilbert = 2 };

// Moves bit i to bit 3i.
KY_INLINE uint64_t spread_by_three(uint64_t bits) {
  bits = (bits | bits << 32) & 0x001f00000000ffff;
  bits = (bits | bits << 16) & 0x001f0000ff0000ff;
  bits = (bits | bits << 8) & 0x100f00f00f00f00f;
  bits = (bits | bits << 4) & 0x10c30c30c30c30c3;
  return (bits | bits << 2) & 0x1249249249249249;
}

// The cloud, and below it the cell's place on the curve through a cube of side 2^depth.
KY_INLINE uint64_t curve_code(const Cell& cell, int curve, int depth) {
  const unsigned inside = (1u << depth) - 1;
  unsigned x = (curve & kTransposed ? cell.y : cell.x) & inside;
  unsigned y = (curve & kTransposed ? cell.x : cell.y) & inside;
  unsigned z = cell.z & inside;
  // Skilling's method: each level, from the top, reflects or turns the levels below it.
  for (int level = curve & kHilbert ? depth - 1 : 0; level > 0; --level) {
    const unsigned below = (1u << level) - 1;
    const auto turn = [&](unsigned& axis) {
      const bool reflects = axis >> level & 1;
      const unsigned exchanged = reflects ? 0 : (x ^ axis) & below;
      x ^= reflects ? below : exchanged;
      axis ^= exchanged;
    };
    turn(x), turn(y), turn(z);
  }
  uint64_t code = spread_by_three(x) << 2 | spread_by_three(y) << 1 | spread_by_three(z);
  if (curve & kHilbert) {
    for (int shift = 1; shift < 64; shift *= 2) code ^= code >> shift;  // undoes the Gray code
  }
  return uint64_t(cell.cloud) << 3 * depth | code;
}

struct Curves {
  const Cell* cells;
  int points, depth, curve_count;
  int curves[kMaxCurves];
};

struct EncodeCells : Curves {
  int64_t* codes;  // [curve_count, points]

  KY_INLINE void encode(int64_t point) const {
    for (int i = 0; i < kMaxCurves; ++i) {
      if (i < curve_count)
        codes[i * int64_t(points) + point] = curve_code(cells[point], curves[i], depth);
    }
  }
};

// A place along a curve.
struct alignas(16) CurvePoint {
  int cell[3];
  int index;  // of its row in qkv; a place that names no row is read as zeros and never written
};

// Lists the points in the order of each curve, and ties by index. Only a GPU needs this job.
struct OrderCells : Curves {
  int code_bits;       // that any code needs; with the curve's place they fit in 64
  CurvePoint* places;  // [curve_count, points]
};

// Neighbours

constexpr int kMaxTaps = 343;

// The offsets that a convolution reads. Every size is odd, so tap t and tap taps() - 1 - t are
// opposite each other.
struct Stencil {
  int size[3], dilation[3];

  KY_INLINE int taps() const { return size[0] * size[1] * size[2]; }

  // How many steps from the centre a tap lies on an axis.
  KY_INLINE int step(int tap, int axis) const {
    const int inner = axis == 0 ? size[1] * size[2] : axis == 1 ? size[2] : 1;
    return tap / inner % size[axis] - size[axis] / 2;
  }

  // The cell that the tap at these places of the stencil's axes reads.
  KY_INLINE Cell moved(const Cell& cell, int a, int b, int c) const {
    const auto along = [&](int from, int place, int axis) {
      return int(unsigned(from) + unsigned(place - size[axis] / 2) * dilation[axis]);
    };
    return {cell.cloud, along(cell.x, a, 0), along(cell.y, b, 1), along(cell.z, c, 2)};
  }
};

// A hash table with linear probing, from a cell to its owner: the lowest of its points.
struct CellOwners {
  static constexpr int kEmpty = -1;
  const Cell* cells;
  int* buckets;
  unsigned last_bucket;  // one less than a power of two

  // Most searches are for empty cells, and in a table this sparse most of those end at once.
  static int64_t buckets_for(int64_t points) {
    int64_t count = 1;
    while (count < lesser<int64_t>(4 * points, UINT32_MAX)) count *= 2;
    return count;
  }

  KY_INLINE unsigned first_bucket(const Cell& cell) const {
    constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
    uint64_t hash = (uint64_t(cell.cloud) << 32 | unsigned(cell.x)) * kGolden;
    hash = (hash ^ hash >> 29 ^ (uint64_t(cell.y) << 32 | unsigned(cell.z))) * kGolden;
    return (hash ^ hash >> 29) * kGolden >> 32 & last_bucket;
  }

  // The bucket that holds the cell's owner, or else the empty one in which it would lie.
  KY_INLINE int& find(const Cell& cell) const {
    unsigned at = first_bucket(cell);
    while (buckets[at] != kEmpty && !(cells[buckets[at]] == cell)) at = (at + 1) & last_bucket;
    return buckets[at];
  }
};

// Lists each point's neighbours. Only owners have neighbours or are listed as such, which keeps the
// table symmetric. The points may be listed in any order; a point's place in it is its slot.
struct FindNeighbourCells {
  const Cell* cells;
  int points;
  Stencil stencil;
  int* neighbours;  // [taps, slots], and -1 for an empty cell
  int* order;       // [slots]: the point in each
  int* owners;      // [points]: the owner of each one's cell
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const EncodeCells& job);
template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const FindNeighbourCells& job);
void run(const Cuda& cuda, const EncodeCells& job);
void run(const Cuda& cuda, const OrderCells& job);
void run(const Cuda& cuda, const FindNeighbourCells& job);

}  // namespace kernelyard::pointops
