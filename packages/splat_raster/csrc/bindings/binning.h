// The checks on binning.
#pragma once

#include "operands.h"

namespace kernelyard::splats {

// ranges, a function that allocates the indices, and a scalar for the entries that are needed
using ListResults = std::tuple<Tensor, Allocator<Tensor>, Tensor>;

// What binning needs to know of each Gaussian, beside its splat.
struct Extents {
  const int* radii;
  Columns depths;
  const int* image_ids;  // if null, the Gaussians' leading axes are the images
  bool inria;            // whether boxes are rounded to tiles as Inria's rasterizer does it
};

// Makes the lists, and leaves them in the operands' scene.
inline void make_lists(Operands& in, const Extents& extents, std::optional<int> capacity,
                       const ListResults& results, std::function<void()> while_counting = {}) {
  require_capacity(capacity);
  const auto& [ranges, allocate_indices, entries] = results;
  const Scene& scene = in.scene;
  BinTiles job{};
  job.ranges = in.ranges(ranges);
  job.boxes = {scene.screen,      scene.dialect, extents.inria,  scene.gaussians, int(in.count),
               extents.image_ids, extents.radii, extents.depths, scene.splats,    scene.flag};
  job.capacity = capacity.value_or(BinTiles::kExact);
  job.entries = in.call.get<int64_t>(entries, "entries", {});
  job.reserve = [&in, allocate = allocate_indices](int64_t length) {
    in.entries.size = length;
    return in.indices(allocate(length));
  };
  job.while_counting = std::move(while_counting);
  in.call.submit(job);
}

inline void bin_tiles(const Call& call, const SplatTensors& splats, const Tensor& radii,
                      const Tensor& depths, const MaybeTensor& image_ids, Size size,
                      const DialectFields& dialect, std::optional<int> capacity,
                      const ListResults& results) {
  const auto& [means2d, conics, colors, opacities] = splats;
  if (conics.has_value() != opacities.has_value()) {
    fail("conics, opacities: expected both or neither");
  }
  Operands in(call, size, dialect);
  in.scene.splats = in.separate(splats);
  Extents extents{};
  extents.radii = in.per_gaussian<int>(radii, "radii", 2);
  extents.depths = {in.per_gaussian(depths, "depths"), 1};
  extents.image_ids = in.per_gaussian<int>(image_ids, "image_ids");
  if (!image_ids) in.images = in.sets;
  make_lists(in, extents, capacity, results);
}

}  // namespace kernelyard::splats
