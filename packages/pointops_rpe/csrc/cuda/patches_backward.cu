// The backward pass of patch attention, as two sweeps that each work out the scores again.
//
// In the first a block owns queries, and gives their gradients and its share of the table's. In the
// second it owns keys and values. So each result has one writer, and repeats to the bit.
#include "patch_histograms.cuh"

namespace kernelyard::pointops {
namespace {

using Job = PatchAttentionBackward;

struct Workspace {
  float* means;  // [heads, places]: each query's mean gradient of its weights, under its softmax
  KeyGroups groups;
  float* shares;  // [the table's rows, heads, tiles]
};

__global__ void group_keys_kernel(const __grid_constant__ Job job, KeyGroups groups) {
  const int64_t tile = thread_index() / kWarp;
  const Patch patch = job.patch(lesser<int64_t>(tile / tiles_per_patch(job), job.patch_count));
  const int first_step = tile % tiles_per_patch(job) * kTile;
  if (first_step < patch.keys()) groups.list(job, patch, first_step);
}

// Sums each row's products of two operands.
template <class T, int kParts>
__device__ void dot_rows(const Operand<T> (&a)[kParts], const Operand<T> (&b)[kParts],
                         float (&dots)[2]) {
  dots[0] = dots[1] = 0;
#pragma unroll
  for (int i = 0; i < 4 * kParts; ++i) {
    const float2 left = floats_of<T>(a[i / 4].at[i % 4]), right = floats_of<T>(b[i / 4].at[i % 4]);
    dots[i % 2] += left.x * right.x + left.y * right.y;
  }
  dots[0] = row_sum(dots[0]), dots[1] = row_sum(dots[1]);
}

// The start of the first sweep's shared memory. The histograms follow it.
template <class T, int kSize>
struct QueryBuffers {
  // Beside the largest tiles, a T4 has room for only half of the copies.
  using Bins = Histograms<kIsFloat<T> && kSize == 32 ? 4 : 8>;
  HeadTable<false> table;
  StreamedTile<T, kSize> tiles[2];
};

template <class T, int kSize>
__global__ void __launch_bounds__(kPatchThreads)
    query_sweep_kernel(const __grid_constant__ Job job, Workspace workspace) {
  constexpr int kParts = kSize / kSide;
  extern __shared__ uint4 shared_words[];
  auto& shared = *reinterpret_cast<QueryBuffers<T, kSize>*>(shared_words);
  const typename QueryBuffers<T, kSize>::Bins histograms{reinterpret_cast<float*>(&shared + 1),
                                                         job.reach};
  const OwnPlaces own(job);
  const auto write_share = [&](auto&& total) {
    const int64_t tiles = gridDim.x / job.heads;
    for (int row = threadIdx.x; row < 3 * job.rows_per_axis(); row += kPatchThreads) {
      workspace.shares[(row * job.heads + own.head) * tiles + own.tile] = total(row);
    }
  };
  if (own.count == 0) {
    if (job.grad_table) write_share([](int) { return 0.f; });
    return;
  }
  shared.table.load(job, own.head);
  if (job.grad_table) histograms.clear();

  const OwnRows<T, kSize> rows(job, own);
  const Scorer scorer(job, rows.points);
  const auto in_q = [&](int index) { return job.in_qkv(index, 0, own.head); };
  const auto in_out = [&](int index) { return job.in_out(index, own.head); };
  Operand<T> queries[kParts], grad_out[kParts], out[kParts];
  rows.load(queries, job.qkv, in_q);
  rows.load(grad_out, job.grad_out, in_out);
  rows.load(out, job.out, in_out);
  float means[2], normalizers[2];
  dot_rows(grad_out, out, means);
  for (int r = 0; r < 2; ++r) {
    const int64_t at = int64_t(own.head) * job.points + own.first + rows.step(r);
    normalizers[r] = rows.step(r) < own.count ? job.normalizer[at] : INFINITY;
    if (rows.step(r) < own.count && lane_column() == 0) workspace.means[at] = means[r];
  }

  Sums grad_queries[kParts] = {};
  const auto fill = [&](int buffer, const CurvePoint& key, int) {
    shared.tiles[buffer].fill(key, [&](int which, int index) {
      return static_cast<const T*>(job.qkv) + job.in_qkv(index, 1 + which, own.head);
    });
  };
  stream_tiles(job, own.patch.first_key, own.patch.keys(), fill, [&](int buffer, int first) {
    if (threadIdx.x / kWarp * kSide >= own.count) return;
    const StreamedTile<T, kSize>& tile = shared.tiles[buffer];
    const int keys = own.patch.keys() - first;
    Sums scores[kSteps];
    score_tile(scores, job, scorer, shared.table, queries, tile);
    if (keys < kTile) hide_from(scores, keys, keys);
    Operand<T> grad_scores[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Sums grad_weights = tile.products(grad_out, 1, step);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto gradient = [&](float score, float grad_weight) {
          return power_of_two(score - normalizers[i % 2]) * (grad_weight - means[i % 2]);
        };
        grad_scores[step].at[i] = two_of<T>(gradient(scores[step].at[i].x, grad_weights.at[i].x),
                                            gradient(scores[step].at[i].y, grad_weights.at[i].y));
      }
      tile.add_weighted(grad_queries, grad_scores[step], 0, step);
    }
    if (job.grad_table) {
      histograms.add(grad_scores, scorer, workspace.groups.of_tile(job, own.patch, first), keys);
    }
  });
  rows.store(grad_queries, {job.scale, job.scale}, job.grad_qkv, in_q);
  if (!job.grad_table) return;
  __syncthreads();
  write_share([&](int row) { return histograms.total(row); });
}

template <class T, int kSize>
__global__ void __launch_bounds__(kPatchThreads)
    key_sweep_kernel(const __grid_constant__ Job job, const float* means) {
  constexpr int kParts = kSize / kSide;
  __shared__ HeadTable<true> table;
  __shared__ StreamedTile<T, kSize> tiles[2];          // of queries, and their results' gradients
  __shared__ alignas(8) float softmaxes[2][2][kTile];  // their normalizers, and their means
  const OwnPlaces own(job);
  if (own.count == 0) return;
  table.load(job, own.head);
  const OwnRows<T, kSize> rows(job, own);
  const Scorer scorer(job, rows.points);
  const auto in_k = [&](int index) { return job.in_qkv(index, 1, own.head); };
  const auto in_v = [&](int index) { return job.in_qkv(index, 2, own.head); };
  Operand<T> keys[kParts], values[kParts];
  rows.load(keys, job.qkv, in_k);
  rows.load(values, job.qkv, in_v);

  // The queries of a patch that borrows these keys come right after their own patch's.
  const Patch next = job.patch(own.patch_number + 1);
  const bool lends = next.first_key < own.first + own.count && next.first_query == own.patch.end;
  const int first_query = own.patch.first_query, own_queries = own.patch.queries();
  const int queries = own_queries + (lends ? next.queries() : 0);
  int seen_by[2];  // how many of the queries see each row
  for (int r = 0; r < 2; ++r) {
    seen_by[r] = rows.step(r) >= next.first_key - own.first ? queries : own_queries;
  }

  Sums grad_keys[kParts] = {}, grad_values[kParts] = {};
  const auto fill = [&](int buffer, const CurvePoint& query, int step) {
    tiles[buffer].fill(query, [&](int which, int index) {
      return which == 0 ? static_cast<const T*>(job.qkv) + job.in_qkv(index, 0, own.head)
                        : static_cast<const T*>(job.grad_out) + job.in_out(index, own.head);
    });
    const int which = threadIdx.x % 2;
    const float* source = (which ? means : job.normalizer) + int64_t(own.head) * job.points;
    start_word_copy(&softmaxes[buffer][which][threadIdx.x / 2],
                    source + first_query + lesser(step, queries - 1));
  };
  stream_tiles(job, first_query, queries, fill, [&](int buffer, int first) {
    if (threadIdx.x / kWarp * kSide >= own.count) return;
    const StreamedTile<T, kSize>& tile = tiles[buffer];
    Sums scores[kSteps];
    score_tile(scores, job, scorer, table, keys, tile);
    if (own_queries - first < kTile) hide_from(scores, seen_by[0] - first, seen_by[1] - first);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Sums grad_weights = tile.products(values, 1, step);
      Operand<T> weights, grad_scores;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int column = step * kSide + column_of(i);
        const float2 normalizer = reinterpret_cast<const float2&>(softmaxes[buffer][0][column]);
        const float2 mean = reinterpret_cast<const float2&>(softmaxes[buffer][1][column]);
        const float2 weight = {power_of_two(scores[step].at[i].x - normalizer.x),
                               power_of_two(scores[step].at[i].y - normalizer.y)};
        weights.at[i] = two_of<T>(weight.x, weight.y);
        grad_scores.at[i] = two_of<T>(weight.x * (grad_weights.at[i].x - mean.x),
                                      weight.y * (grad_weights.at[i].y - mean.y));
      }
      tile.add_weighted(grad_values, weights, 1, step);
      tile.add_weighted(grad_keys, grad_scores, 0, step);
    }
  });
  rows.store(grad_keys, {job.scale, job.scale}, job.grad_qkv, in_k);
  rows.store(grad_values, {1, 1}, job.grad_qkv, in_v);
}

