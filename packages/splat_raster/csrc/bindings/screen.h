// The limits and the checks that the stages share.
#pragma once

#include "../tiles.h"
#include "kernelyard/python.h"

namespace kernelyard::splats {

using Size = std::tuple<int64_t, int64_t, int64_t>;  // width, height, and a tile's side

inline Screen make_screen(int64_t images, Size size) {
  constexpr int64_t kMaxSide = 1 << 20;  // a float still resolves an eighth of a pixel
  constexpr int64_t kMaxTile = 1 << 10, kMaxPatches = 1 << 28;
  const auto [width, height, tile] = size;
  if (width < 0 || width > kMaxSide || height < 0 || height > kMaxSide) {
    fail("width, height: expected 0 to ", kMaxSide, ", got ", width, ", ", height);
  }
  if (tile < 1 || tile > kMaxTile) fail("tile_size: expected 1 to ", kMaxTile, ", got ", tile);
  const int64_t columns = ceil_div(width, tile), rows = ceil_div(height, tile);
  if (columns * rows > kMaxImageTiles) {
    fail("width, height: an image may have at most ", kMaxImageTiles, " tiles");
  }
  const int64_t across = ceil_div(tile, kPatch);
  if (double(images) * greater<int64_t>(1, columns * rows * across * across) > kMaxPatches) {
    fail("width, height: the images may have at most ", kMaxPatches, " tiles together");
  }
  return {int(images), int(width), int(height), int(tile), int(columns), int(rows)};
}

inline int count_rows(const char* name, const Batch& sets, int64_t count) {
  if (double(sets.size()) * count > kMaxRows) {
    fail(name, ": expected at most ", kMaxRows, " Gaussians in all the images together");
  }
  return sets.size() * count;
}

inline void require_capacity(std::optional<int> capacity) {
  if (capacity && (*capacity < 0 || *capacity > kMaxRows)) {
    fail("capacity: expected 0 to ", kMaxRows, ", got ", *capacity);
  }
}

// One colour for all the images, or one for each. `channels` is a Dim or a number.
template <class Channels>
Columns background_of(const Call& call, const MaybeTensor& tensor, Batch& images,
                      Channels&& channels) {
  return tensor && tensor->ndim <= 1
             ? Columns{call.get<float>(tensor, "background", {channels}), 0}
             : Columns{call.get<float>(tensor, "background", images, {channels}), int(channels)};
}

}  // namespace kernelyard::splats
