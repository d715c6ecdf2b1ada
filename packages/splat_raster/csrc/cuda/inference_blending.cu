// Blending for inference. A warp owns a region of 8x8 pixels and never waits for another. A lane
// owns two neighbours in a row, as the halves of its half2 values. The warp picks its entries from
// the tile's list by their masks. It takes 32 at a time: each lane moves one to the region's own
// coordinates, which are small enough for half precision, and then the whole warp visits them all.
#include "inference.cuh"

namespace kernelyard::splats::inference {
namespace {

constexpr int kWarps = kAcross, kThreads = kWarps * kWarp;  // a block is a row of regions
constexpr int kGroup = 4;                                   // visits between looks at the pixels
constexpr float kClear = kLowering * kWeightScale;          // a transmittance of 1
constexpr float kOpaque = 1.f / 1024;  // a region stops when no transmittance is above this
constexpr float kMiddle = (kRegion - 1) / 2.f;

// The rows of a list's entries that reach one region, in order. A lane reads four adjacent entries
// at a time, from an aligned place that may lie before the list's beginning.
class Picker {
 public:
  static constexpr int kQueue = 256;

  __device__ Picker(const TileLists& lists, int tile, int region, int* queue)
      : lists_(lists), bit_(1u << region), queue_(queue) {
    const auto [begin, end] = reinterpret_cast<const int2*>(lists.ranges)[tile];
    at_ = begin / kMaskRun * kMaskRun + lane_ * kMaskRun;
    position_ = at_ - begin, length_ = end - begin;
    fetch();
  }

  // Gives the first lanes a row each, and returns how many they are.
  __device__ int take(int& row) {
    while (tail_ - head_ < kWarp && __any_sync(kAllLanes, position_ < length_)) {
      bool reaches[kMaskRun];
      unsigned place = tail_;
#pragma unroll
      for (int i = 0; i < kMaskRun; ++i) {
        const bool has_bit = masks_.at[i / 2] & bit_ << 16 * (i % 2);
        reaches[i] = has_bit & in_range(position_ + i, length_);
        const unsigned lanes = __ballot_sync(kAllLanes, reaches[i]);
        place += __popc(lanes & ((1u << lane_) - 1));
      }
#pragma unroll
      for (int i = 0; i < kMaskRun; ++i) {
        if (reaches[i]) queue_[place++ % kQueue] = rows_.at[i];
      }
      tail_ = __shfl_sync(kAllLanes, place, kWarp - 1);
      at_ += kMaskRun * kWarp, position_ += kMaskRun * kWarp;
      fetch();
    }
    __syncwarp();
    const int count = lesser<unsigned>(tail_ - head_, kWarp);
    row = queue_[(head_ + lane_) % kQueue];
    head_ += count;
    return count;
  }

 private:
  __device__ void fetch() {
    if (position_ >= length_) return;
    masks_ = load_pack<kMaskRun / 2>(reinterpret_cast<const unsigned*>(lists_.masks + at_));
    rows_ = load_pack<kMaskRun>(lists_.indices + at_);
  }

  const TileLists& lists_;
  const unsigned lane_ = threadIdx.x % kWarp, bit_;
  int* const queue_;
  unsigned at_, head_ = 0, tail_ = 0;
  int position_, length_;  // the first is that of `at_` in the list
  Pack<unsigned, kMaskRun / 2> masks_{};
  Pack<int, kMaskRun> rows_{};
};

// A Record, in the coordinates of a region's middle.
struct alignas(16) Visit {
  __half2 per_y, at_middle;  // of (u, v)
  __half2 ux_and_level, red_green;
};

struct alignas(16) Batch {
  Visit visits[kWarp];
  Pack<unsigned, kGroup / 2> blues[kWarp / kGroup];
  Pack<float, kGroup> depths[kWarp / kGroup];

