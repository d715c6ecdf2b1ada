// Sorting every tile's list at once. A key is a depth above a row number, so no two are equal and
// the result does not depend on the order in which they were written.
#pragma once

#include "kernelyard/cuda.cuh"

namespace kernelyard::splats {

using Key = unsigned long long;

// No depth that is a number reaches kNoKey, so every key is also a double that is one, and >= 0.
constexpr Key kNoKey = Key(0x7ff) << 52;

__device__ __forceinline__ Key make_key(uint32_t depth, unsigned row) {
  return Key(depth) << 31 | row;
}
__device__ __forceinline__ int row_in(Key key) { return key & INT32_MAX; }

// A block sorts kPiece keys. Shorter lists share a block with others of their class, and a longer
// one is cut into pieces, which are merged afterwards.
constexpr int kPiece = 2048, kShortestClass = 32;
constexpr int kClasses = 8;  // pieces of long lists, then lists of up to 2048, 1024, ... 32

// What the host needs in order to allocate and sort the lists.
struct ListSizes {
  int64_t entries;
  int longest;  // it may be 0 if no list is longer than one piece
};

struct Piece {
  int tile, offset;
};

struct Pieces {
  Piece* all;
  int* counts;  // [kClasses]
  int tiles;

  // A long list has at most one piece for every kPiece / 2 entries.
  static int64_t room(int tiles, int entries) {
    return int64_t(kClasses - 1) * tiles + entries / (kPiece / 2);
  }

  __device__ static int class_of(int length) {
    if (length > kPiece) return 0;
    return __clz(greater(length, kShortestClass) - 1) - __clz(kPiece - 1) + 1;
  }

  __device__ static int length_of(int kind) { return kind ? kPiece >> (kind - 1) : kPiece; }

  __device__ Piece* of(int kind) const { return all + int64_t(kClasses - 1 - kind) * tiles; }
};

struct Lists {
  const int* ranges;
  Pieces pieces;
  Key* keys;     // in no order within a list
  int* indices;  // the result
};

// `entries` and `longest` need only be bounds.
void sort_lists(const Cuda& cuda, const Lists& lists, int entries, int longest);

}  // namespace kernelyard::splats
