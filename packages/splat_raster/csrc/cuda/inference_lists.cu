// The lists of the inference path, and the order of its kernels. The lists are filled into memory
// of a guessed size while the host waits to hear their true one, so the GPU does not wait for the
// host.
#include <cub/block/block_scan.cuh>

#include "inference.cuh"
#include "kernelyard/reply.cuh"

namespace kernelyard::splats::inference {
namespace {

constexpr int kPlanThreads = 1024;
constexpr int kBuckets = 128;  // of lengths, four to an octave

__device__ __forceinline__ int bucket_of(int length) {
  return kBuckets - 1 - ((__float_as_int(length + 1.f) - __float_as_int(1.f)) >> 21);
}

// One block, in which a thread has a run of tiles. It gives each its range, files it for sorting,
// and finds its turn in blending.
__global__ void __launch_bounds__(kPlanThreads)
    plan_kernel(const int* lengths, TileLists lists, IndexFlag overflow, Mailbox host) {
  using Scan = cub::BlockScan<int64_t, kPlanThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scans[2];
  __shared__ int turns[kBuckets], filed[kClasses], longest;
  const int tiles = lists.pieces.tiles, run = ceil_div(tiles, kPlanThreads);
  const int first = threadIdx.x * run, end = lesser(first + run, tiles);
  if (threadIdx.x < kBuckets) turns[threadIdx.x] = 0;
  if (threadIdx.x < kClasses) filed[threadIdx.x] = 0, longest = 0;
  __syncthreads();

  int64_t begin = 0, entries;
  int own_longest = 0;
  for (int tile = first; tile < end; ++tile) {
    const int length = lengths[tile];
    begin += length, own_longest = greater(own_longest, length);
    atomicAdd(turns + bucket_of(length), 1);
  }
  own_longest = warp_max(own_longest);
  if (threadIdx.x % kWarp == 0) atomicMax(&longest, own_longest);
  Scan(scans[0]).ExclusiveSum(begin, begin, entries);
  __syncthreads();
  int64_t turn = threadIdx.x < kBuckets ? turns[threadIdx.x] : 0;
  Scan(scans[1]).ExclusiveSum(turn, turn);
  if (threadIdx.x < kBuckets) turns[threadIdx.x] = turn;
  __syncthreads();

  const bool fits = entries <= lists.capacity;
  if (threadIdx.x == kPlanThreads - 1) {
    *lists.sizes = {entries, longest};
    if (host.message) host.post(ListSizes{entries, longest});
    if (!fits && overflow.bits) overflow.raise(kCapacity);
  }
  for (int tile = first; tile < end; ++tile) {
    lists.order[atomicAdd(turns + bucket_of(lengths[tile]), 1)] = tile;
    const int length = fits ? lengths[tile] : 0;
    reinterpret_cast<int2*>(lists.ranges)[tile] = fits ? make_int2(begin, begin + length) : int2{};
    begin += length;
    if (!length) continue;
    const int kind = Pieces::class_of(length), count = ceil_div(int64_t(length), kPiece);
    Piece* pieces = lists.pieces.of(kind) + atomicAdd(filed + kind, count);
    for (int i = 0; i < count; ++i) pieces[i] = {tile, i * kPiece};
  }
  __syncthreads();
  if (threadIdx.x < kClasses) lists.pieces.counts[threadIdx.x] = filed[threadIdx.x];
}

// A block deals out the Gaussians that the same block of projection counted.
__global__ void __launch_bounds__(Shares::kThreads) fill_kernel(Shares shares, TileLists lists) {
  extern __shared__ int places[];
  if (lists.sizes->entries > lists.capacity) return;
  const int tiles = lists.pieces.tiles, count = shares.visible_counts[blockIdx.x];
  const Visible* visible = shares.visible + int64_t(blockIdx.x) * shares.rows;
  const auto visible_at = [&](unsigned at) { return at < count ? visible[at] : Visible{}; };
  Visible next = visible_at(threadIdx.x);
#pragma unroll 4
  for (int tile = threadIdx.x; tile < tiles; tile += Shares::kThreads) {
    places[tile] = lists.ranges[2 * tile] + shares.offsets[blockIdx.x * tiles + tile];
  }
  __syncthreads();
  const int lane = threadIdx.x % kWarp;
  for (unsigned at = threadIdx.x; at - lane < count; at += Shares::kThreads) {
    const Visible own = next;
    next = visible_at(at + Shares::kThreads);
    for_tiles(own, lists.screen.columns,
              [&](int tile, Key key) { lists.keys[atomicAdd(places + tile, 1)] = key; });
  }

  // A warp names a list's tile in all its entries, from the block's last warp down: those have
  // had the fewest Gaussians.
  constexpr int kWarps = Shares::kThreads / kWarp;
  for (int tile = (kWarps - 1 - threadIdx.x / kWarp) * gridDim.x + blockIdx.x; tile < tiles;
       tile += kWarps * gridDim.x) {
    const auto [begin, end] = reinterpret_cast<const int2*>(lists.ranges)[tile];
    for (unsigned at = unsigned(begin) + lane; at < end; at += kWarp) lists.masks[at] = tile;
  }
}

// The regions of a tile in which a splat's alpha reaches 1/255. (x, y) is its centre, measured from
// the tile's first pixel. In each row of regions, the ellipse spans one interval of x.
__device__ __forceinline__ unsigned regions_reached(const Record& splat, float x, float y) {
  const float reach =
      __low2float(splat.level_and_blue) + kOctavesDown - Reach::kThreshold;  // u^2 + v^2
  const float per_ux = reciprocal(splat.ux), shear = -splat.uy * per_ux;
  const float rightmost_dy =
      -splat.uy * reciprocal(splat.vy) *
      quick_sqrt(reach * reciprocal(splat.uy * splat.uy + splat.vy * splat.vy));
  unsigned mask = 0;
#pragma unroll
  for (int row = 0; row < kAcross; ++row) {
    const float top = row * kRegion - y, bottom = top + (kRegion - 1);
    const auto edge = [&](float side) {
      const float dy = clamp(side * rightmost_dy, top, bottom), v = splat.vy * dy;
      return x + shear * dy + side * per_ux * quick_sqrt(greater(reach - v * v, 0.f));
    };
    const float left = edge(-1), right = edge(1), nearest_v = splat.vy * clamp(0.f, top, bottom);
    if (!(nearest_v * nearest_v <= reach)) continue;
#pragma unroll
    for (int column = 0; column < kAcross; ++column) {
      const bool reaches = (right >= column * kRegion) & (left <= (column + 1) * kRegion - 1);
      if (reaches) mask |= 1u << (row * kAcross + column);
    }
  }
  return mask;
}

// A thread has an entry.
__global__ void mask_kernel(TileLists lists, const Record* records) {
  const int64_t at = thread_index(), entries = lists.sizes->entries;
  if (at >= entries || entries > lists.capacity) return;
  const Record splat = load_wide(records + lists.indices[at]);
  const int tile = lists.masks[at], row = (tile + 0.5f) * reciprocal(float(lists.screen.columns));
  const int column = tile - row * lists.screen.columns;
  lists.masks[at] =
      regions_reached(splat, splat.x - (column * kTile + 0.5f), splat.y - (row * kTile + 0.5f));
}

Shares shares_for(const Cuda& cuda, int count) {
  constexpr int kLeastRuns = 4;  // to a block; with fewer, it would mostly add up empty counts
  const int runs = ceil_div(int64_t(count), kWarp);
  const int blocks =
      lesser(Shares::kBlocksPerMultiprocessor * multiprocessors(cuda), ceil_div(runs, kLeastRuns));
  return {blocks, ceil_div(runs, blocks) * kWarp};
}

// The benchmarks' scenes need a third of this, or less.
int guessed_entries(int64_t count, int64_t tiles) {
  return lesser(lesser(2 * count + 1024 * tiles, count * tiles), kMaxRows);
}

void reserve(const Cuda& cuda, TileLists& lists, int capacity) {
  const int64_t padded = round_up(int64_t(capacity), kMaskRun);
  lists.capacity = capacity;
  std::tie(lists.pieces.all, lists.keys, lists.indices, lists.masks) =
      cuda.scratch<Piece, Key, int, uint16_t>(Pieces::room(lists.pieces.tiles, capacity), capacity,
                                              padded, padded);
}

void fill(const Cuda& cuda, const Shares& shares, const TileLists& lists, IndexFlag overflow,
          Mailbox host) {
  launch(cuda, plan_kernel, {1, kPlanThreads}, shares.lengths, lists, overflow, host);
  launch(cuda, fill_kernel, shares.grid(lists.pieces.tiles), shares, lists);
}

// Returns the lists' sizes, or bounds on them if the job has a capacity.
ListSizes fill_all(const Cuda& cuda, const Infer& job, const Shares& shares, TileLists& lists) {
  if (job.capacity != BinTiles::kExact) {
    fill(cuda, shares, lists, job.flag, {});
    return {job.capacity, lesser(job.capacity, job.stage.count)};
  }
  Reply reply(cuda);
  fill(cuda, shares, lists, {}, reply.mailbox());
  const auto sizes = reply.wait<ListSizes>();
  if (sizes.entries > lists.capacity) {
    require_listable(sizes.entries);
    // With room to spare, since what the call has reserved is not freed before its last image.
    reserve(cuda, lists, lesser(greater(sizes.entries, lists.capacity * int64_t(2)), kMaxRows));
    fill(cuda, shares, lists, {}, {});
  }
  return sizes;
}

void draw(const Cuda& cuda, const Infer& job) {
  const Stage& stage = job.stage;
  const bool waits = job.capacity == BinTiles::kExact;
  if (waits && is_capturing(cuda)) {
    throw std::invalid_argument("capacity: must be given while a CUDA graph is being captured");
  }
  const int tiles = stage.screen.columns * stage.screen.rows;
  Shares shares = shares_for(cuda, stage.count);
  TileLists lists{stage.screen};
  lists.pieces.tiles = tiles;
  Record* records;
  std::tie(records, shares.visible, shares.visible_counts, shares.offsets, shares.lengths,
           lists.sizes, lists.ranges, lists.order, lists.pieces.counts) =
      cuda.scratch<Record, Visible, int, int, int, ListSizes, int, int, int>(
          stage.count, int64_t(shares.blocks) * shares.rows, shares.blocks, shares.blocks * tiles,
          tiles, 1, 2 * tiles, tiles, kClasses);

  Infer::Results results{};
  for (int image = 0; image < stage.screen.images; ++image) {
    project(cuda, stage, image, shares, records);
    if (image == 0)
      reserve(cuda, lists, waits ? guessed_entries(stage.count, tiles) : job.capacity);
    const auto [entries, longest] = fill_all(cuda, job, shares, lists);
    if (entries) {
      sort_lists(cuda, {lists.ranges, lists.pieces, lists.keys, lists.indices}, entries, longest);
      launch(cuda, mask_kernel, thread_per(entries), lists, records);
    }
    if (image == 0) results = job.allocate();
    blend(cuda, job, image, lists, records, results);
  }
}

}  // namespace
}  // namespace kernelyard::splats::inference

void kernelyard::splats::run(const Cuda& cuda, const Infer& job) { inference::draw(cuda, job); }
