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

constexpr int kMaskBits = 32;  // larger stencils are left unsorted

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

// A warp owns a point, and a lane one bit of its mask.
__global__ void mask_kernel(FindNeighbourCells job, CellOwners table, MaskTaps taps,
                            uint32_t* masks) {
  const int64_t point = thread_index() / kWarp;
  if (point >= job.points) return;
  const int bit = threadIdx.x % kWarp;
  const bool found = bit < job.stencil.taps() &&
                     table.find(job.stencil.moved(job.cells[point], taps.of_bit[bit])) >= 0;
  const unsigned mask = __ballot_sync(kAllLanes, found);
  if (bit == 0) masks[point] = mask;
}

// A thread owns one entry of the table. Without `sorted`, each point is in its own slot.
__global__ void list_kernel(FindNeighbourCells job, CellOwners table, const int* sorted) {
  const int64_t tap = thread_index() / job.points;
  if (tap >= job.stencil.taps()) return;
  const int slot = thread_index() - tap * job.points, point = sorted ? sorted[slot] : slot;
  const Cell cell = job.cells[point];
  const int owner = table.find(cell);
  job.neighbours[thread_index()] = owner == point ? table.find(job.stencil.moved(cell, tap)) : -1;
  if (tap == 0) job.order[slot] = point, job.owners[point] = owner;
}

}  // namespace

void run(const Cuda& cuda, const EncodeCells& job) {
  launch(cuda, encode_kernel, thread_per(job.points), job);
}

void run(const Cuda& cuda, const FindNeighbourCells& job) {
  if (job.points == 0) return;
  const int64_t count = CellOwners::buckets_for(job.points), points = job.points;
  const auto [buckets, masks] = cuda.scratch<int, uint32_t>(count, points);
  const CellOwners table{job.cells, buckets, unsigned(count - 1)};
  check(cudaMemsetAsync(buckets, 0xff, count * sizeof(int), stream_of(cuda)));  // all kEmpty
  launch(cuda, insert_kernel, thread_per(points), table, job.points);
  const int taps = job.stencil.taps();
  const int* sorted = nullptr;
  if (taps <= kMaskBits) {
    launch(cuda, mask_kernel, thread_per(points * kWarp), job, table, MaskTaps(job.stencil), masks);
    sorted = sort_keys(cuda, masks, points, taps).sources;
  }
  launch(cuda, list_kernel, thread_per(points * taps), job, table, sorted);
}

}  // namespace kernelyard::pointops
