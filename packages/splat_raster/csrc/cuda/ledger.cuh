// Gradients that repeat to the bit. In place of atomic sums, each warp writes down what it found
// for each entry of its list. The entries are then sorted by Gaussian and added in that order.
#pragma once

#include "walk.cuh"

namespace kernelyard::splats {

// A page for each entry of each patch, with a line of sums for each of the patch's warps.
struct Ledger {
  float* sums;                 // [pages, kRegions, slots]; null when atomics are used
  uint8_t* written;            // [pages, kRegions]
  unsigned* gaussians;         // [pages]; all ones where nothing is written; null once sorted
  const int64_t* first_pages;  // [patches]; null if an entry's page is its place in the indices
  int pages;

  // The line to write, or null if overlapping lists have outrun the pages.
  __device__ float* enter(const Scene& scene, int patch, const List& list, int position, int region,
                          int gaussian, int slots) const {
    const int64_t page = (first_pages ? first_pages[patch] : list.begin) + position;
    if (page >= pages) return scene.flag.raise(kRanges), nullptr;
    if (gaussians) gaussians[page] = gaussian;
    written[page * kRegions + region] = 1;
    return sums + (page * kRegions + region) * slots;
  }
};

struct Books {
  Ledger ledger{};
  const unsigned* sorted_gaussians = nullptr;  // null until the first pass is settled
  const int* sorted_pages = nullptr;
  float* carries = nullptr;
};

// With room for passes of up to `width` channels.
Books open_books(const Cuda& cuda, const Scene& scene, int width);

// Adds a pass's lines to the results.
void settle(const Cuda& cuda, const RasterizeBackward& job, Books& books, int width,
            int first_channel);

}  // namespace kernelyard::splats