constexpr int kSumThreads = 256;

// A block owns one entry of the table.
__global__ void __launch_bounds__(kSumThreads)
    add_table_shares_kernel(const float* shares, int64_t tiles, float* grad_table) {
  float sum = 0;
  for (int64_t tile = threadIdx.x; tile < tiles; tile += kSumThreads) {
    sum += shares[blockIdx.x * tiles + tile];
  }
  sum = block_sum<kSumThreads>(sum);
  if (threadIdx.x == 0) grad_table[blockIdx.x] = sum;
}

}  // namespace

void run(const Cuda& cuda, const Job& job) {
  const int64_t tiles = patch_tiles(job), blocks = tiles * job.heads;
  const int64_t entries = job.grad_table ? 3 * job.rows_per_axis() * job.heads : 0;
  const auto [means, groups, shares] = cuda.scratch<float, KeyGroup, float>(
      int64_t(job.heads) * job.points, entries ? KeyGroups::length(job) : 0, entries * tiles);
  const Workspace workspace{means, {groups}, shares};
  if (entries) launch(cuda, group_keys_kernel, thread_per(tiles * kWarp), job, workspace.groups);
  with_head_type(job, [&](auto zero, auto size) {
    using T = decltype(zero);
    constexpr int kSize = decltype(size)::value;
    using Buffers = QueryBuffers<T, kSize>;
    const size_t bytes = sizeof(Buffers) + (entries ? Buffers::Bins::bytes(job.reach) : 0);
    launch(cuda, query_sweep_kernel<T, kSize>, {blocks, kPatchThreads, bytes}, job, workspace);
    launch(cuda, key_sweep_kernel<T, kSize>, {blocks, kPatchThreads}, job, workspace.means);
  });
  launch(cuda, add_table_shares_kernel, {entries, kSumThreads}, shares, tiles, job.grad_table);
}

}  // namespace kernelyard::pointops
