// The gather for 3x3 windows. A thread owns a unit of stencil.cuh for a few result channels. Shared
// memory holds two steps of a few source channels. A slot there is one source column of a band,
// halo included: it is copied once for all the taps, and read in quads.
#include "copies.cuh"
#include "gather.cuh"
#include "stencil.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kMinWarps = 2, kMaxWarps = 8, kResidentBlocks = 2, kMinBandUnits = 4;
constexpr size_t kReservedShared = 1024;      // by the driver, for each block
constexpr int kMinDepth = 4, kMaxDepth = 16;  // source channels of a step

template <class Job_, int kStride, int kRows, int kChannels_>
struct Shape : Stencil<Job_::kIsBackward, kStride, kRows> {
  using Job = Job_;
  static constexpr int kChannels = kChannels_;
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
  // Shared memory, in quads: the size of one source channel, and where the later parts begin.
  int channel_quads, weights, totals, slots;
};

struct alignas(8) Slot {
  int offset;     // in the source, of the first channel's top row
  unsigned rows;  // a bit for each that lies in the source
};

// Calls meet(row, column, tap, value) for each of a unit's pixels and each source value it meets.
template <class Shape, class Quad, class Meet>
__device__ __forceinline__ void walk_slots(const Quad* slots, Meet meet) {
#pragma unroll
  for (int slot = 0; slot < Shape::X::kSpan; ++slot) {
    Quad quads[Shape::kQuads];
#pragma unroll
    for (int i = 0; i < Shape::kQuads; ++i) quads[i] = slots[Shape::slot_offset(slot) + i];
    Shape::walk(slot,
                [&](int y, int x, int tap, int at) { meet(y, x, tap, quads[at / 4].at[at % 4]); });
  }
}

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
  __device__ Slot* slots() const { return reinterpret_cast<Slot*>(memory + plan.slots); }
  __device__ Quad* sources(int step) const {
    return memory + (step & 1) * plan.depth * plan.channel_quads;
  }
  __device__ Quad* weights(int step, int warp) const {
    const int part = (step & 1) * plan.channel_warps.value + warp;
    return memory + plan.weights + part * plan.depth * Shape::kWeightQuads;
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
      slots()[slot] = {rows ? planes * int(job.source_plane()) + top * columns + left : 0, rows};
    }
    const Value outside = job.outside();
    for (int i = threadIdx.x; i < plan.slots; i += blockDim.x) {
      memory[i] = {outside, outside, outside, outside};
    }
    __syncthreads();
  }

  __device__ void fetch_sources(int step) const {
    const int plane = job.source_plane(), pitch = job.source_size(job.layer.x);
    const float per_slot = __fdividef(1, used_slots);
#pragma unroll 1
    for (int item = threadIdx.x; item < depth(step) * used_slots; item += blockDim.x) {
      const int k = (item + 0.5f) * per_slot, number = item - k * used_slots;
      const Slot slot = slots()[number];
      const Value* from = offset_pointer(job.source, slot.offset + (step * plan.depth + k) * plane);
      Value* to = sources(step)[k * plan.channel_quads + Shape::slot_offset(number)].at;
#pragma unroll
      for (int i = 0; i < Y::kSpan; ++i, from += pitch) {
        start_copy_if(to + i, from, slot.rows & 1 << i);
      }
    }
  }

  __device__ void fetch_weights(int step) const {
    constexpr int kChannels = Shape::kChannels;
    const int down = job.weight_offset(0, 1, 0), across = job.weight_offset(0, 0, 1);
    const int first = int(job.weight_offset(group, 0, first_channel)) + step * plan.depth * down;
    const int channels =
        lesser<int>(plan.channel_warps.value * kChannels, job.width() - first_channel);
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < channels * kTaps; item += blockDim.x) {
      const unsigned channel = item / kTaps, tap = item % kTaps;
      const Value* from = offset_pointer(job.weight, first + channel * across + tap);
      Value* to = weights(step, channel / kChannels)->at + tap * kChannels + channel % kChannels;
#pragma unroll 1
      for (int left = depth(step); left > 0; left -= kMinDepth) {
#pragma unroll
        for (int k = 0; k < kMinDepth; ++k, to += kTaps * kChannels) {
          start_copy_if(to, from, k < left);
          from += Job::kIsBackward ? down : kTaps;
        }
      }
    }
  }

  // The input gradient's last term: the source, summed over its channels.
  __device__ void add_totals(int step) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < Shape::slot_offset(used_slots); i += blockDim.x) {
      Quad total = memory[plan.totals + i];
#pragma unroll 4
      for (int k = 0; k < depth(step); ++k) {
        const Quad quad = sources(step)[k * plan.channel_quads + i];
#pragma unroll
        for (int j = 0; j < 4; ++j) total.at[j] += quad.at[j];
      }
      memory[plan.totals + i] = total;
    }
  }
};

