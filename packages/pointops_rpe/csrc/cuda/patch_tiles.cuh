// What the three kernels of patch attention share.
//
// A block owns 64 places of one patch, for one head, and each of its warps keeps 16 of them in
// registers as the rows of its products. The patch's other side, the keys or the queries, streams
// past in tiles of 64 through shared memory. Nothing is stored for a pair: its bias is three reads
// of the head's table, which lies in shared memory too.
#pragma once

#include <cfloat>
#include <cmath>

#include "../patches.h"
#include "tensor_cores.cuh"

namespace kernelyard::pointops {

constexpr int kTile = 64;
constexpr int kSteps = kTile / kSide;  // the products that span a tile
constexpr int kPatchWarps = kTile / kSide, kPatchThreads = kPatchWarps * kWarp;
constexpr int kTableStride = 2 * kMaxReach + 1;

// The sum over the four lanes that share a row.
__device__ __forceinline__ float row_sum(float value) { return warp_sum(value, 4); }

// Coordinates count in bytes of the table, so that a clamped difference is an address.
__device__ __forceinline__ int in_bytes(int cells) { return int(unsigned(cells) * sizeof(float)); }

__host__ __device__ inline int tiles_per_patch(const PatchAttention& job) {
  return ceil_div(job.patch_size, kTile);
}

inline int64_t patch_tiles(const PatchAttention& job) {
  return int64_t(job.patch_count) * tiles_per_patch(job);
}

// Calls body(T{}, the head size as a constant).
template <class Body>
void with_head_type(const PatchAttention& job, Body&& body) {
  with_device_type(job.precision, [&](auto zero) {
    job.head_size == 16 ? body(zero, std::integral_constant<int, 16>{})
                        : body(zero, std::integral_constant<int, 32>{});
  });
}

// The index of a place past the end of a run, or of one that names no row, is -1.
__device__ __forceinline__ CurvePoint point_at(const PatchAttention& job, int first, int step,
                                               int count) {
  if (step >= count) return {{}, -1};
  CurvePoint point = job.curve[first + step];
  if (!in_range(point.index, job.points)) point.index = -1;
  return point;
}

// The block's places. A patch that is shorter than the rest leaves some blocks with none.
struct OwnPlaces {
  int head, tile, patch_number;
  Patch patch;
  int first, count;

  __device__ explicit OwnPlaces(const PatchAttention& job) {
    head = blockIdx.x % job.heads, tile = blockIdx.x / job.heads;
    patch_number = tile / tiles_per_patch(job), patch = job.patch(patch_number);
    const int before = lesser(tile % tiles_per_patch(job) * kTile, patch.queries());
    first = patch.first_query + before, count = lesser(patch.queries() - before, kTile);
  }
};

// The lane's two rows: the top one and the bottom one of its warp's products.
template <class T, int kSize>
struct OwnRows {
  static constexpr int kParts = kSize / kSide;
  CurvePoint points[2];

  __device__ OwnRows(const PatchAttention& job, const OwnPlaces& own) {
    for (int r = 0; r < 2; ++r) points[r] = point_at(job, own.first, step(r), own.count);
  }

  // Which of the block's places a row is.
  __device__ static int step(int r) { return threadIdx.x / kWarp * kSide + row_of(r); }

  // start(index) is where a point's head begins in `values`.
  template <class Start>
  __device__ void load(Operand<T> (&parts)[kParts], const void* values, Start&& start) const {
#pragma unroll
    for (int i = 0; i < 4 * kParts; ++i) {
      const int index = points[i % 2].index;
      const T* at = static_cast<const T*>(values) + start(index) + i / 2 * 8 + lane_column();
      parts[i / 4].at[i % 4] = index < 0 ? Two<T>{} : *reinterpret_cast<const Two<T>*>(at);
    }
  }

  // Writes the sums, each row times its factor.
  template <class Start>
  __device__ void store(const Sums (&parts)[kParts], float2 factors, void* values,
                        Start&& start) const {
#pragma unroll
    for (int i = 0; i < 4 * kParts; ++i) {
      const int index = points[i % 2].index;
      const float2 sum = parts[i / 4].at[i % 4];
      const float factor = i % 2 ? factors.y : factors.x;
      T* at = static_cast<T*>(values) + start(index) + i / 2 * 8 + lane_column();
      if (index >= 0) *reinterpret_cast<Two<T>*>(at) = two_of<T>(factor * sum.x, factor * sum.y);
    }
  }
};

// A tile of the side that streams past: two rows for each place, such as its key and its value.
template <class T, int kSize>
struct alignas(kCopyBytes) StreamedTile {
  static constexpr int kParts = kSize / kSide, kStride = kSize + kPerCopy<T>;
  T rows[2][kTile][kStride];
  int coordinates[3][kTile];

  // Two threads share a place. row_of(which, index) is where each of its rows starts.
  template <class RowOf>
  __device__ __forceinline__ void fill(const CurvePoint& point, RowOf&& row_of) {
    const int place = threadIdx.x / 2, half = threadIdx.x % 2;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const T* row = row_of(which, greater(point.index, 0));
#pragma unroll
      for (int first = 0; first < kSize; first += 2 * kPerCopy<T>) {
        const int column = first + half * kPerCopy<T>;
        start_copy(&rows[which][place][column], row + column, point.index >= 0);
      }
    }
    if (half == 0) {
      for (int axis = 0; axis < 3; ++axis) coordinates[axis][place] = in_bytes(point.cell[axis]);
    }
  }

