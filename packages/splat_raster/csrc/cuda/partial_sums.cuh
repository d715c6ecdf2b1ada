// Gradients that repeat to the bit. In place of atomic additions, each warp stores its partial sums
// for each entry of its list. These records are then sorted by Gaussian and added in that order.
#pragma once

#include "walk.cuh"

namespace kernelyard::splats {

// What the backward kernel writes: a record for each entry of each patch's list, which holds a
// line of sums for each of the patch's warps.
struct SumTable {
  float* sums;                   // [records, kRegions, slots]; null when atomics are used
  uint8_t* written;              // [records, kRegions]
  unsigned* gaussians;           // [records]; all ones where nothing is written; null once sorted
  const int64_t* first_records;  // [patches]; null if an entry's record is its place in the indices
  int records;

  // Marks a line as written and returns it. If overlapping lists need more records than there are,
  // it raises the index flag and returns null.
  __device__ float* claim_line(const Scene& scene, int patch, const List& list, int position,
                               int region, int gaussian, int slots) const {
    const int64_t record = (first_records ? first_records[patch] : list.begin) + position;
    if (record >= records) return scene.flag.raise(kRanges), nullptr;
    if (gaussians) gaussians[record] = gaussian;
    written[record * kRegions + region] = 1;
    return sums + (record * kRegions + region) * slots;
  }
};

// The table, with the scratch that its reduction needs.
struct PartialSums {
  SumTable table{};
  const unsigned* sorted_gaussians = nullptr;  // null until the first pass is reduced
  const int* sorted_records = nullptr;
  float* carries = nullptr;
};

// Allocates for passes of up to `width` channels.
PartialSums allocate_partial_sums(const Cuda& cuda, const Scene& scene, int width);

// Adds one pass's partial sums to the job's gradients.
void reduce_partial_sums(const Cuda& cuda, const RasterizeBackward& job, PartialSums& partials,
                         int width, int first_channel);

}  // namespace kernelyard::splats
