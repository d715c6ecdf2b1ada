// A block of gather_banded.cu: its share of the work, and the copies into its shared memory. That
// holds two steps of a few source channels. A slot there is one source column of a band, halo
// included: it is copied once for all the taps, and read in quads.
#pragma once

#include "copies.cuh"
#include "gather.cuh"
#include "stencil.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kMaxWarps = 8, kResidentBlocks = 2;
constexpr size_t kReservedShared = 1024;      // by the driver, for each block
constexpr int kMinDepth = 4, kMaxDepth = 16;  // source channels of a step

template <class Job_, int kStride, int kRows, int kChannels_, Bands kBands>
struct Shape : Stencil<Job_::kIsBackward, kStride, kRows, kBands> {
  using Job = Job_;
  static constexpr int kChannels = kChannels_;
  static constexpr int kPatchRows = kBands != Bands::kAny ? 2 : 1;  // as registers allow
  static constexpr int kQuads = ceil_div(Shape::Y::kSpan, 4);
  static constexpr int kWeightQuads = kTaps * kChannels / 4;  // of a warp and a source channel

  // Where a slot begins, in quads. Neighbouring units lie an odd number of quads apart, which
  // avoids bank conflicts.
  KY_INLINE static constexpr int slot_offset(unsigned slot) {
    constexpr int kAdvance = Shape::X::kAdvance;
    return slot * kQuads + (kAdvance * kQuads % 2 ? 0 : slot / kAdvance);
  }
};

struct Plan {
  Divisor bands, band_units, band_slots;
  Divisor channel_warps, channel_tiles, splits, unit_tiles;
  int units, block_units;
  int depth, steps;
  // Shared memory, in quads: one source channel's values and weights, and where the later parts
  // begin.
  int channel_quads, weight_quads, weights, totals, slots;
};

constexpr unsigned kUpsideDown = 1u << 31;

struct alignas(8) Slot {
  int offset;     // in the source, of the first channel's top row
  unsigned rows;  // a bit for each that lies in the source, and kUpsideDown
};

// A block's share of the work, and its shared memory.
template <class Shape>
struct Block {
  using Job = typename Shape::Job;
  using X = typename Shape::X;
  using Y = typename Shape::Y;
  using Value = typename Job::Value;
  using Quad = Pack<Value, 4>;

  const Job& job;
  const Plan& plan;
  Quad* const memory;
  int split, group, first_channel, first_unit, first_slot, used_slots;

  // Blocks are numbered so that neighbours read the same source, and find it in the cache.
  __device__ Block(const Job& job, const Plan& plan, void* shared)
      : job(job), plan(plan), memory(static_cast<Quad*>(shared)) {
    const Pixel32 tile(blockIdx.x, plan.splits, plan.channel_tiles);
    split = tile.row, group = plan.unit_tiles.quotient(tile.image);
    first_channel = tile.column * plan.channel_warps.value * Shape::kChannels;
    first_unit = plan.unit_tiles.remainder(tile.image) * plan.block_units;
    first_slot = slot_of(first_unit);
    used_slots = slot_of(first_unit + plan.block_units - 1) + X::kSpan - first_slot;
  }

  __device__ int slot_of(int unit) const {
    unit = lesser(unit, plan.units - 1);
    return plan.band_units.quotient(unit) * plan.band_slots.value +
           plan.band_units.remainder(unit) * X::kAdvance;
  }
  __device__ int depth(int step) const {
    return lesser(plan.depth, job.depth() - step * plan.depth);
  }
  __device__ int channels() const {
    return lesser<int>(plan.channel_warps.value * Shape::kChannels, job.width() - first_channel);
  }
  __device__ Slot* slots() const { return reinterpret_cast<Slot*>(memory + plan.slots); }
  __device__ Quad* sources(int step) const {
    return memory + (step & 1) * plan.depth * plan.channel_quads;
  }
  // They are [source channel][warp][tap][result channel].
  __device__ Quad* weights(int step) const {
    return memory + plan.weights + (step & 1) * plan.depth * plan.weight_quads;
  }

