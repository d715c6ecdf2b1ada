// The gradient of patch attention's table, with no atomics.
//
// An entry's gradient is the sum of the scores' gradients over the pairs that read it. The 64 keys
// of a tile lie close together, so between them they have only some 25 distinct coordinates on the
// three axes. The keys that share one are a group. One more product on the tensor cores, with a
// matrix that marks each group's keys, sums a query's gradients over each group. Only those sums
// go to histograms, of which each four lanes that share a row have their own.
#pragma once

#include "patch_tiles.cuh"

namespace kernelyard::pointops {

struct alignas(16) KeyGroup {
  // A bit for each of the tile's keys, 32 to a word. Even keys take a word's low half and odd keys
  // its high half, as two neighbours do in an operand.
  unsigned members[2];
  int coordinate;  // in bytes of the table
  short axis;
  short count;  // of the tile's groups; only its first group has it
};

// A tile of n keys has at most 3n groups, which are stored from three times its first place on.
// Patches that borrow keys overlap others, so theirs lie in a second array of the same length.
struct KeyGroups {
  KeyGroup* groups;

  static int64_t length(const PatchAttention& job) { return 2 * 3 * int64_t(job.points); }

  __device__ KeyGroup* of_tile(const PatchAttention& job, const Patch& patch,
                               int first_step) const {
    return groups +
           3 * ((patch.borrows() ? int64_t(job.points) : 0) + patch.first_key + first_step);
  }

  // One warp lists a tile's groups.
  __device__ void list(const PatchAttention& job, const Patch& patch, int first_step) const {
    const int lane = threadIdx.x % kWarp, step = first_step + lane % 16 * 2 + lane / 16;
    const CurvePoint keys[2] = {point_at(job, patch.first_key, step, patch.keys()),
                                point_at(job, patch.first_key, step + kWarp, patch.keys())};
    KeyGroup* listed = of_tile(job, patch, first_step);
    short count = 0;
#pragma unroll
    for (short axis = 0; axis < 3; ++axis) {
      const int early = in_bytes(keys[0].cell[axis]), late = in_bytes(keys[1].cell[axis]);
      unsigned early_left = __ballot_sync(kAllLanes, step < patch.keys());
      unsigned late_left = __ballot_sync(kAllLanes, step + kWarp < patch.keys());
      while (early_left | late_left) {
        const int coordinate = __shfl_sync(kAllLanes, early_left ? early : late,
                                           __ffs(early_left ? early_left : late_left) - 1);
        const KeyGroup group{{__ballot_sync(kAllLanes, early == coordinate) & early_left,
                              __ballot_sync(kAllLanes, late == coordinate) & late_left},
                             coordinate,
                             axis,
                             0};
        early_left ^= group.members[0], late_left ^= group.members[1];
        if (lane == 0) listed[count] = group;
        ++count;
      }
    }
    if (lane == 0) listed[0].count = count;
  }
};

// A block's histograms, in shared memory: [warp, axis, bin, copy]. Each axis has four
// more bins at either end, one for each lane of a row, for the pairs that lie out of reach. So no
// two lanes ever add to one bin at once. With fewer than eight copies, rows take turns at theirs.
template <int kCopies>
struct Histograms {
  static constexpr int kSpare = 4, kTurns = kWarp / 4 / kCopies;
  float* bins;
  int reach;

  __host__ __device__ static int bins_per_axis(int reach) { return 2 * reach + 1 + 2 * kSpare; }
  __host__ __device__ static int per_warp(int reach) { return 3 * bins_per_axis(reach) * kCopies; }
  static size_t bytes(int reach) { return kPatchWarps * per_warp(reach) * sizeof(float); }

  // The first tile's barrier publishes it.
  __device__ void clear() const {
    for (int i = threadIdx.x; i < kPatchWarps * per_warp(reach) / 4; i += kPatchThreads) {
      reinterpret_cast<float4*>(bins)[i] = {};
    }
  }

