// The gather for 3x3 windows. A thread owns a unit of stencil.cuh for a few result channels, and
// reads its sources and weights from the shared memory of banded_block.cuh.
#include "banded_block.cuh"

namespace kernelyard::addernet {
namespace {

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

// Adds one source channel's terms to a unit's sums, which are [row][column][channel].
template <class Shape, class Sums, class Quad>
__device__ __forceinline__ void add_output_terms(Sums& sums, const Quad* slots,
                                                 const Quad* weights) {
  walk_slots<Shape>(slots, [&](int y, int x, int tap, auto value) {
#pragma unroll
    for (int first = 0; first < Shape::kChannels; first += 4) {
      const Quad weight = weights[(tap * Shape::kChannels + first) / 4];
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        add_term<typename Shape::Job>(sums[y][x][first + c], value, weight.at[c]);
      }
    }
  });
}

// The same for the input gradient. In a patch of slopes.cuh, a row is one value of a slot, and the
// columns are the window's three rows in each of four channels.
template <class Shape, class Sums, class Quad, class Patch>
__device__ __forceinline__ void add_gradient_terms(Sums& sums, const Quad* slots,
                                                   const Quad* weights, const Sums& input_terms,
                                                   bool upside_down, Patch& slopes) {
  using Y = typename Shape::Y;
  static_assert(Shape::kChannels == 4);
#pragma unroll
  for (int slot = 0; slot < Shape::X::kSpan; ++slot) {
    Quad quads[Shape::kQuads];
#pragma unroll
    for (int i = 0; i < Shape::kQuads; ++i) quads[i] = slots[Shape::slot_offset(slot) + i];
    Shape::walk_taps(slot, [&](int x, int tap) {
      if (tap >= kSide) return;  // the top tap stands for its column of the window
      Quad weight[kSide];
#pragma unroll
      for (int dy = 0; dy < kSide; ++dy) {
        const int to_mirrored = upside_down ? kSide - 1 - 2 * dy : 0;
        weight[dy] = (weights + to_mirrored * kSide)[tap + dy * kSide];
      }
      slopes.template add<Y::kSpan>([&](int at, int column) {
        const int dy = column / 4, c = column % 4, row = Y::result(at, dy);
        const int y = clamp(row, 0, Shape::kRows - 1);
        return Term{sums[y][x][c], quads[at / 4].at[at % 4], weight[dy].at[c], input_terms[y][x][c],
                    y == row};
      });
    });
  }
}

template <class Shape>
__global__ void __launch_bounds__(kMaxWarps* kWarp, kResidentBlocks)
    banded_kernel(typename Shape::Job job, Plan plan, float* __restrict__ output) {
  using Job = typename Shape::Job;
  using Value = typename Job::Value;
  constexpr int kRows = Shape::kRows, kColumns = Shape::kColumns, kChannels = Shape::kChannels;
  extern __shared__ Pack<float, 4> memory[];
  const Block<Shape> block(job, plan, memory);
  const auto [begin, end] = SplitSteps(plan.steps, block.split, plan.splits);

  const Layer& layer = job.layer;
  const int warp = threadIdx.x / kWarp, channel_warp = plan.channel_warps.remainder(warp);
  const int unit =
      block.first_unit + plan.channel_warps.quotient(warp) * kWarp + threadIdx.x % kWarp;
  const int own_slot = Shape::slot_offset(block.slot_of(unit) - block.first_slot);
  const int first_channel = block.first_channel + channel_warp * kChannels;
  const int channels = job.width() - first_channel;
  const Pixel32 own(lesser(unit, plan.units - 1), plan.bands, plan.band_units);
  const int plane = job.result_plane(), pitch = job.result_size(layer.x);
  const bool upside_down = Shape::kMirrors && own.row;
  const int top = upside_down ? 2 * kRows - 1 : own.row * kRows, left = own.column * kColumns;
  const int rows = unit < plan.units ? job.result_size(layer.y) - own.row * kRows : 0;
  const int planes = (own.image * layer.groups + block.group) * job.width() + first_channel;
  // Calls use(row, channel, first element) for each row of results that exists.
  const auto each_row = [&](auto* tensor, auto use) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      if (c >= channels) break;
      auto* line = offset_pointer(tensor, (planes + c) * plane + top * pitch + left);
#pragma unroll
      for (int y = 0; y < kRows; ++y, line += upside_down ? -pitch : pitch) {
        if (y < rows) use(y, c, line);
      }
    }
  };
  // A unit's two columns move together if they are aligned, which fills whole sectors.
  const bool paired = kColumns == 2 && pitch % 2 == 0,
             has_second = kColumns == 2 && left + 1 < pitch;
  constexpr int kLast = kColumns - 1;

  Value sums[kRows][kColumns][kChannels] = {};
  float input_terms[kRows][kColumns][kChannels] = {};
  if constexpr (Job::kIsBackward) {
    if (paired) {
      each_row(job.input, [&](int y, int c, const float* from) {
        const auto pair = load_pack<2>(from);
        input_terms[y][0][c] = pair.at[0], input_terms[y][kLast][c] = pair.at[1];
      });
    } else {
      each_row(job.input, [&](int y, int c, const float* from) {
        input_terms[y][0][c] = from[0];
        if (has_second) input_terms[y][kLast][c] = from[1];
      });
    }
  }
  block.prepare();
  block.fetch(begin);
  if constexpr (Job::kIsBackward) {
#pragma unroll
    for (int i = 0; i < kRows * kColumns * kChannels; ++i) {
      float& input_term =
          input_terms[i / kChannels / kColumns][i / kChannels % kColumns][i % kChannels];
      input_term = input_term_of<Job::kTakesSigns>(input_term);
    }
  }

  [[maybe_unused]] Slopes<Job::kTakesSigns, Shape::kPatchRows, kSide * 4> slopes(layer.groups);
  for (int step = begin; step < end; ++step) {
    finish_copies();
    if (step + 1 < end) block.fetch(step + 1);
    if constexpr (Job::kIsBackward) block.add_totals(step);
    const auto* source = block.sources(step) + own_slot;
    const auto* weights = block.weights(step) + channel_warp * Shape::kWeightQuads;
#pragma unroll(kRows* kChannels > 16 ? 1 : 2)
    for (int k = block.depth(step); k > 0; --k) {
      if constexpr (Job::kIsBackward) {
        add_gradient_terms<Shape>(sums, source, weights, input_terms, upside_down, slopes);
      } else {
        add_output_terms<Shape>(sums, source, weights);
      }
      source += plan.channel_quads, weights += plan.weight_quads;
    }
  }

  output += block.split * job.results();
  if constexpr (Job::kIsBackward) {
    __syncthreads();
    float totals[kRows][kColumns] = {};
    walk_slots<Shape>(memory + plan.totals + own_slot,
                      [&](int y, int x, int, float value) { totals[y][x] += value; });
    const auto result = [&](int y, int x, int c) { return 2 * sums[y][x][c] - totals[y][x]; };
    if (paired) {
      each_row(output, [&](int y, int c, float* to) {
        *reinterpret_cast<float2*>(to) = {result(y, 0, c), result(y, kLast, c)};
      });
    } else {
      each_row(output, [&](int y, int c, float* to) {
        to[0] = result(y, 0, c);
        if (has_second) to[1] = result(y, kLast, c);
      });
    }
  } else {
    float scale = 1, bias[kChannels];
    if constexpr (Job::kPacked) scale = job.scale(own.image);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      bias[c] = !block.split && c < channels ? job.bias_at(block.group, first_channel + c) : 0.f;
    }
    each_row(output, [&](int y, int c, float* to) { *to = scale * sums[y][0][c] + bias[c]; });
  }
}