  // Locates the block's slots, and fills shared memory with the padding's value. The padding is the
  // same for every channel, so later copies can skip it.
  __device__ void prepare() const {
    const Layer& layer = job.layer;
#pragma unroll 1
    for (int slot = threadIdx.x; slot < used_slots; slot += blockDim.x) {
      const Pixel32 at(first_slot + slot, plan.bands, plan.band_slots);
      const int top = Y::origin(layer.y) + at.row * Y::kAdvance;
      const int left = X::origin(layer.x) + at.column, columns = job.source_size(layer.x);
      const auto above = [&](int row) { return (1u << clamp(row - top, 0, int(Y::kSpan))) - 1; };
      const unsigned rows =
          in_range(left, columns) ? above(job.source_size(layer.y)) & ~above(0) : 0;
      const int planes = (at.image * layer.groups + group) * job.depth();
      const int corner = planes * int(job.source_plane()) + left;
      slots()[slot] = {rows ? corner + top * columns : 0, rows};
      if (Shape::kMirrors && at.row && rows) {
        slots()[slot] = {corner + (2 * Shape::kRows - 1) * columns, ~0u};
      }
    }
    const Value outside = job.outside();
    for (int i = threadIdx.x; i < plan.slots; i += blockDim.x) {
      memory[i] = {outside, outside, outside, outside};
    }
    __syncthreads();
  }

  // As many threads as there are to spare share out a slot's channels.
  __device__ void fetch_sources(int step) const {
    const int plane = job.source_plane(), pitch = job.source_size(job.layer.x);
    const float per_slot = __fdividef(1, used_slots);
    const int ways = greater(1, int((blockDim.x + 0.5f) * per_slot));
#pragma unroll 1
    for (int item = threadIdx.x; item < ways * used_slots; item += blockDim.x) {
      const int way = (item + 0.5f) * per_slot, number = item - way * used_slots;
      const Slot slot = slots()[number];
      const int down = Shape::kMirrors && slot.rows & kUpsideDown ? -pitch : pitch;
      int offset = slot.offset + (step * plan.depth + way) * plane;
      Quad* to = sources(step) + way * plan.channel_quads + Shape::slot_offset(number);
#pragma unroll 1
      for (int k = way; k < depth(step); k += ways) {
#pragma unroll
        for (int i = 0; i < Y::kSpan; ++i) {
          const Value* from = offset_pointer(job.source, offset + i * down);
          start_copy_if(to->at + i, from, slot.rows & 1 << i);
        }
        offset += ways * plane, to += ways * plan.channel_quads;
      }
    }
  }

  // The input gradient's weights for a source channel are one run in the tensor. A warp copies it,
  // with only constant offsets: first 32 of each warp's 36 values, then the last 4 of them all.
  __device__ void fetch_gradient_weights(int step) const {
    constexpr int kOwn = kTaps * Shape::kChannels, kRest = kOwn - kWarp;
    static_assert(kRest * kMaxWarps == kWarp);
    const auto place = [](unsigned i) { return i % kTaps * Shape::kChannels + i / kTaps; };
    const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, warps = blockDim.x / kWarp;
    const int rest_warp = lane / kRest * kOwn, rest = kWarp + lane % kRest;
    const int count = channels() * kTaps, down = job.layer.fan_in();
    int offset =
        int(job.weight_offset(group, 0, first_channel)) + (step * plan.depth + warp) * down;
    Quad* row = weights(step) + warp * plan.weight_quads;
#pragma unroll 1
    for (int k = warp; k < depth(step); k += warps) {
      const Value* from = offset_pointer(job.weight, offset + lane);
#pragma unroll
      for (int i = 0; i < kMaxWarps * kOwn; i += kOwn) {
        start_copy_if(row->at + place(lane) + i, from + i, i < count - lane);
      }
      start_copy_if(row->at + rest_warp + place(rest),
                    offset_pointer(job.weight, offset + rest_warp + rest),
                    rest_warp + rest < count);
      offset += warps * down, row += warps * plan.weight_quads;
    }
  }