template <class Shape>
__global__ void __launch_bounds__(kMaxWarps* kWarp, kResidentBlocks)
    banded_kernel(typename Shape::Job job, Plan plan, float* __restrict__ output) {
  using Job = typename Shape::Job;
  using Value = typename Job::Value;
  constexpr int kRows = Shape::kRows, kColumns = Shape::kColumns, kChannels = Shape::kChannels;
  extern __shared__ Pack<float, 4> memory[];
  const Block<Shape> block(job, plan, memory);
  const auto [begin, end] = SplitSteps(plan.steps, block.split, plan.splits);
  const auto fetch = [&](int step) { block.fetch_sources(step), block.fetch_weights(step); };
  block.prepare();
  fetch(begin);

  const Layer& layer = job.layer;
  const int warp = threadIdx.x / kWarp, channel_warp = plan.channel_warps.remainder(warp);
  const int unit =
      block.first_unit + plan.channel_warps.quotient(warp) * kWarp + threadIdx.x % kWarp;
  const int own_slot = Shape::slot_offset(block.slot_of(unit) - block.first_slot);
  const int first_channel = block.first_channel + channel_warp * kChannels;
  const int channels = job.width() - first_channel;
  const Pixel32 own(lesser(unit, plan.units - 1), plan.bands, plan.band_units);
  const int plane = job.result_plane(), pitch = job.result_size(layer.x);
  const int top = own.row * kRows, left = own.column * kColumns;
  const int rows = unit < plan.units ? job.result_size(layer.y) - top : 0;
  const int planes = (own.image * layer.groups + block.group) * job.width() + first_channel;
  // Calls use(row, column, channel, element) for each result that exists.
  const auto each_result = [&](auto* tensor, auto use) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      if (c >= channels) break;
      auto* line = offset_pointer(tensor, (planes + c) * plane + top * pitch + left);
#pragma unroll
      for (int y = 0; y < kRows; ++y, line += pitch) {
#pragma unroll
        for (int x = 0; x < kColumns; ++x) {
          if (y < rows && (!x || left + x < pitch)) use(y, x, c, line[x]);
        }
      }
    }
  };

  Value sums[kRows][kColumns][kChannels] = {};
  float input_terms[kRows][kColumns][kChannels] = {};
  if constexpr (Job::kIsBackward) {
    each_result(job.input, [&](int y, int x, int c, float input) { input_terms[y][x][c] = input; });
#pragma unroll
    for (int i = 0; i < kRows * kColumns * kChannels; ++i) {
      float& input_term =
          input_terms[i / kChannels / kColumns][i / kChannels % kColumns][i % kChannels];
      input_term = input_term_of(input_term);
    }
  }

  for (int step = begin; step < end; ++step) {
    finish_copies();
    if (step + 1 < end) fetch(step + 1);
    if constexpr (Job::kIsBackward) block.add_totals(step);
    const auto* source = block.sources(step) + own_slot;
    const auto* weights = block.weights(step, channel_warp);
#pragma unroll(kRows* kChannels > 16 ? 1 : 2)
    for (int k = block.depth(step); k > 0; --k) {
      walk_slots<Shape>(source, [&](int y, int x, int tap, Value value) {
#pragma unroll
        for (int first = 0; first < kChannels; first += 4) {
          const auto weight = weights[(tap * kChannels + first) / 4];
#pragma unroll
          for (int c = first; c < first + 4; ++c) {
            add_term<Job>(sums[y][x][c], value, weight.at[c - first], input_terms[y][x][c]);
          }
        }
      });
      source += plan.channel_quads, weights += Shape::kWeightQuads;
    }
  }

  output += block.split * job.results();
  if constexpr (Job::kIsBackward) {
    __syncthreads();
    float totals[kRows][kColumns] = {};
    walk_slots<Shape>(memory + plan.totals + own_slot,
                      [&](int y, int x, int, float value) { totals[y][x] += value; });
    each_result(output,
                [&](int y, int x, int c, float& to) { to = 2 * sums[y][x][c] - totals[y][x]; });
  } else {
    float scale = 1, bias[kChannels];
    if constexpr (Job::kPacked) scale = job.scale(own.image);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      bias[c] = !block.split && c < channels ? job.bias_at(block.group, first_channel + c) : 0.f;
    }
    each_result(output,
                [&](int y, int x, int c, float& to) { to = scale * sums[y][x][c] + bias[c]; });
  }
}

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
    for (plan.depth = kMaxDepth;; plan.depth /= 2) {
      plan.weights = 2 * plan.depth * plan.channel_quads;
      plan.totals = plan.weights + 2 * plan.depth * channel_warps * Shape::kWeightQuads;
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

template <class Job, int kStride, int kRows, int kChannels>
bool try_shape(const Cuda& cuda, const Job& job) {
  using Own = Shape<Job, kStride, kRows, kChannels>;
  const int rows = job.result_size(job.layer.y);
  if (Own::X::units(job.layer.x) < kMinBandUnits || rows < 0.75 * round_up(rows, kRows))
    return false;
  Layout<Own> layout(cuda, job, kMaxWarps);
  if (layout.plan.splits.value > 1) layout = {cuda, job, kMaxWarps / 2};  // small blocks split less
  const size_t most = attribute(cuda, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  for (int warps = kMaxWarps / 2; layout.grid.shared_bytes > most; warps /= 2) {
    if (warps < kMinWarps) return false;
    layout = {cuda, job, warps};
  }
  in_splits(cuda, job, layout.plan.splits.value, [&](float* partials) {
    launch(cuda, banded_kernel<Own>, layout.grid, job, layout.plan, partials);
  });
  return true;
}

// Bands have 8 rows, or 7 where that wastes fewer, as it does at ImageNet's sizes.
template <class Job, int kChannels>
bool try_unstrided(const Cuda& cuda, const Job& job) {
  const int rows = job.result_size(job.layer.y);
  return round_up(rows, 7) < round_up(rows, 8) ? try_shape<Job, 1, 7, kChannels>(cuda, job)
                                               : try_shape<Job, 1, 8, kChannels>(cuda, job);
}

}  // namespace

template <class Job>
bool try_banded(const Cuda& cuda, const Job& job) {
  constexpr int kProcessorResults = 28 << 10;  // fill a multiprocessor at 8 channels a thread
  const int stride = stencil_stride(job.layer, Job::kIsBackward);
  if (stride == 0) return false;
  if (stride == 2) return try_shape<Job, 2, 4, (Job::kIsBackward ? 4 : 8)>(cuda, job);
  if constexpr (std::is_same_v<Job, Output>) {
    const bool plenty = job.results() >= kProcessorResults * multiprocessors(cuda);
    if (plenty && job.width() % 16 == 0) return try_unstrided<Job, 8>(cuda, job);
  }
  return try_unstrided<Job, 4>(cuda, job);
}

template bool try_banded(const Cuda&, const Output&);
template bool try_banded(const Cuda&, const InputGradient&);
template bool try_banded(const Cuda&, const PackedOutput&);

}  // namespace kernelyard::addernet
