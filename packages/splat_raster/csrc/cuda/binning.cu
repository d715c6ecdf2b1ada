// Binning. The rows are sorted by depth once, their entries are written out in that order, a thread
// to an entry, and a stable sort on the tile number alone gathers the lists. That is two radix
// passes over the entries, where one sort on (tile, depth) takes six.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "kernelyard/cuda.cuh"
#include "tiles.h"

namespace kernelyard::splats {
namespace {

constexpr int kThreads = 256, kBlockEntries = 4 * kThreads;
constexpr int kRadixBits = 8;

// The first of `count` rising values that exceeds `limit`, or `count`.
template <class T>
__device__ int first_above(const T* values, int count, int limit) {
  int begin = 0;
  for (int end = count; begin < end;) {
    const int middle = begin + (end - begin) / 2;
    if (int(values[middle]) > limit) {
      end = middle;
    } else {
      begin = middle + 1;
    }
  }
  return begin;
}

// The same, by a whole warp, in a fifth of the dependent loads.
__device__ int warp_first_above(const int64_t* values, int count, int64_t limit) {
  int64_t begin = 0;
  for (int64_t end = count; begin < end;) {
    const int64_t step = ceil_div(end - begin, kWarp),
                  probe = begin + (threadIdx.x % kWarp + 1) * step - 1;
    begin += step * __popc(__ballot_sync(kAllLanes, probe < end && values[probe] <= limit));
    end = lesser(end, begin + step - 1);
  }
  return begin;
}

__global__ void count_kernel(CountEntries job) {
  unsigned long long sum = 0;
  for (int64_t row = thread_index(); row < job.boxes.count(); row += gridDim.x * blockDim.x) {
    sum += job.boxes.entries(row);
  }
  sum = warp_sum(sum);
  if (threadIdx.x % kWarp == 0 && sum)
    atomicAdd(reinterpret_cast<unsigned long long*>(job.total), sum);
}

__global__ void keys_kernel(Boxes boxes, uint32_t* keys, int* rows) {
  const int64_t row = thread_index();
  if (row >= boxes.count()) return;
  keys[row] = boxes.sort_key(row);
  rows[row] = row;
}

// The rows in order of depth.
struct Sorted {
  const int* rows;
  uint32_t* first_tiles;
  int* columns;
  int64_t* ends;  // of each row's entries
};

// Leaves sizes in `ends`, for the scan.
__global__ void footprints_kernel(Boxes boxes, const uint32_t* keys, Sorted sorted) {
  const int64_t i = thread_index();
  if (i >= boxes.count()) return;
  const bool culled = keys[i] == Boxes::kCulled;
  const Footprint footprint = culled ? Footprint{} : boxes.footprint(sorted.rows[i]);
  sorted.ends[i] = footprint.size();
  if (!culled) sorted.first_tiles[i] = footprint.first_tile, sorted.columns[i] = footprint.columns;
}

// Spare capacity gets a tile after the last.
template <class Key>
__global__ void __launch_bounds__(kThreads)
    entries_kernel(BinTiles job, Sorted sorted, Key* tiles, int* indices) {
  // Culled rows sort last and the others have an entry each, so this many rows cover the block.
  __shared__ int starts[kBlockEntries];
  __shared__ int first_row;
  const int count = job.boxes.count();
  const int64_t first = int64_t(blockIdx.x) * kBlockEntries;
  const int64_t total = count ? sorted.ends[count - 1] : 0;
  if (thread_index() == 0 && total > job.capacity) job.flag.raise(kCapacity);
  if (threadIdx.x < kWarp) {
    const int row = warp_first_above(sorted.ends, count, first);
    if (threadIdx.x == 0) first_row = row;
  }
  __syncthreads();
  const int rows = lesser(kBlockEntries, count - first_row);
  for (int i = threadIdx.x; i < rows; i += kThreads) {
    starts[i] = lesser<int64_t>((first_row + i ? sorted.ends[first_row + i - 1] : 0) - first,
                                kBlockEntries);
  }
  __syncthreads();

  const int columns = job.boxes.screen.columns();
#pragma unroll
  for (int at = threadIdx.x, n = 0; n < kBlockEntries / kThreads; ++n, at += kThreads) {
    if (first + at >= job.capacity) break;
    int row = 0, tile = job.boxes.screen.tiles();
    if (first + at < total) {
      const int local = first_above(starts, rows, at) - 1, i = first_row + local;
      const unsigned within = at - starts[local], across = sorted.columns[i];
      row = sorted.rows[i];
      tile = sorted.first_tiles[i] + within / across * columns + within % across;
    }
    tiles[first + at] = tile;
    indices[first + at] = row;
  }
}

template <class Key>
__global__ void ranges_kernel(BinTiles job, const Key* tiles) {
  const int64_t at = thread_index();
  if (at >= 2 * job.boxes.screen.tiles()) return;
  job.ranges[at] = first_above(tiles, job.capacity, at / 2 - 1 + at % 2);
}

template <class Key>
void bin(const Cuda& cuda, const BinTiles& job) {
  using cub::DeviceRadixSort, cub::DeviceScan, cub::DoubleBuffer;
  const cudaStream_t stream = stream_of(cuda);
  const int count = job.boxes.count(), capacity = job.capacity;
  int bits = 1;
  while (job.boxes.screen.tiles() >> bits) ++bits;

  DoubleBuffer<uint32_t> keys;
  DoubleBuffer<Key> tiles;
  DoubleBuffer<int> rows, indices;
  int64_t* ends = nullptr;
  const auto sort_rows = [&](void* space, size_t bytes) {
    check(DeviceRadixSort::SortPairs(space, bytes, keys, rows, count, 0, 32, stream));
    return bytes;
  };
  const auto scan_sizes = [&](void* space, size_t bytes) {
    check(DeviceScan::InclusiveSum(space, bytes, ends, ends, count, stream));
    return bytes;
  };
  const auto sort_entries = [&](void* space, size_t bytes) {
    check(DeviceRadixSort::SortPairs(space, bytes, tiles, indices, capacity, 0, bits, stream));
    return bytes;
  };
  const size_t bytes = std::max(
      {sort_rows(nullptr, 0), scan_sizes(nullptr, 0), sort_entries(nullptr, 0), size_t(1)});
  char* space;
  int* spare;
  std::tie(space, keys.d_buffers[0], keys.d_buffers[1], rows.d_buffers[0], rows.d_buffers[1], ends,
           tiles.d_buffers[0], tiles.d_buffers[1], spare) =
      cuda.scratch<char, uint32_t, uint32_t, int, int, int64_t, Key, Key, int>(
          bytes, count, count, count, count, count, capacity, capacity, capacity);
  // Each pass changes buffers; start in the one from which the last should land in the result.
  const bool odd_passes = ceil_div(bits, kRadixBits) % 2;
  indices =
      odd_passes ? DoubleBuffer<int>(spare, job.indices) : DoubleBuffer<int>(job.indices, spare);

  launch(cuda, keys_kernel, thread_per(count), job.boxes, keys.Current(), rows.Current());
  sort_rows(space, bytes);
  const Sorted sorted{rows.Current(), keys.Alternate(), rows.Alternate(), ends};
  launch(cuda, footprints_kernel, thread_per(count), job.boxes, keys.Current(), sorted);
  scan_sizes(space, bytes);
  const Grid entry_grid{greater<int64_t>(1, ceil_div(int64_t(capacity), kBlockEntries)), kThreads};
  launch(cuda, entries_kernel<Key>, entry_grid, job, sorted, tiles.Current(), indices.Current());
  sort_entries(space, bytes);
  if (capacity && indices.Current() != job.indices) {
    check(cudaMemcpyAsync(job.indices, spare, capacity * sizeof(int), cudaMemcpyDeviceToDevice,
                          stream));
  }
  launch(cuda, ranges_kernel<Key>, thread_per(2 * job.boxes.screen.tiles()), job, tiles.Current());
}

}  // namespace

void run(const Cuda& cuda, const CountEntries& job) {
  fill_zero(cuda, job.total, 1);
  Grid grid = thread_per(job.boxes.count());
  grid.blocks = lesser<int64_t>(grid.blocks, 8 * multiprocessors(cuda));
  launch(cuda, count_kernel, grid, job);
}

void run(const Cuda& cuda, const BinTiles& job) {
  (job.boxes.screen.tiles() <= UINT16_MAX ? bin<uint16_t> : bin<uint32_t>)(cuda, job);
}

}  // namespace kernelyard::splats