  __device__ void fetch_output_weights(int step) const {
    constexpr int kChannels = Shape::kChannels;
    const int first = int(job.weight_offset(group, 0, first_channel)) + step * plan.depth * kTaps;
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < channels() * kTaps; item += blockDim.x) {
      const unsigned channel = item / kTaps, tap = item % kTaps;
      const Value* from = offset_pointer(job.weight, first + channel * job.layer.fan_in() + tap);
      Value* to = weights(step)[channel / kChannels * Shape::kWeightQuads].at + tap * kChannels +
                  channel % kChannels;
#pragma unroll 1
      for (int left = depth(step); left > 0; left -= kMinDepth) {
#pragma unroll
        for (int k = 0; k < kMinDepth; ++k, to += 4 * plan.weight_quads, from += kTaps) {
          start_copy_if(to, from, k < left);
        }
      }
    }
  }

  __device__ void fetch(int step) const {
    fetch_sources(step);
    if constexpr (Job::kIsBackward) {
      fetch_gradient_weights(step);
    } else {
      fetch_output_weights(step);
    }
  }

  // The input gradient's last term: the source, summed over its channels. The last warps take it,
  // since they have the least to fetch.
  __device__ void add_totals(int step) const {
#pragma unroll 1
    for (unsigned i = blockDim.x - 1 - threadIdx.x; i < used_slots * Shape::kQuads;
         i += blockDim.x) {
      const int at = Shape::slot_offset(i / Shape::kQuads) + i % Shape::kQuads;
      const Quad* source = sources(step) + at;
      Quad total = memory[plan.totals + at];
      const auto add_channel = [&] {
        const Quad quad = *source;
        source += plan.channel_quads;
#pragma unroll
        for (int j = 0; j < 4; ++j) total.at[j] += quad.at[j];
      };
      int left = depth(step);
#pragma unroll 1
      for (; left >= 8; left -= 8) {
#pragma unroll
        for (int k = 0; k < 8; ++k) add_channel();
      }
#pragma unroll 1
      for (; left > 0; --left) add_channel();
      memory[plan.totals + at] = total;
    }
  }
};

// Cuts a layer into blocks of at most `most_warps` warps, and lays out their shared memory.
template <class Shape>
struct Layout {
  using X = typename Shape::X;
  using Y = typename Shape::Y;

  Plan plan;
  Grid grid;

  Layout(const Cuda& cuda, const typename Shape::Job& job, int most_warps) {
    const Layer& layer = job.layer;
    const int bands = Y::units(layer.y), columns = X::units(layer.x);
    const int halo = round_up(X::kSpan - X::kAdvance, X::kAdvance);
    plan.bands = bands, plan.band_units = columns, plan.band_slots = columns * X::kAdvance + halo;
    plan.units = layer.batch * bands * columns;

    const int needed_warps = ceil_div(job.width(), Shape::kChannels);
    int channel_warps = most_warps;  // as many as leave under a quarter of them idle
    while (3 * round_up(needed_warps, channel_warps) > 4 * needed_warps) channel_warps /= 2;
    const int warps = lesser(most_warps, 4 * channel_warps);
    plan.channel_warps = channel_warps, plan.channel_tiles = ceil_div(needed_warps, channel_warps);
    plan.block_units = warps / channel_warps * kWarp;
    plan.unit_tiles = ceil_div(plan.units, plan.block_units);

    // Deep steps cost fewer instructions, but nothing hides the wait for the first.
    const int block_bands = ceil_div(plan.block_units - 1, columns) + 1;
    const int slots = plan.block_units * X::kAdvance + block_bands * halo;
    const int resident = kResidentBlocks * kMaxWarps / warps;
    const size_t room = attribute(cuda, cudaDevAttrMaxSharedMemoryPerMultiprocessor) / resident;
    const int least_steps = job.kIsBackward ? 2 : 4;
    plan.channel_quads = Shape::slot_offset(slots);
    plan.weight_quads = channel_warps * Shape::kWeightQuads;
    for (plan.depth = kMaxDepth;; plan.depth /= 2) {
      plan.weights = 2 * plan.depth * plan.channel_quads;
      plan.totals = plan.weights + 2 * plan.depth * plan.weight_quads;
      plan.slots = plan.totals + (job.kIsBackward ? plan.channel_quads : 0);
      grid.shared_bytes = plan.slots * sizeof(Pack<float, 4>) + slots * sizeof(Slot);
      const bool fits = grid.shared_bytes + kReservedShared <= room;
      if (plan.depth == kMinDepth || (fits && plan.depth * least_steps <= job.depth())) break;
    }
    plan.steps = ceil_div(job.depth(), plan.depth);

    const int64_t tiles = int64_t(layer.groups) * plan.unit_tiles.value * plan.channel_tiles.value;
    const int terms = Shape::kRows / Shape::kColumns * Shape::kChannels * kTaps * plan.depth;
    plan.splits = choose_splits(cuda, {tiles, warps, double(plan.steps), terms, job.results()});
    grid.blocks = tiles * plan.splits.value, grid.threads = warps * kWarp;
  }
};

}  // namespace
}  // namespace kernelyard::addernet