  // A lane with no splat leaves one that is nowhere drawn.
  __device__ void put(int lane, bool exists, const Record& splat, float middle_x, float middle_y) {
    const float dx = middle_x - splat.x, dy = middle_y - splat.y;
    const Visit blank{{}, {}, __floats2half2_rn(0, -INFINITY), {}};
    const Visit visit =
        exists
            ? Visit{__floats2half2_rn(splat.uy, splat.vy),
                    __floats2half2_rn(splat.ux * dx + splat.uy * dy, splat.vy * dy),
                    __lows2half2(__float2half2_rn(splat.ux), splat.level_and_blue), splat.red_green}
            : blank;
    store_wide(visits + lane, visit);
    reinterpret_cast<__half*>(blues)[lane] = exists ? __high2half(splat.level_and_blue) : __half{};
    reinterpret_cast<float*>(depths)[lane] = exists ? splat.depth : 0;
  }
};

__device__ __forceinline__ unsigned& bits_of(__half2& pair) {
  return reinterpret_cast<unsigned&>(pair);
}

// 2^power times the factor, or 0 where 2^power is subnormal.
__device__ __forceinline__ __half2 flushed_exp2_times(__half2 power, __half2 factor) {
  asm("ex2.approx.f16x2 %0, %0; mul.ftz.f16x2 %0, %0, %1;"
      : "+r"(bits_of(power))
      : "r"(bits_of(factor)));
  return power;
}

__device__ __forceinline__ void add(float2& sum, __half2 part) {
  sum.x += __low2float(part), sum.y += __high2float(part);
}

// A lane's two pixels.
template <bool kDepth>
struct Pixels {
  __half2 x, y;
  __half2 transmittance;  // from 0 to kClear
  float2 color[3] = {}, depth = {}, weights = {};

  // Returns whether any of the warp's pixels is still open. Colours are summed in half precision
  // for one batch only, or a long list's small shares would be rounded away.
  template <bool kCapped>
  __device__ bool blend(const Batch& batch, int count, float cap) {
    __half2 sums[3] = {};
    bool open = true;
    for (int group = 0; open && group * kGroup < count; ++group) {
      auto blues = batch.blues[group];
#pragma unroll
      for (int n = 0; n < kGroup; ++n) {
        const Visit visit = load_wide(batch.visits + group * kGroup + n);
        const __half2 in_row = __hfma2(visit.per_y, y, visit.at_middle), v = __high2half2(in_row);
        const __half2 u = __hfma2(__low2half2(visit.ux_and_level), x, __low2half2(in_row));
        __half2 power = __hfma2(-u, u, __hfma2(-v, v, __high2half2(visit.ux_and_level)));
        if (kCapped) {
          power =
              __floats2half2_rn(lesser(__low2float(power), cap), lesser(__high2float(power), cap));
        }
        const __half2 weight = flushed_exp2_times(power, transmittance);
        transmittance = __hfma2(weight, __float2half2_rn(-kLowering), transmittance);
        const __half2 two_blues = reinterpret_cast<__half2&>(blues.at[n / 2]);
        sums[0] = __hfma2(weight, __low2half2(visit.red_green), sums[0]);
        sums[1] = __hfma2(weight, __high2half2(visit.red_green), sums[1]);
        sums[2] =
            __hfma2(weight, n % 2 ? __high2half2(two_blues) : __low2half2(two_blues), sums[2]);
        if (kDepth) {
          depth.x += __low2float(weight) * batch.depths[group].at[n];
          depth.y += __high2float(weight) * batch.depths[group].at[n];
          add(weights, weight);
        }
      }
      open = !__all_sync(kAllLanes, __hble2(transmittance, __float2half2_rn(kOpaque * kClear)));
    }
    for (int c = 0; c < 3; ++c) add(color[c], sums[c]);
    return open;
  }

