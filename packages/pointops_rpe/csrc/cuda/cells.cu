// Codes and neighbour tables, with a thread to a point.
//
// The table's slots are sorted by which neighbours each point has. A block of the convolution can
// then skip the taps that none of its points uses: on airborne LiDAR it reads 17 of 27, where any
// other order leaves it all 27.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "../cells.h"
#include "sort.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kMaskBits = 32;        // larger stencils are left unsorted
constexpr int kLeastSorted = 16384;  // points; with fewer, a sort saves less time than it takes

// The tap that each bit of a sort key stands for.
struct MaskTaps {
  unsigned char of_bit[kMaskBits];

  // Far taps are the emptiest, so they get the high bits, which a sort keeps together best.
  explicit MaskTaps(const Stencil& stencil) : of_bit{} {
    const auto distance = [&](int tap) {
      return abs(stencil.step(tap, 0)) + abs(stencil.step(tap, 1)) + abs(stencil.step(tap, 2));
    };
    std::iota(of_bit, of_bit + stencil.taps(), 0);
    std::stable_sort(of_bit, of_bit + stencil.taps(),
                     [&](int a, int b) { return distance(a) < distance(b); });
  }
};

__global__ void encode_kernel(EncodeCells job) {
  if (thread_index() < job.points) job.encode(thread_index());
}

// One sort serves all the curves, with each one's place above its codes.
template <class Key>
__global__ void curve_keys_kernel(const __grid_constant__ OrderCells job, Key* keys) {
  const int64_t curve = thread_index() / job.points;
  if (curve >= job.curve_count) return;
  const Cell cell = job.cells[thread_index() % job.points];
  keys[thread_index()] = curve << job.code_bits | curve_code(cell, job.curves[curve], job.depth);
}

__global__ void place_kernel(OrderCells job, const int* sources) {
  if (thread_index() >= int64_t(job.curve_count) * job.points) return;
  const int point = sources[thread_index()] % job.points;
  const Cell cell = job.cells[point];
  job.places[thread_index()] = {{cell.x, cell.y, cell.z}, point};
}

__global__ void insert_kernel(CellOwners table, int points) {
  if (thread_index() >= points) return;
  const int point = thread_index();
  const Cell cell = table.cells[point];
  for (unsigned at = table.first_bucket(cell);; at = (at + 1) & table.last_bucket) {
    const int holder = atomicCAS(&table.buckets[at], CellOwners::kEmpty, point);
    if (holder == CellOwners::kEmpty) return;
    if (table.cells[holder] == cell) {
      atomicMin(&table.buckets[at], point);
      return;
    }
  }
}

// A thread owns the taps of a point that share their step along x, which make one plane of the
// stencil. It leaves each point in its own slot.
__global__ void find_kernel(FindNeighbourCells job, CellOwners table, int* neighbours) {
  const Stencil& stencil = job.stencil;
  const int64_t point = int64_t(blockIdx.x / stencil.size[0]) * blockDim.x + threadIdx.x;
  if (point >= job.points) return;
  const Cell cell = job.cells[point];
  const int plane = blockIdx.x % stencil.size[0], owner = table.find(cell);
  if (plane == 0) job.order[point] = point, job.owners[point] = owner;
  int* entry = neighbours + int64_t(plane) * stencil.size[1] * stencil.size[2] * job.points + point;
  for (int row = 0; row < stencil.size[1]; ++row) {
    for (int column = 0; column < stencil.size[2]; ++column, entry += job.points) {
      *entry = owner == point ? table.find(stencil.moved(cell, plane, row, column)) : -1;
    }
  }
}

__global__ void mask_kernel(const int* by_point, int points, int taps, MaskTaps bits,
                            uint32_t* masks) {
  if (thread_index() >= points) return;
  uint32_t mask = 0;
#pragma unroll
  for (int bit = 0; bit < kMaskBits; ++bit) {
    if (bit < taps)
      mask |= uint32_t(by_point[int64_t(bits.of_bit[bit]) * points + thread_index()] >= 0) << bit;
  }
  masks[thread_index()] = mask;
}

__global__ void reorder_kernel(FindNeighbourCells job, const int* __restrict__ by_point,
                               const int* sorted) {
  const int64_t slot = thread_index();
  if (slot >= job.points) return;
  const int point = job.order[slot] = sorted[slot];
#pragma unroll 9
  for (int64_t tap = 0; tap < job.stencil.taps(); ++tap) {
    job.neighbours[tap * job.points + slot] = __ldg(by_point + tap * job.points + point);
  }
}

}  // namespace

void run(const Cuda& cuda, const EncodeCells& job) {
  launch(cuda, encode_kernel, thread_per(job.points), job);
}

void run(const Cuda& cuda, const OrderCells& job) {
  const int64_t count = int64_t(job.curve_count) * job.points;
  const int bits = job.code_bits + bits_below(job.curve_count);
  const auto order_by = [&](auto zero) {
    using Key = decltype(zero);
    Key* keys = std::get<0>(cuda.scratch<Key>(count));
    launch(cuda, curve_keys_kernel<Key>, thread_per(count), job, keys);
    launch(cuda, place_kernel, thread_per(count), job, sort_keys(cuda, keys, count, bits).sources);
  };
  if (count) bits <= 32 ? order_by(uint32_t{}) : order_by(uint64_t{});
}

void run(const Cuda& cuda, const FindNeighbourCells& job) {
  if (job.points == 0) return;
  const int64_t count = CellOwners::buckets_for(job.points), points = job.points;
  const int taps = job.stencil.taps();
  const bool sorts = taps <= kMaskBits && points >= kLeastSorted;
  const auto [buckets, by_point, masks] =
      cuda.scratch<int, int, uint32_t>(count, sorts ? taps * points : 0, points);
  const CellOwners table{job.cells, buckets, unsigned(count - 1)};
  const Grid grid = thread_per(points);
  check(cudaMemsetAsync(buckets, 0xff, count * sizeof(int), stream_of(cuda)));  // all kEmpty
  launch(cuda, insert_kernel, grid, table, job.points);
  launch(cuda, find_kernel, {grid.blocks * job.stencil.size[0], grid.threads}, job, table,
         sorts ? by_point : job.neighbours);
  if (!sorts) return;
  launch(cuda, mask_kernel, grid, by_point, job.points, taps, MaskTaps(job.stencil), masks);
  launch(cuda, reorder_kernel, grid, job, by_point, sort_keys(cuda, masks, points, taps).sources);
}

}  // namespace kernelyard::pointops