constexpr int kMinWarps = 2, kMinBandUnits = 4;
constexpr int kLongSum = 128;  // source channels, beside which a block's start hardly counts

template <class Job, int kStride, int kRows, int kChannels, Bands kBands = Bands::kAny>
bool try_shape(const Cuda& cuda, const Job& job) {
  using Own = Shape<Job, kStride, kRows, kChannels, kBands>;
  const int rows = job.result_size(job.layer.y);
  if (Own::X::units(job.layer.x) < kMinBandUnits || rows < 0.75 * round_up(rows, kRows))
    return false;
  Layout<Own> layout(cuda, job, kMaxWarps);
  // Small blocks split less, but they copy more, which costs a long input gradient too much.
  if (layout.plan.splits.value > 1 && !(Job::kIsBackward && job.depth() >= kLongSum)) {
    layout = {cuda, job, kMaxWarps / 2};
  }
  const size_t most = attribute(cuda, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  for (int warps = kMaxWarps / 2; layout.grid.shared_bytes > most; warps /= 2) {
    if (warps < kMinWarps) return false;
    layout = {cuda, job, warps};
  }
  in_splits(cuda, job.result, job.results(), layout.plan.splits.value, [&](float* partials) {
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

// An input gradient of one or two bands can leave out much of its padding.
bool try_few_bands(const Cuda& cuda, const InputGradient& job) {
  const Axis& y = job.layer.y;
  if (y.stride != 1 || y.padding != 1) return false;
  if (y.input == 7) return try_shape<InputGradient, 1, 7, 4, Bands::kOne>(cuda, job);
  return y.input == 14 && try_shape<InputGradient, 1, 7, 4, Bands::kTwo>(cuda, job);
}

}  // namespace

template <class Job>
bool try_banded(const Cuda& cuda, const Job& job) {
  constexpr int kProcessorResults = 28 << 10;  // fill a multiprocessor at 8 channels a thread
  const int stride = stencil_stride(job.layer, Job::kIsBackward);
  if (stride == 0) return false;
  if constexpr (std::is_same_v<Job, InputGradient>) {
    if (try_few_bands(cuda, job)) return true;
  }
  if (stride == 2) return try_shape<Job, 2, 4, (Job::kIsBackward ? 4 : 8)>(cuda, job);
  if constexpr (std::is_same_v<Job, Output>) {
    const bool plenty = job.results() >= kProcessorResults * multiprocessors(cuda);
    if (plenty && job.width() % 16 == 0) return try_unstrided<Job, 8>(cuda, job);
  }
  return try_unstrided<Job, 4>(cuda, job);
}

template bool try_banded(const Cuda&, const Output&);
template bool try_banded(const Cuda&, const InputGradient&);
template bool try_banded(const Cuda&, const SignGradient&);
template bool try_banded(const Cuda&, const PackedOutput&);

}  // namespace kernelyard::addernet
