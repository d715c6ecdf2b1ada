// How both blending kernels walk a list. A warp owns 8x8 pixels, a lane two in one column, and
// warps never wait for each other. A warp takes 32 entries at a time: each lane tests one against
// the warp's pixels, and those that reach any join a queue in shared memory. The whole warp then
// visits them in groups, without a branch, so that a group's visits hide each other's latency.
#pragma once

#include "forms.cuh"

namespace kernelyard::splats {

constexpr int kSide = 8, kLanePixels = 2, kColumnLanes = kSide / kLanePixels;
constexpr int kRegions = kPatch * kPatch / (kSide * kSide);  // warps to a patch

// The order in which the patches are started.
struct Schedule {
  const int* order;  // null for the natural one
};

Schedule schedule(const Cuda& cuda, const Scene& scene);

// Which patch, and which 8x8 region of it, a warp works on, when a block has kWarps warps.
template <int kWarps>
struct WarpLayout {
  static constexpr int kThreads = kWarps * kWarp, kBlocks = kRegions / kWarps;

  static Grid grid(const Scene& scene) { return {int64_t(scene.patches()) * kBlocks, kThreads}; }

  __device__ static int warp() { return kWarps == 1 ? 0 : threadIdx.x / kWarp; }
  __device__ static int region() { return blockIdx.x % kBlocks * kWarps + warp(); }

  __device__ static int patch(Schedule schedule) {
    return schedule.order ? schedule.order[blockIdx.x / kBlocks] : blockIdx.x / kBlocks;
  }
};

// A warp's 8x8 pixels, and which two of them are this lane's.
struct Region {
  const int number, lane = threadIdx.x % kWarp;
  const int left = number % (kPatch / kSide) * kSide, top = number / (kPatch / kSide) * kSide;
  const int column = lane / kColumnLanes, row = lane % kColumnLanes * kLanePixels;
  float corner_x, corner_y, x, y[kLanePixels];  // centres, on the screen

  __device__ Region(const Scene& scene, const Patch& patch, int number) : number(number) {
    corner_x = patch.left + left + scene.dialect.pixel_center;
    corner_y = patch.top + top + scene.dialect.pixel_center;
    x = corner_x + column;
    for (int i = 0; i < kLanePixels; ++i) y[i] = corner_y + (row + i);
  }

  __device__ int64_t pixel(const Scene& scene, const Patch& patch, int i) const {
    return scene.pixel(patch, left + column, top + row + i);
  }

  __device__ float power(const Splat& splat, int i) const {
    return splat.power(splat.x - x, splat.y - y[i]);
  }
};

// An entry of a list, loaded and ready to blend.
template <int kWidth>
struct alignas(16) Visit {
  Splat splat;
  int position;  // counted from 1
  float color[kWidth];
  int gaussian;  // negative in the blanks that fill the last group
};

// Goes through positions first, first + kStep, ... of a list, `count` in all. body(plain, visits)
// gets kGroup visits, and ends the walk by returning false. `plain` is a compile-time constant that
// is true if Reach::plain holds for them all. Returns how many entries were read.
template <class Warps, int kWidth, int kGroup, int kStep, class Body>
__device__ __forceinline__ int walk(const Scene& scene, const List& list, const Region& region,
                                    int first_channel, int first, int count, Body body) {
  constexpr int kQueue = kWarp + kGroup;
  __shared__ Visit<kWidth> queues[Warps::kThreads / kWarp][kQueue];
  Visit<kWidth>* queue = queues[Warps::warp()];
  const Visit<kWidth> blank{{0, 0, 0, 0, 0, -INFINITY}, 0, {}, -1};

  // An entry takes two dependent loads, so indices run two batches ahead and their data one.
  const auto remains = [&](unsigned done) { return done + region.lane < count; };
  const auto position_at = [&](int done) { return first + kStep * (done + region.lane); };
  const auto index_at = [&](unsigned done) {
    return remains(done) ? scene.indices[list.begin + position_at(done)] : 0;
  };
  Splats::Given given{};
  Visit<kWidth> own;
  const auto fetch = [&](unsigned done, int gaussian) {
    own.gaussian = remains(done) && scene.accepts(gaussian) ? gaussian : -1;
    if (own.gaussian < 0) return;
    given = scene.splats.read(gaussian);
    scene.read_color(gaussian, first_channel, own.color);
  };
  int next_gaussian = index_at(kWarp);
  fetch(0, index_at(0));

  int head = 0, waiting = 0;
  int general = 0;  // the queue's length up to its last visit that is not plain
  const auto enqueue = [&](int place, const Visit<kWidth>& visit) {
    place += head + waiting;
    queue[place < kQueue ? place : place - kQueue] = visit;
  };
  for (unsigned done = 0; done < count; done += kWarp) {
    own.splat = given.splat(scene.dialect), own.position = position_at(done) + 1;
    const Reach reach = Reach::of(own.splat);
    const bool reaches =
        (own.gaussian >= 0) & reach.touches(region.corner_x, region.corner_y, kSide - 1);
    const unsigned reaching = __ballot_sync(kAllLanes, reaches);
    const unsigned not_plain = __ballot_sync(kAllLanes, reaches & !reach.plain(scene.dialect));
    if (reaches) enqueue(__popc(reaching & ((1u << region.lane) - 1)), own);
    if (not_plain) general = waiting + __popc(reaching << __clz(not_plain));
    waiting += __popc(reaching);
    if (done + kWarp >= count) {
      const int blanks = -waiting & (kGroup - 1);
      if (region.lane < blanks) enqueue(region.lane, blank);
      waiting += blanks;
    }
    __syncwarp();

    fetch(done + kWarp, next_gaussian);
    next_gaussian = index_at(done + 2 * kWarp);
    const auto visit_group = [&](auto plain) {
      const Visit<kWidth>* visits = queue + head;
      head = head + kGroup < kQueue ? head + kGroup : 0, waiting -= kGroup;
      return body(plain, visits);
    };
    bool more = true;
    for (; more && waiting >= kGroup && general > 0; general -= kGroup)
      more = visit_group(std::false_type{});
    while (more && waiting >= kGroup) more = visit_group(std::true_type{});
    if (!more) return lesser<unsigned>(done + kWarp, count);
    __syncwarp();
  }
  return count;
}

// Entries behind every pixel's last are never blended, but a bad one is an error all the same.
__device__ __forceinline__ void check_rest(const Scene& scene, const List& list,
                                           const Region& region, int position) {
  if (region.number || scene.own_lists()) return;
  unsigned largest = 0;
#pragma unroll 4
  for (unsigned i = unsigned(position) + region.lane; i < list.length; i += kWarp) {
    largest = max(largest, unsigned(scene.indices[list.begin + i]));
  }
  if (position < list.length) scene.accepts(largest);
}

}  // namespace kernelyard::splats
