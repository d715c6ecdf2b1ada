// The pairs of windows. One sort lists the points by window, and after them the sparse points by
// large window and then by window. A query's keys are three runs of that list: its window, and what
// lies before and after its own window in its large one.
#include "kernelyard/reply.cuh"
#include "plan.h"
#include "points.cuh"

namespace kernelyard::pointops {
namespace {

// A window's place in a large one is told by two bits of each of its cell's coordinates.
constexpr int kPlaceBits = 6;
// Farther out than this many windows, rounding could put more than four in a large window's side.
constexpr float kFarthestCell = 1 << 20;
constexpr int kRuns = 3, kFillLanes = 8;

struct Run {
  int begin, count;
};

struct Cells {
  const float* xyz;
  int points;
  const int* ends;
  int clouds;
  float low[3], window;
  bool shifted;
  int bits[3], key_bits;  // the key's top bit is set for a sparse point

  // In units of the side.
  __device__ float place(float x, int axis, float side) const {
    return __fdiv_rn((shifted ? x + side / 2 : x) - low[axis], side);
  }

  __device__ uint64_t key(int64_t point, float side) const {
    uint64_t key = first_where(0, clouds, [&](int n) { return ends[n] > point; });
    for (int a = 0; a < 3; ++a) key = key << bits[a] | int(place(xyz[3 * point + a], a, side));
    return key;
  }

  __device__ uint64_t sparse_key(int64_t point) const {
    uint64_t both = key(point, 2 * window);
    for (int a = 0; a < 3; ++a) both = both << 2 | (int(place(xyz[3 * point + a], a, window)) & 3);
    return uint64_t(1) << (key_bits - 1) | both;
  }
};

struct Totals {
  int64_t pairs;
  int bad_index;
};

// The second half starts as a key past all others, for points that are not sparse.
__global__ void key_kernel(const Cells cells, bool stratified, uint64_t* keys) {
  const int64_t point = thread_index();
  if (point >= cells.points) return;
  keys[point] = cells.key(point, cells.window);
  if (stratified) keys[cells.points + point] = UINT64_MAX;
}

__global__ void sparse_kernel(const Cells cells, const int* sparse, int count, uint64_t* keys,
                              Totals* totals) {
  if (thread_index() >= count) return;
  const int point = sparse[thread_index()];
  if (in_range(point, cells.points)) {
    keys[cells.points + point] = cells.sparse_key(point);
  } else {
    totals->bad_index = 1;
  }
}

__global__ void count_kernel(const Cells cells, bool stratified, const uint64_t* keys, Run* runs,
                             int64_t* counts) {
  const int64_t point = thread_index();
  const int n = cells.points;
  if (point == n) counts[n] = 0;
  if (point >= n) return;
  const auto find = [&](int begin, int end, uint64_t key) {
    return first_where(begin, end, [&](int i) { return keys[i] >= key; });
  };
  const uint64_t small = cells.key(point, cells.window);
  const int begin = find(0, n, small);
  Run own[kRuns] = {{begin, find(begin, n, small + 1) - begin}};
  if (stratified) {
    const uint64_t key = cells.sparse_key(point), large = key >> kPlaceBits;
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
  __device__ int bin(const Cells& cells, int axis, float query, float key) const {
    if (plain) {
      const auto steps = [&](float x) {
        const float place = cells.place(x, axis, cells.window);
        return min(int((place - truncf(place)) * step), length / 2);
      };
      return steps(query) - steps(key) + length / 2;
    }
    const float offset = __fmul_rn(rintf((query - key) * 1e5f), 1 / 1e5f);
    const float row = (__fadd_rn(offset, 2 * cells.window) - 1e-4f) * __frcp_rn(step);
    return clamp<float>(row, 0, length - 1);
  }
};

template <class Bin>
__global__ void fill_kernel(const Cells cells, const Binning binning, const int* members,
                            const Run* runs, const int* offsets, int* columns, Bin* bins) {
  const int64_t point = thread_index() / kFillLanes;
  if (point >= cells.points) return;
  const float* own = cells.xyz + 3 * point;
  int64_t first = offsets[point];
  for (int n = 0; n < kRuns; ++n) {
    const Run run = runs[kRuns * point + n];
    for (int64_t i = threadIdx.x % kFillLanes; i < run.count; i += kFillLanes) {
      const int64_t key = members[run.begin + i] - (n ? cells.points : 0);
      columns[first + i] = key;
      for (int a = 0; a < 3; ++a) {
        bins[3 * (first + i) + a] = binning.bin(cells, a, own[a], cells.xyz[3 * key + a]);
      }
    }
    first += run.count;
  }
}

}  // namespace

template <class Bin>
void run(const Cuda& cuda, const PairWindows<Bin>& job) {
  const auto [box, first_bad] = survey(cuda, job.xyz, job.points);
  if (first_bad >= 0 || !job.points || job.points > INT32_MAX / 2) return;
  Cells cells{job.xyz, job.points, nullptr, int(job.ends.size()), {}, job.window, job.shifted};
  cells.key_bits = 1 + bits_below(cells.clouds) + kPlaceBits;
  for (int a = 0; a < 3; ++a) {
    if (!(greater(box.high[a], -box.low[a]) / job.window < kFarthestCell)) return;
    // A spare cell or two keeps every key below that of a point that is not sparse.
    cells.low[a] = box.low[a],
    cells.bits[a] = bits_below((box.high[a] - box.low[a]) / job.window + 4);
    cells.key_bits += cells.bits[a];
  }
  if (cells.key_bits > 64) return;
  cells.ends = upload(cuda, job.ends);

  const bool stratified = job.sparse_count;
  const int64_t points = job.points, listed = (1 + stratified) * points;
  const auto [keys, runs, counts, totals] =
      cuda.scratch<uint64_t, Run, int64_t, Totals>(listed, kRuns * points, points + 1, 1);
  fill_zero(cuda, totals, 1);
  launch(cuda, key_kernel, thread_per(points), cells, stratified, keys);
  launch(cuda, sparse_kernel, thread_per(job.sparse_count), cells, job.sparse, job.sparse_count,
         keys, totals);
  const Sorted<uint64_t> sorted = sort_keys(cuda, keys, listed, cells.key_bits);
  launch(cuda, count_kernel, thread_per(points + 1), cells, stratified, sorted.keys, runs, counts);
  accumulate(cuda, counts, points + 1);
  launch(cuda, offsets_kernel, thread_per(points + 1), counts, job.points, job.offsets, totals);
  const Totals found = read_back(cuda, totals);
  if (found.bad_index || found.pairs > kMaxRows) return;
  const auto [columns, bins] = job.reserve(found.pairs);
  launch(cuda, fill_kernel<Bin>, thread_per(points * kFillLanes), cells,
         Binning{job.plain, job.step, job.length}, sorted.sources, runs, job.offsets, columns,
         bins);
}

template void run(const Cuda&, const PairWindows<uint8_t>&);
template void run(const Cuda&, const PairWindows<int>&);

}  // namespace kernelyard::pointops