  // A depth is divided by its alpha, so that has to be the sum of the very same weights.
  __device__ float2 alphas() const {
    if (kDepth)
      return {__saturatef(weights.x / kWeightScale), __saturatef(weights.y / kWeightScale)};
    return {__saturatef((kClear - __low2float(transmittance)) * (1 / kClear)),
            __saturatef((kClear - __high2float(transmittance)) * (1 / kClear))};
  }
};

struct Workspace {
  Batch batch;
  int queue[Picker::kQueue];
};

// The same object in shared memory. The compiler would work out its address anew at each use, in
// six instructions, but it cannot repeat a shuffle.
__device__ __forceinline__ Workspace& in_a_register(Workspace& shared) {
  const unsigned address = __shfl_sync(kAllLanes, unsigned(__cvta_generic_to_shared(&shared)), 0);
  return *static_cast<Workspace*>(__cvta_shared_to_generic(address));
}

// One image.
struct Canvas {
  Infer::Results results;
  const float* background;  // or null
  float cap;                // on the power
  bool is_first;
};

template <bool kDepth>
__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    blend_halves_kernel(TileLists lists, const Record* records, Canvas canvas) {
  // The usual cap of 0.999 is nearer to 1 than half precision can tell, and so is not applied.
  constexpr float kUnnoticed = 0.002f;
  constexpr int kRowFloats = 3 * kRegion;
  __shared__ Workspace workspaces[kWarps];
  const Screen& screen = lists.screen;
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int tile = lists.order[blockIdx.x / kAcross], region_row = blockIdx.x % kAcross;
  const int64_t entries = lists.sizes->entries;
  if (thread_index() == 0) {
    *canvas.results.entries = canvas.is_first ? entries : greater(entries, *canvas.results.entries);
  }
  const int tile_row = (tile + 0.5f) * reciprocal(float(screen.columns));
  const int left = (tile - tile_row * screen.columns) * kTile + warp * kRegion;
  const int top = tile_row * kTile + region_row * kRegion;
  const int columns = lesser(screen.width - left, kRegion), rows = screen.height - top;
  if (columns <= 0 || rows <= 0) return;

  const int column = 2 * lane % kRegion, row = 2 * lane / kRegion;
  const bool inside[] = {row < rows && column < columns, row < rows && column + 1 < columns};
  Pixels<kDepth> pixels{__floats2half2_rn(column - kMiddle, column + 1 - kMiddle),
                        __float2half2_rn(row - kMiddle),
                        __floats2half2_rn(inside[0] ? kClear : 0, inside[1] ? kClear : 0)};

  Workspace& own_space = in_a_register(workspaces[warp]);
  Picker picker(lists, tile, region_row * kAcross + warp, own_space.queue);
  Record next{};
  const auto fetch = [&] {
    int gaussian;
    const int count = picker.take(gaussian);
    if (lane < count) next = load_wide(records + gaussian);
    return count;
  };
  for (int count = fetch(); count;) {
    Batch& batch = own_space.batch;
    batch.put(lane, lane < count, next, left + 0.5f + kMiddle, top + 0.5f + kMiddle);
    const bool capped = __any_sync(
        kAllLanes, lane < count && __low2float(next.level_and_blue) > canvas.cap + kUnnoticed);
    __syncwarp();
    const int next_count = fetch();
    const bool open = capped ? pixels.template blend<true>(batch, count, canvas.cap)
                             : pixels.template blend<false>(batch, count, canvas.cap);
    count = open ? next_count : 0;
    __syncwarp();
  }

  float2 alphas = pixels.alphas();
  if (entries > lists.capacity) alphas = pixels.depth = {NAN, NAN};
  const int corner = top * screen.width + left, own = corner + row * screen.width + column;
  if (inside[0]) canvas.results.alphas[own] = alphas.x;
  if (inside[1]) canvas.results.alphas[own + 1] = alphas.y;
  if (kDepth && inside[0]) canvas.results.depths[own] = pixels.depth.x / kWeightScale;
  if (kDepth && inside[1]) canvas.results.depths[own + 1] = pixels.depth.y / kWeightScale;

  // Colours go through shared memory, so that each store fills whole sectors.
  __syncwarp();
  float* const staged = reinterpret_cast<float*>(own_space.queue);
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const float behind = canvas.background ? canvas.background[c] : 0;
    staged[6 * lane + c] = pixels.color[c].x + (1 - alphas.x) * behind;
    staged[6 * lane + 3 + c] = pixels.color[c].y + (1 - alphas.y) * behind;
  }
  __syncwarp();
  if (lane >= 3 * columns) return;
#pragma unroll
  for (int y = 0; y < kRegion; ++y) {
    if (y < rows)
      canvas.results.colors[3 * (corner + y * screen.width) + lane] = staged[y * kRowFloats + lane];
  }
}

}  // namespace

void blend(const Cuda& cuda, const Infer& job, int image, const TileLists& lists,
           const Record* records, const Infer::Results& results) {
  const int64_t first = int64_t(image) * lists.screen.width * lists.screen.height;
  const Canvas canvas{{results.colors + 3 * first, results.alphas + first,
                       results.depths ? results.depths + first : nullptr, results.entries},
                      job.background.data ? job.background[image] : nullptr,
                      log2f(job.max_alpha) - kOctavesDown,
                      image == 0};
  launch(cuda, results.depths ? blend_halves_kernel<true> : blend_halves_kernel<false>,
         {lists.pieces.tiles * kAcross, kThreads}, lists, records, canvas);
}

}  // namespace kernelyard::splats::inference
