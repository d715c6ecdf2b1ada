// Finds the pairs of cubic windows. One sort lists the points by window, and after them the sparse
// points by large window and then by window. A query's keys are three runs of that list: its own
// window, and the sparse points of its large window that come before, and after, those of its own.
// Below, a `key` of type uint64_t is a sorting key.
#include "kernelyard/reply.cuh"
#include "plan.h"
#include "points.cuh"

namespace kernelyard::pointops {
namespace {

// The low two bits of a window's three coordinates tell it from the others in its large window.
constexpr int kPlaceBits = 6;
// Farther out than this many windows, rounding could put more than four in a large window's side.
constexpr float kMaxCoordinate = 1 << 20;
constexpr int kRuns = 3;
constexpr int kFillLanes = 8;  // the threads that write one query's pairs

struct Run {
  int begin, count;
};

// Gives each point the sorting key of its window.
struct WindowGrid {
  const float* xyz;
  int points;
  const int* ends;
  int clouds;
  float low[3], window;
  bool shifted;
  int bits[3];   // that a window's coordinate needs on each axis
  int key_bits;  // of a whole key, whose top bit is set for a sparse point

  // A coordinate in units of `side`, whose integer part is that of the point's window.
  __device__ float coordinate(float x, int axis, float side) const {
    return __fdiv_rn((shifted ? x + side / 2 : x) - low[axis], side);
  }

  // The point's cloud, followed by the coordinates of its window of this side.
  __device__ uint64_t key(int64_t point, float side) const {
    uint64_t key = first_where(0, clouds, [&](int n) { return ends[n] > point; });
    for (int a = 0; a < 3; ++a) key = key << bits[a] | int(coordinate(xyz[3 * point + a], a, side));
    return key;
  }

  // The key of the point's large window, followed by its window's place in that.
  __device__ uint64_t sparse_key(int64_t point) const {
    uint64_t both = key(point, 2 * window);
    for (int a = 0; a < 3; ++a)
      both = both << 2 | (int(coordinate(xyz[3 * point + a], a, window)) & 3);
    return uint64_t(1) << (key_bits - 1) | both;
  }
};

// What the host reads back before it allocates the pairs.
struct Totals {
  int64_t pairs;
  int bad_index;
};

// Writes each point's key. The second half of `keys` is for the sparse points: it starts as a key
// that sorts last, which sparse_kernel then replaces for those points.
__global__ void key_kernel(const WindowGrid grid, bool stratified, uint64_t* keys) {
  const int64_t point = thread_index();
  if (point >= grid.points) return;
  keys[point] = grid.key(point, grid.window);
  if (stratified) keys[grid.points + point] = UINT64_MAX;
}

__global__ void sparse_kernel(const WindowGrid grid, const int* sparse, int count, uint64_t* keys,
                              Totals* totals) {
  if (thread_index() >= count) return;
  const int point = sparse[thread_index()];
  if (in_range(point, grid.points)) {
    keys[grid.points + point] = grid.sparse_key(point);
  } else {
    totals->bad_index = 1;
  }
}

// Finds each query's three runs in the sorted keys, and counts its pairs.
__global__ void count_kernel(const WindowGrid grid, bool stratified, const uint64_t* keys,
                             Run* runs, int64_t* counts) {
  const int64_t point = thread_index();
  const int n = grid.points;
  if (point == n) counts[n] = 0;
  if (point >= n) return;
  const auto find = [&](int begin, int end, uint64_t key) {
    return first_where(begin, end, [&](int i) { return keys[i] >= key; });
  };
  const uint64_t small = grid.key(point, grid.window);
  const int begin = find(0, n, small);
  Run own[kRuns] = {{begin, find(begin, n, small + 1) - begin}};
  if (stratified) {
    const uint64_t key = grid.sparse_key(point), large = key >> kPlaceBits;
    const int first = find(n, 2 * n, large << kPlaceBits);
    const int last = find(first, 2 * n, (large + 1) << kPlaceBits);
    const int after = find(first, last, key + 1);
    own[1] = {first, find(first, after, key) - first}, own[2] = {after, last - after};
  }
  for (int i = 0; i < kRuns; ++i) runs[kRuns * point + i] = own[i];
  counts[point] = int64_t(own[0].count) + own[1].count + own[2].count;
}

__global__ void offsets_kernel(const int64_t* sums, int points, int* offsets, Totals* totals) {
  if (thread_index() <= points) offsets[thread_index()] = sums[thread_index()];
  if (thread_index() == points) totals->pairs = sums[points];
}

struct Binning {
  bool plain;
  float step;
  int length;

