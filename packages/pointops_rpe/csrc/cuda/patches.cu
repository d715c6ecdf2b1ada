// The forward pass of patch attention. A block owns queries, and keeps a running softmax while
// their patch's keys stream past. patch_tiles.cuh has the layout.
#include "patch_tiles.cuh"

namespace kernelyard::pointops {
namespace {

template <class T, int kSize>
__global__ void __launch_bounds__(kPatchThreads)
    attend_patches_kernel(const __grid_constant__ PatchAttention job) {
  constexpr int kParts = kSize / kSide;
  __shared__ HeadTable<false> table;
  __shared__ StreamedTile<T, kSize> tiles[2];
  const OwnPlaces own(job);
  if (own.count == 0) return;
  table.load(job, own.head);
  const OwnRows<T, kSize> rows(job, own);
  const Scorer scorer(job, rows.points);
  Operand<T> queries[kParts];
  rows.load(queries, job.qkv, [&](int index) { return job.in_qkv(index, 0, own.head); });

  Sums sums[kParts] = {};
  float largest[2] = {-FLT_MAX, -FLT_MAX}, divisors[2] = {};  // a lane's own part of each divisor
  const auto fill = [&](int buffer, const CurvePoint& key, int) {
    tiles[buffer].fill(key, [&](int which, int index) {
      return static_cast<const T*>(job.qkv) + job.in_qkv(index, 1 + which, own.head);
    });
  };
  stream_tiles(job, own.patch.first_key, own.patch.keys(), fill, [&](int buffer, int first) {
    if (threadIdx.x / kWarp * kSide >= own.count) return;
    Sums scores[kSteps];
    score_tile(scores, job, scorer, table, queries, tiles[buffer]);
    if (const int keys = own.patch.keys() - first; keys < kTile) hide_from(scores, keys, keys);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float top = largest[r];
#pragma unroll
      for (int i = r; i < 4 * kSteps; i += 2) {
        top = fmaxf(top, fmaxf(scores[i / 4].at[i % 4].x, scores[i / 4].at[i % 4].y));
      }
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      const float shrink = power_of_two(largest[r] - top);
      largest[r] = top, divisors[r] *= shrink;
#pragma unroll
      for (int i = r; i < 4 * kParts; i += 2) {
        sums[i / 4].at[i % 4].x *= shrink, sums[i / 4].at[i % 4].y *= shrink;
      }
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float2& score = scores[step].at[i];
        score = {power_of_two(score.x - largest[i % 2]), power_of_two(score.y - largest[i % 2])};
        divisors[i % 2] += score.x + score.y;
      }
      tiles[buffer].add_weighted(sums, operand_of<T>(scores[step]), 1, step);
    }
  });

  for (int r = 0; r < 2; ++r) {
    divisors[r] = row_sum(divisors[r]);
    if (lane_column() == 0 && rows.step(r) < own.count) {
      job.normalizer[int64_t(own.head) * job.points + own.first + rows.step(r)] =
          largest[r] + log2f(divisors[r]);
    }
  }
  rows.store(sums, {1 / divisors[0], 1 / divisors[1]}, job.out,
             [&](int index) { return job.in_out(index, own.head); });
}

}  // namespace

void run(const Cuda& cuda, const PatchAttention& job) {
  with_head_type(job, [&](auto zero, auto size) {
    launch(cuda, attend_patches_kernel<decltype(zero), decltype(size)::value>,
           {patch_tiles(job) * job.heads, kPatchThreads}, job);
  });
}

}  // namespace kernelyard::pointops