  // The products of the warp's own rows with 16 of the tile's.
  __device__ __forceinline__ Sums products(const Operand<T> (&own)[kParts], int which,
                                           int step) const {
    Sums sums{};
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      add_products(sums, own[part],
                   load_operand<false>(&rows[which][step * kSide][part * kSide], kStride));
    }
    return sums;
  }

  // Adds 16 of the tile's rows, weighted, to each of the warp's own sums.
  __device__ __forceinline__ void add_weighted(Sums (&sums)[kParts], const Operand<T>& weights,
                                               int which, int step) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      add_products(sums[part], weights,
                   load_operand<true>(&rows[which][step * kSide][part * kSide], kStride));
    }
  }
};

// Streams `count` places from `first` through two buffers. It calls fill(buffer, point, step) for
// the place that the thread helps to load, and use(buffer, step) with each tile's first step.
template <class Fill, class Use>
__device__ __forceinline__ void stream_tiles(const PatchAttention& job, int first, int count,
                                             Fill&& fill, Use&& use) {
  const int own = threadIdx.x / 2;
  CurvePoint next = point_at(job, first, own, count);
#pragma unroll 1
  for (int step = -kTile, buffer = 1; step < count; step += kTile, buffer ^= 1) {
    if (step >= 0) await_copies<0>();
    if (step + kTile < count) fill(buffer ^ 1, next, step + kTile + own);
    close_copies();
    next = point_at(job, first, step + 2 * kTile + own, count);
    if (step >= 0) use(buffer, step);
  }
}

// One head's table, in base 2. With kOwnKeys it is reversed, so that either way a pair's entry is
// at the own place's coordinate less the streamed one's.
template <bool kOwnKeys>
struct alignas(kCopyBytes) HeadTable {
  float entries[3][kTableStride];

  // The first tile's barrier publishes it.
  __device__ void load(const PatchAttention& job, int head) {
    const int rows = job.rows_per_axis(), row = threadIdx.x;
    static_assert(kTableStride <= kPatchThreads);
    if (!job.table || row >= rows) return;
    for (int axis = 0; axis < 3; ++axis) {
      entries[axis][kOwnKeys ? rows - 1 - row : row] =
          kLog2OfE * job.table[(axis * rows + row) * job.heads + head];
    }
  }
};

// Turns products into scores.
struct Scorer {
  float factor;
  int last_entry;     // in bytes, as the origins are
  int origins[2][3];  // the rows' coordinates plus the reach

  __device__ Scorer(const PatchAttention& job, const CurvePoint (&rows)[2])
      : factor(job.scale * kLog2OfE), last_entry(in_bytes(2 * job.reach)) {
    for (int i = 0; i < 6; ++i) {
      origins[i / 3][i % 3] =
          int(unsigned(in_bytes(rows[i / 3].cell[i % 3])) + in_bytes(job.reach));
    }
  }

  template <bool kBiased, class Table>
  __device__ __forceinline__ void finish(Sums& sums, const Table& table,
                                         const int (&coordinates)[3][kTile], int step) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float2& score = sums.at[i];
      if constexpr (kBiased) {
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
          const auto bias = [&](int coordinate) {
            const int at = __viaddmin_s32_relu(origins[i % 2][axis], -coordinate, last_entry);
            return *reinterpret_cast<const float*>(
                reinterpret_cast<const char*>(table.entries[axis]) + at);
          };
          const int2 theirs =
              reinterpret_cast<const int2&>(coordinates[axis][step * kSide + column_of(i)]);
          const float scale = axis == 0 ? factor : 1.f;
          score = {fmaf(score.x, scale, bias(theirs.x)), fmaf(score.y, scale, bias(theirs.y))};
        }
      } else {
        score = {factor * score.x, factor * score.y};
      }
    }
  }
};

// The scores of the warp's rows against a whole tile.
template <class T, int kSize, class Table>
__device__ __forceinline__ void score_tile(Sums (&scores)[kSteps], const PatchAttention& job,
                                           const Scorer& scorer, const Table& table,
                                           const Operand<T> (&own)[kSize / kSide],
                                           const StreamedTile<T, kSize>& tile) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) scores[step] = tile.products(own, 0, step);
  if (job.table) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      scorer.finish<true>(scores[step], table, tile.coordinates, step);
    }
  } else {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      scorer.finish<false>(scores[step], table, tile.coordinates, step);
    }
  }
}

// Takes a tile's later columns out of the softmax, from a column of its own for each row.
__device__ __forceinline__ void hide_from(Sums (&scores)[kSteps], int top_count, int bottom_count) {
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) {
    const int column = i / 2 * 8 + lane_column(), count = i % 2 ? bottom_count : top_count;
    float2& score = scores[i / 4].at[i % 4];
    score = {column < count ? score.x : -INFINITY, column + 1 < count ? score.y : -INFINITY};
  }
}

}  // namespace kernelyard::pointops