  // Each operation is rounded to float32, as in _pairing/windows.py.
  __device__ int bin(const WindowGrid& grid, int axis, float query, float key) const {
    if (plain) {
      const auto steps = [&](float x) {
        const float coordinate = grid.coordinate(x, axis, grid.window);
        return min(int((coordinate - truncf(coordinate)) * step), length / 2);
      };
      return steps(query) - steps(key) + length / 2;
    }
    const float offset = __fmul_rn(rintf((query - key) * 1e5f), 1 / 1e5f);
    const float row = (__fadd_rn(offset, 2 * grid.window) - 1e-4f) * __frcp_rn(step);
    return clamp<float>(row, 0, length - 1);
  }
};

// Writes each pair's column and bins.
template <class Bin>
__global__ void fill_kernel(const WindowGrid grid, const Binning binning, const int* sorted_points,
                            const Run* runs, const int* offsets, int* columns, Bin* bins) {
  const int64_t point = thread_index() / kFillLanes;
  if (point >= grid.points) return;
  const float* own = grid.xyz + 3 * point;
  int64_t first = offsets[point];
  for (int n = 0; n < kRuns; ++n) {
    const Run run = runs[kRuns * point + n];
    for (int64_t i = threadIdx.x % kFillLanes; i < run.count; i += kFillLanes) {
      const int64_t key = sorted_points[run.begin + i] - (n ? grid.points : 0);
      columns[first + i] = key;
      for (int a = 0; a < 3; ++a) {
        bins[3 * (first + i) + a] = binning.bin(grid, a, own[a], grid.xyz[3 * key + a]);
      }
    }
    first += run.count;
  }
}

}  // namespace

template <class Bin>
void run(const Cuda& cuda, const PairWindows<Bin>& job) {
  const auto [box, first_bad] = find_extent(cuda, job.xyz, job.points);
  if (first_bad >= 0 || !job.points || job.points > INT32_MAX / 2) return;
  WindowGrid grid{job.xyz, job.points, nullptr, int(job.ends.size()), {}, job.window, job.shifted};
  grid.key_bits = 1 + bits_below(grid.clouds) + kPlaceBits;
  for (int a = 0; a < 3; ++a) {
    if (!(greater(box.high[a], -box.low[a]) / job.window < kMaxCoordinate)) return;
    // A spare window or two keeps every key below that of a point that is not sparse.
    grid.low[a] = box.low[a],
    grid.bits[a] = bits_below((box.high[a] - box.low[a]) / job.window + 4);
    grid.key_bits += grid.bits[a];
  }
  if (grid.key_bits > 64) return;
  grid.ends = upload(cuda, job.ends);

  const bool stratified = job.sparse_count;
  const int64_t points = job.points, listed = (1 + stratified) * points;
  const auto [keys, runs, counts, totals] =
      cuda.scratch<uint64_t, Run, int64_t, Totals>(listed, kRuns * points, points + 1, 1);
  fill_zero(cuda, totals, 1);
  launch(cuda, key_kernel, thread_per(points), grid, stratified, keys);
  launch(cuda, sparse_kernel, thread_per(job.sparse_count), grid, job.sparse, job.sparse_count,
         keys, totals);
  const Sorted<uint64_t> sorted = sort_keys(cuda, keys, listed, grid.key_bits);
  launch(cuda, count_kernel, thread_per(points + 1), grid, stratified, sorted.keys, runs, counts);
  exclusive_sum(cuda, counts, points + 1);
  launch(cuda, offsets_kernel, thread_per(points + 1), counts, job.points, job.offsets, totals);
  const Totals found = read_back(cuda, totals);
  if (found.bad_index || found.pairs > kMaxRows) return;
  const auto [columns, bins] = job.reserve(found.pairs);
  launch(cuda, fill_kernel<Bin>, thread_per(points * kFillLanes), grid,
         Binning{job.plain, job.step, job.length}, sorted.sources, runs, job.offsets, columns,
         bins);
}

template void run(const Cuda&, const PairWindows<uint8_t>&);
template void run(const Cuda&, const PairWindows<int>&);

}  // namespace kernelyard::pointops