  // Adds the gradients of the warp's scores against a tile of `keys` keys.
  template <class T>
  __device__ __forceinline__ void add(const Operand<T> (&grad_scores)[kSteps], const Scorer& scorer,
                                      const KeyGroup* __restrict__ groups, int keys) const {
    const int count = lesser<int>(__ldg(&groups->count), 3 * lesser(keys, kTile));
    const int lane = threadIdx.x % 4;
    float* own =
        bins + threadIdx.x / kWarp * per_warp(reach) + kSpare * kCopies + lane_row() % kCopies;
    for (int first = 0; first < count; first += kSide) {
      const Sums sums = sum_groups(grad_scores, groups + first, count - first);
      int2 marks[4];  // the coordinate and the axis of each of the lane's columns
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int group = first + column_of(j / 2 * 2) + j % 2;
        marks[j] =
            group < count ? __ldg(reinterpret_cast<const int2*>(groups + group) + 1) : int2{0, -1};
      }
#pragma unroll
      for (int turn = 0; turn < 2 * kTurns; ++turn) {
        const int r = turn % 2;
        const bool has_turn = kTurns == 1 || lane_row() / kCopies == turn / 2;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const int axis = marks[j].y & 3;  // 3 for a column that is no group
          const int* origins = scorer.origins[r];
          const int origin = axis == 0 ? origins[0] : axis == 1 ? origins[1] : origins[2];
          const int entry = int(unsigned(origin) - marks[j].x) >> 2;
          const int bin = entry < 0 ? -1 - lane : entry > 2 * reach ? 2 * reach + 1 + lane : entry;
          const float2 two = sums.at[j / 2 * 2 + r];
          if (has_turn && axis < 3)
            own[(axis * bins_per_axis(reach) + bin) * kCopies] += j % 2 ? two.y : two.x;
        }
        __syncwarp();
      }
    }
  }

  // The block's sum for a row of the table. Call it after a barrier.
  __device__ float total(int row) const {
    const int axis = row / (2 * reach + 1), entry = row % (2 * reach + 1);
    const int begin = entry == 0 ? 0 : kSpare + entry;
    const int end = entry == 2 * reach ? bins_per_axis(reach) : kSpare + entry + 1;
    float sum = 0;
    for (int bin = begin; bin < end; ++bin) {
#pragma unroll
      for (int i = 0; i < kCopies / 4 * kPatchWarps; ++i) {
        const float* copies = bins + i % kPatchWarps * per_warp(reach) +
                              (axis * bins_per_axis(reach) + bin) * kCopies;
        const float4 four = reinterpret_cast<const float4*>(copies)[i / kPatchWarps];
        sum += (four.x + four.y) + (four.z + four.w);
      }
    }
    return sum / kMark;
  }

 private:
  // What marks a member: a single bit, and the same bit in both half types.
  static constexpr float kMark = 2;

  // Each row's sums over 16 groups, of which `count` exist, times kMark.
  template <class T>
  __device__ __forceinline__ static Sums sum_groups(const Operand<T> (&grad_scores)[kSteps],
                                                    const KeyGroup* groups, int count) {
    uint2 members[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const uint2 words =
          row_of(r) < count ? __ldg(reinterpret_cast<const uint2*>(groups + row_of(r))) : uint2{};
      members[r] = {words.x >> threadIdx.x % 4, words.y >> threadIdx.x % 4};
    }
    Sums sums{};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Operand<T> marks;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const unsigned word = step < 2 ? members[i % 2].x : members[i % 2].y;
        const unsigned two = word << (14 - step % 2 * 8 - i / 2 * 4) & 0x40004000;
        if constexpr (kIsFloat<T>) {
          marks.at[i] = floats_of<__nv_bfloat16>(two);
        } else {
          marks.at[i] = two;
        }
      }
      add_products(sums, grad_scores[step], marks);
    }
    return sums;
  }
};

}  // namespace kernelyard::pointops
