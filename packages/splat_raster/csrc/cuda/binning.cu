// Binning. The Gaussians are dealt out to their tiles twice: to count each list, then to fill it
// in whatever order the atomics give. Each list is then sorted on its own, on chip. That moves an
// entry through memory once, where a radix sort on (tile, depth) moves it six times.
#include <cub/block/block_scan.cuh>

#include "forms.cuh"
#include "kernelyard/reply.cuh"
#include "sort.cuh"

namespace kernelyard::splats {
namespace {

constexpr int kThreads = 256, kTileThreads = 1024;
constexpr int kCounterStride = 16;  // atomics on counters that lie closer wait for each other

struct Totals {
  unsigned long long entries;
  unsigned long long so_far;  // of the blocks with very many, so that a hopeless count can stop
  int longest;
  int pieces[kClasses];
};

struct Tally {
  Totals* totals;
  int* counters;  // each tile's length, and later its next free place
  int64_t* sums;  // of the lengths, for each kTileThreads tiles
};

// A block takes kThreads Gaussians and shares the tiles of their boxes evenly among its threads.
// With few Gaussians, `copies` blocks take the same ones. One kernel both counts and, given
// `keys`, fills, so that the two cannot round differently.
template <Form kForm>
__global__ void __launch_bounds__(kThreads)
    deal_kernel(Boxes boxes, Tally tally, int copies, int capacity, Key* keys) {
  constexpr int kRun = 32;   // rows; large Gaussians often come together, so runs are spread out
  constexpr int kAhead = 4;  // atomics in flight
  constexpr unsigned kMany = 1 << 14;
  static_assert(int64_t(kThreads) * kMaxImageTiles <= 1u << 31);
  using Scan = cub::BlockScan<unsigned, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ Candidate candidates[kThreads];
  __shared__ unsigned starts[kThreads];

  assume_form<kForm>(boxes);
  const unsigned groups = copies == 1 ? gridDim.x : gridDim.x / copies;
  const unsigned copy = copies == 1 ? 0 : blockIdx.x / groups, group = blockIdx.x - copy * groups;
  const auto row_of = [&](unsigned thread) {
    return (thread / kRun * groups + group) * kRun + thread % kRun;
  };
  const unsigned row = row_of(threadIdx.x);
  const Candidate own = row < boxes.count ? boxes.candidate(row) : Candidate{};
  if (keys && tally.totals->entries > capacity) return;
  unsigned total;
  Scan(scan).ExclusiveSum(own.box.size(), starts[threadIdx.x], total);
  if (own.box.size()) candidates[threadIdx.x] = own;
  __syncthreads();
  const bool many = !keys && total > kMany;
  if (many && *static_cast<volatile unsigned long long*>(&tally.totals->so_far) > kMaxRows)
    total = 0;

  unsigned long long found = 0;
  const unsigned step = copies * kThreads;
  for (unsigned at = copy * kThreads + threadIdx.x; at < total;) {
    int places[kAhead], owners[kAhead];
#pragma unroll
    for (int n = 0; n < kAhead; ++n, at += step) {
      owners[n] = -1;
      if (at >= total) continue;
      const unsigned* start = starts;
#pragma unroll
      for (int half = kThreads / 2; half; half /= 2) start += start[half] <= at ? half : 0;
      const int owner = start - starts, within = at - *start;
      const Candidate& c = candidates[owner];
      const int y = (within + 0.5f) * reciprocal(float(c.box.columns)),
                x = within - y * c.box.columns;
      if (!boxes.enters<float>(c.reach, c.box.left + x, c.box.top + y)) continue;
      const int64_t tile = c.first_tile + y * boxes.screen.columns + x;
      if (keys) {
        owners[n] = owner, places[n] = atomicAdd(tally.counters + tile * kCounterStride, 1);
      } else {
        ++found, atomicAdd(tally.counters + tile * kCounterStride, 1);
      }
    }
#pragma unroll
    for (int n = 0; n < kAhead; ++n) {
      if (owners[n] < 0 || !in_range(places[n], capacity)) continue;
      keys[places[n]] = make_key(candidates[owners[n]].key, row_of(owners[n]));
    }
  }
  if (many && (found = warp_sum(found)) && threadIdx.x % kWarp == 0) {
    atomicAdd(&tally.totals->so_far, found);
  }
}

using TileScan = cub::BlockScan<int64_t, kTileThreads, cub::BLOCK_SCAN_WARP_SCANS>;

// A thread has a tile, and a block adds up its tiles' lengths. The last block tells a waiting host.
__global__ void __launch_bounds__(kTileThreads) sums_kernel(Tally tally, int tiles, Mailbox host) {
  __shared__ TileScan::TempStorage scan;
  const int length = thread_index() < tiles ? tally.counters[thread_index() * kCounterStride] : 0;
  const int longest = warp_max(length);
  if (threadIdx.x % kWarp == 0 && longest > kPiece) atomicMax(&tally.totals->longest, longest);
  int64_t before, sum;
  TileScan(scan).ExclusiveSum(length, before, sum);
  if (threadIdx.x) return;
  tally.sums[blockIdx.x] = sum;
  atomicAdd(&tally.totals->entries, static_cast<unsigned long long>(sum));
  if (host.message && host.arrives_last(gridDim.x)) {
    const volatile Totals* totals = tally.totals;
    host.post(ListSizes{int64_t(totals->entries), totals->longest});
  }
}

// A thread gives a tile its range, and files it for sorting.
__global__ void __launch_bounds__(kTileThreads)
    ranges_kernel(Tally tally, Pieces pieces, int capacity, IndexFlag flag, int* ranges,
                  int64_t* entries) {
  __shared__ TileScan::TempStorage scans[2];
  __shared__ int filed[kClasses];
  const int64_t tile = thread_index(), needed = tally.totals->entries;
  const bool exists = tile < pieces.tiles;
  if (tile == 0) *entries = needed;
  if (needed > capacity) {
    if (tile == 0) flag.raise(kCapacity);
    if (exists) ranges[2 * tile] = 0, ranges[2 * tile + 1] = capacity + 1;
    return;
  }
  if (threadIdx.x < kClasses) filed[threadIdx.x] = 0;
  const int length = exists ? tally.counters[tile * kCounterStride] : 0;
  int64_t earlier = 0, before, first;
  for (int i = threadIdx.x; i < blockIdx.x; i += kTileThreads) earlier += tally.sums[i];
  TileScan(scans[0]).ExclusiveSum(earlier, before, first);
  TileScan(scans[1]).ExclusiveSum(length, before);
  if (exists) {
    const int begin = first + before;
    tally.counters[tile * kCounterStride] = ranges[2 * tile] = begin;
    ranges[2 * tile + 1] = begin + length;
  }

  const int kind = Pieces::class_of(length), count = ceil_div(int64_t(length), kPiece);
  __syncthreads();
  const int rank = count ? atomicAdd(&filed[kind], count) : 0;
  __syncthreads();
  if (threadIdx.x < kClasses)
    filed[threadIdx.x] = atomicAdd(pieces.counts + threadIdx.x, filed[threadIdx.x]);
  __syncthreads();
  for (int i = 0; i < count; ++i) pieces.of(kind)[filed[kind] + rank + i] = {int(tile), i * kPiece};
}

}  // namespace

void run(const Cuda& cuda, const BinTiles& job) {
  const Boxes& boxes = job.boxes;
  const int tiles = boxes.screen.tiles();
  const Grid tile_grid{greater(1, ceil_div(tiles, kTileThreads)), kTileThreads};
  const int64_t groups = ceil_div(int64_t(boxes.count), kThreads);
  const int copies = clamp<int64_t>(8 * multiprocessors(cuda) / greater<int64_t>(groups, 1), 1,
                                    greater(1, boxes.screen.columns * boxes.screen.rows / 64));
  const Grid deal_grid{groups * copies, kThreads};

  const bool packed =
      boxes.splats.packed && boxes.screen.tile == kPatch && !boxes.dialect.logit_opacity;
  const auto deal = packed ? deal_kernel<Form::kPacked> : deal_kernel<Form::kAny>;

  if (job.capacity == BinTiles::kExact && is_capturing(cuda)) {
    throw std::invalid_argument("capacity: must be given while a CUDA graph is being captured");
  }
  Tally tally;
  std::tie(tally.totals, tally.counters, tally.sums) =
      cuda.scratch<Totals, int, int64_t>(1, int64_t(tiles) * kCounterStride, tile_grid.blocks);
  char* const start = reinterpret_cast<char*>(tally.totals);
  fill_zero(cuda, start, reinterpret_cast<char*>(tally.sums) - start);
  launch(cuda, deal, deal_grid, boxes, tally, copies, 0, nullptr);

  ListSizes sizes{job.capacity, lesser(job.capacity, boxes.images ? boxes.count : boxes.per_image)};
  if (job.capacity == BinTiles::kExact) {
    Reply reply(cuda);
    launch(cuda, sums_kernel, tile_grid, tally, tiles, reply.mailbox());
    if (job.while_counting) job.while_counting();
    sizes = reply.wait<ListSizes>();
  } else {
    launch(cuda, sums_kernel, tile_grid, tally, tiles, Mailbox{});
  }
  const auto [capacity, longest] = sizes;
  require_listable(capacity);
  Lists lists{job.ranges, {nullptr, tally.totals->pieces, tiles}, nullptr, nullptr};
  try {
    std::tie(lists.pieces.all, lists.keys) =
        cuda.scratch<Piece, Key>(Pieces::room(tiles, capacity), capacity);
  } catch (...) {
    job.reserve(capacity);  // tells the caller which length memory could not hold
    throw;
  }
  launch(cuda, ranges_kernel, tile_grid, tally, lists.pieces, capacity, boxes.flag, job.ranges,
         job.entries);
  if (capacity && tiles) launch(cuda, deal, deal_grid, boxes, tally, copies, capacity, lists.keys);
  lists.indices = job.reserve(capacity);  // only now, when the GPU has work again
  if (job.capacity != BinTiles::kExact) fill_zero(cuda, lists.indices, capacity);
  if (capacity && tiles) sort_lists(cuda, lists, capacity, longest);
}

}  // namespace kernelyard::splats
