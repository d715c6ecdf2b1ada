// Codes and neighbour tables. One thread fills the hash table, and all of them read it.
#include "../cells.h"

#include <vector>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::pointops {

constexpr int kPointsPerTask = 2048;

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const EncodeCells& job) {
  parallel_ranges(cpu.threads, job.points, kPointsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t point = begin; point < end; ++point) job.encode(point);
  });
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const FindNeighbourCells& job) {
  std::vector<int> buckets(CellOwners::buckets_for(job.points), CellOwners::kEmpty);
  const CellOwners table{job.cells, buckets.data(), unsigned(buckets.size() - 1)};
  for (int point = 0; point < job.points; ++point) {
    int& owner = table.find(job.cells[point]);
    if (owner == CellOwners::kEmpty) owner = point;
    job.owners[point] = owner;
    job.order[point] = point;
  }
  const Stencil stencil = job.stencil;
  parallel_ranges(cpu.threads, job.points, kPointsPerTask, [&](int64_t begin, int64_t end) {
    for (int tap = 0; tap < stencil.taps(); ++tap) {
      int* row = job.neighbours + int64_t(tap) * job.points;
      const int plane = stencil.size[1] * stencil.size[2];
      const int a = tap / plane, b = tap % plane / stencil.size[2], c = tap % stencil.size[2];
      for (int64_t point = begin; point < end; ++point) {
        const bool owns = job.owners[point] == point;
        row[point] = owns ? table.find(stencil.moved(job.cells[point], a, b, c)) : -1;
      }
    }
  });
}

template void run(const Host&, const EncodeCells&);
template void run(const Host&, const FindNeighbourCells&);

}  // namespace kernelyard::pointops
