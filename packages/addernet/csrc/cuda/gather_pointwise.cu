// The gather for 1x1 windows, which is a plain matrix product. A block owns 128 output pixels, a
// warp 8 result channels of them, and a lane 4 of the pixels. Shared memory holds two steps of
// source channels. Where sums are short, a block makes several passes, each for other result
// channels, so that it pays for its start only once.
#include "copies.cuh"
#include "gather.cuh"
#include "offsets.cuh"

namespace kernelyard::addernet {
namespace {

using Quad = Pack<float, 4>;
constexpr int kPixels = 4 * kWarp, kChannels = 8, kDepth = 32, kResidentWarps = 16;

// How a lane's four pixels lie, and so how many of them move together.
enum Lanes {
  kApart = 1,    // 32 from each other
  kHalving = 2,  // two pairs. The stride is 2, so a pair's inputs are a quad and the quad below it.
  kAdjacent = 4,
};

struct Plan {
  Divisor channel_tiles, splits, pixel_tiles, rows, columns;
  int steps, passes;
};

// Each array has two stages. In `weights`, as in the tensor, a quad is four input channels of a
// filter.
template <int kWarps>
struct Shared {
  Quad sources[2][kDepth][kWarp];
  Quad weights[2][kWarps][kDepth * kChannels / 4];
  Quad totals[kWarps][kWarp];  // the sums of each warp's share of the source channels
};

// A stride leaves inputs that no window meets. This zeroes those that follow the input `met`, up to
// the next ones that a window meets.
__device__ __forceinline__ void zero_skipped(const Layer& layer, float* met, Pixel32 at,
                                             int channels) {
  const int rows = lesser(layer.y.stride, layer.y.input - at.row * layer.y.stride);
  const int columns = lesser(layer.x.stride, layer.x.input - at.column * layer.x.stride);
  const int plane = layer.input_plane();
#pragma unroll 1
  for (int y = 0; y < rows; ++y) {
#pragma unroll 1
    for (int x = !y; x < columns; ++x) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        if (c < channels) *offset_pointer(met + (y * layer.x.input + x), plane, c) = 0;
      }
    }
  }
}

// Adds the terms of one stage's first `depth` source channels. The rest are zeros.
template <class Job, class Patch>
__device__ __forceinline__ void add_terms(Quad (&sums)[kChannels], const Quad* sources,
                                          const Quad* weights, int depth,
                                          const Quad (&input_terms)[kChannels], Patch& slopes) {
  constexpr int kRun = std::is_same_v<Job, InputGradient> ? 16 : 8;
#pragma unroll 1
  for (; depth > 0; depth -= kRun, sources += kRun * kWarp) {
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      const Quad source = sources[k * kWarp];
      if constexpr (Job::kIsBackward) {
        const Quad weight[] = {weights[2 * k], weights[2 * k + 1]};
        slopes.template add<4>([&](int p, int c) {
          return Term{sums[c].at[p], source.at[p], weight[c / 4].at[c % 4], input_terms[c].at[p]};
        });
      } else {
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          const Quad weight = weights[(c * kDepth + k) / 4];
#pragma unroll
          for (int p = 0; p < 4; ++p) add_term<Job>(sums[c].at[p], source.at[p], weight.at[k % 4]);
        }
      }
    }
    weights += (Job::kIsBackward ? kRun * kChannels : kRun) / 4;
  }
}

template <class Job, Lanes kLanes, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarp, kResidentWarps / kWarps)
    pointwise_kernel(Job job, Plan plan, float* __restrict__ output) {
  constexpr bool kBackward = Job::kIsBackward;
  constexpr int kMove = kLanes, kMoves = 4 / kMove, kPassChannels = kWarps * kChannels;
  using Move = Pack<float, kMove>;
  extern __shared__ Quad memory[];
  auto& shared = *reinterpret_cast<Shared<kWarps>*>(memory);
  const Layer& layer = job.layer;
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const Pixel32 tile(blockIdx.x, plan.splits, plan.channel_tiles);
  const int split = tile.row, group = plan.pixel_tiles.quotient(tile.image);
  const int source_plane = job.source_plane(), plane = job.result_plane();
  const auto pixel_of = [&](int move) {
    const int first = plan.pixel_tiles.remainder(tile.image) * kPixels;
    return Pixel32(first + (move * kWarp + lane) * kMove, plan.rows, plan.columns);
  };

  // Offsets in the first channel. Past the last pixel, a lane reads the first and writes nothing.
  int sources[kMoves], results[kMoves];
#pragma unroll
  for (int p = 0; p < kMoves; ++p) {
    const Pixel32 at = pixel_of(p);
    const int planes = at.image * layer.groups + group;
    const int input = at.row * layer.y.stride * layer.x.input + at.column * layer.x.stride;
    const int output = at.row * layer.x.output + at.column;
    sources[p] = planes * job.depth() * source_plane + (kBackward ? output : input);
    results[p] = planes * job.width() * plane + (kBackward ? input : output);
    if (at.image >= layer.batch) sources[p] = 0, results[p] = -1;
  }

  const auto fetch_sources = [&](int step, int stage) {
    const int first = step * kDepth + warp, available = job.depth() - first;
#pragma unroll
    for (int p = 0; p < kMoves; ++p) {
      const float* from = offset_pointer(job.source, sources[p] + first * source_plane);
#pragma unroll
      for (int k = 0; k < kDepth; k += kWarps, from += kWarps * source_plane) {
        Move* to = reinterpret_cast<Move*>(&shared.sources[stage][warp + k][lane]) + p;
        start_copy_or_zero(to, from, k < available);
      }
    }
  };
  // A lane copies two quads of weights, which lie kApartRows filters apart.
  const auto fetch_weights = [&](int step, int stage, int first_channel) {
    constexpr int kRowQuads = (kBackward ? kChannels : kDepth) / 4, kApartRows = kWarp / kRowQuads;
    const int filter = (kBackward ? step * kDepth : first_channel) + lane / kRowQuads;
    const int channel = (kBackward ? first_channel : step * kDepth) + lane % kRowQuads * 4;
    const int available = channel < layer.channels ? layer.filters - filter : 0;
    const float* from =
        offset_pointer(job.weight, (group * layer.filters + filter) * layer.channels + channel);
    Quad* to = shared.weights[stage][warp] + lane;
    start_copy_or_zero(to, from, 0 < available);
    start_copy_or_zero(to + kWarp, from + kApartRows * layer.channels, kApartRows < available);
  };
  // Calls use(move, channel, first element) for each move of results that exist.
  const auto each_result = [&](auto* tensor, int first_channel, auto use) {
#pragma unroll
    for (int p = 0; p < kMoves; ++p) {
      auto* at = offset_pointer(tensor, results[p] + first_channel * plane);
      const int available = results[p] >= 0 ? job.width() - first_channel : 0;
      // The input gradient's channels are whole quads, so one test serves for four.
      constexpr int kTogether = kBackward ? 4 : 1;
#pragma unroll
      for (int first = 0; first < kChannels; first += kTogether) {
        if (first >= available) break;
#pragma unroll
        for (int c = first; c < first + kTogether; ++c, at += plane) use(p, c, at);
      }
    }
  };
  Quad total = {}, inputs[kChannels];
  const auto read_inputs = [&](int first_channel) {
#pragma unroll
    for (Quad& quad : inputs) quad = {};
    each_result(job.input, first_channel, [&](int p, int c, const float* from) {
      constexpr int kStep = kLanes == kHalving ? 2 : 1;
      const auto values = load_pack<kStep * kMove>(from);
#pragma unroll
      for (int i = 0; i < kMove; ++i) inputs[c].at[p * kMove + i] = values.at[kStep * i];
    });
  };
  const auto add_to_total = [&](Quad quad) {
#pragma unroll
    for (int p = 0; p < 4; ++p) total.at[p] += quad.at[p];
  };

  const auto [begin, end] = SplitSteps(plan.steps, split, plan.splits);
  int first_channel = tile.column * plan.passes * kPassChannels + warp * kChannels, turn = 0;
  fetch_sources(begin, 0), fetch_weights(begin, 0, first_channel);
  if constexpr (kBackward) read_inputs(first_channel);
  output += split * job.results();
  [[maybe_unused]] Slopes<Job::kTakesSigns, 2, kChannels> slopes(layer.groups);
#pragma unroll 1
  for (int pass = 0; pass < plan.passes; ++pass, first_channel += kPassChannels) {
    const bool last_pass = pass + 1 == plan.passes;
    Quad sums[kChannels] = {}, input_terms[kChannels];
    if constexpr (kBackward) {
      if (!last_pass) {
        each_result(job.input, first_channel + kPassChannels,
                    [&](int, int, const float* input) { prefetch(input); });
      }
#pragma unroll
      for (int i = 0; i < 4 * kChannels; ++i) {
        input_terms[i / 4].at[i % 4] = input_term_of<Job::kTakesSigns>(inputs[i / 4].at[i % 4]);
      }
    }

#pragma unroll 1
    for (int step = begin; step < end; ++step, ++turn) {
      finish_copies();
      const int stage = turn & 1;
      if (const bool wraps = step + 1 == end; !(wraps && last_pass)) {
        const int next = wraps ? begin : step + 1;
        const bool still_there = turn > 0 && end - begin <= 2;
        if (!still_there) fetch_sources(next, !stage);
        fetch_weights(next, !stage, first_channel + wraps * kPassChannels);
      }
      if (kBackward && pass == 0) {
#pragma unroll
        for (int k = 0; k < kDepth; k += kWarps)
          add_to_total(shared.sources[stage][warp + k][lane]);
      }
      const int depth = job.depth() - step * kDepth;
      add_terms<Job>(sums, shared.sources[stage][0] + lane, shared.weights[stage][warp],
                     lesser(kDepth, depth), input_terms, slopes);
    }

    if constexpr (kBackward) read_inputs(last_pass ? job.width() : first_channel + kPassChannels);
    if (kBackward && pass == 0) {
      shared.totals[warp][lane] = total, total = {};
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kWarps; ++i) add_to_total(shared.totals[i][lane]);
    }
    each_result(output, first_channel, [&](int p, int c, float* to) {
      const float bias = split ? 0.f : job.bias_at(group, first_channel + c);
      Move move;
#pragma unroll
      for (int i = 0; i < kMove; ++i) {
        const float sum = sums[c].at[p * kMove + i];
        move.at[i] = kBackward ? 2 * sum - total.at[p * kMove + i] : sum + bias;
      }
      if constexpr (kLanes == kHalving) {
        *reinterpret_cast<Quad*>(to) = {move.at[0], 0, move.at[1], 0};
        *reinterpret_cast<Quad*>(to + layer.x.input) = {};
      } else {
        *reinterpret_cast<Move*>(to) = move;
      }
    });
    if constexpr (kBackward && kLanes == kApart) {
#pragma unroll
      for (int p = 0; p < kMoves; ++p) {
        if (results[p] < 0 || first_channel >= job.width()) continue;
        zero_skipped(layer, output + (results[p] + first_channel * plane), pixel_of(p),
                     job.width() - first_channel);
      }
    }
  }
}

// The most passes that divide the tiles across, and still give every multiprocessor an even share.
int choose_passes(const Cuda& cuda, int64_t tiles, int across, int steps) {
  constexpr int kMostSteps = 16;  // of a block; beyond them its start hardly counts
  constexpr double kMostWaste = 1.03;
  const int processors = multiprocessors(cuda);
  for (int passes = kMostSteps / steps; passes > 1; --passes) {
    const int64_t blocks = tiles / passes;
    const bool even = round_up(blocks, processors) <= kMostWaste * blocks;
    if (across % passes == 0 && even && blocks >= 2 * processors) return passes;
  }
  return 1;
}

template <Lanes kLanes, int kWarps, class Job>
void run_shape(const Cuda& cuda, const Job& job) {
  constexpr int kStepTerms = kDepth * 4 * kChannels;
  const Layer& layer = job.layer;
  const int across = ceil_div(job.width(), kWarps * kChannels);
  const int down = ceil_div(layer.output_pixels(), kPixels), steps = ceil_div(job.depth(), kDepth);
  const int64_t tiles = int64_t(layer.groups) * down * across;
  const int splits = choose_splits(cuda, {tiles, kWarps, double(steps), kStepTerms, job.results()});
  const int passes = splits > 1 ? 1 : choose_passes(cuda, tiles, across, steps);
  const Plan plan{across / passes, splits, down, layer.y.output, layer.x.output, steps, passes};
  const Grid grid{tiles / passes * splits, kWarps * kWarp, sizeof(Shared<kWarps>)};
  in_splits(cuda, job.result, job.results(), splits, [&](float* partials) {
    launch(cuda, pointwise_kernel<Job, kLanes, kWarps>, grid, job, plan, partials);
  });
}

// Large blocks copy each source less often. But two stages hold all of a short sum's sources, and
// then many small blocks hide each other's loads and stores better.
template <Lanes kLanes, class Job>
void run_lanes(const Cuda& cuda, const Job& job) {
  const bool small = job.width() <= 4 * kChannels || job.depth() <= 2 * kDepth;
  small ? run_shape<kLanes, 4>(cuda, job) : run_shape<kLanes, 8>(cuda, job);
}

}  // namespace

template <class Job>
bool try_pointwise(const Cuda& cuda, const Job& job) {
  const Layer& layer = job.layer;
  const Axis &y = layer.y, &x = layer.x;
  if (layer.taps() > 1 || y.padding || x.padding || layer.channels % 4) return false;
  if (!offsets_fit(layer)) return false;
  auto run_best = run_lanes<kApart, Job>;
  if (layer.input_plane() == layer.output_plane() && layer.output_plane() % 4 == 0) {
    run_best = run_lanes<kAdjacent, Job>;
  }
  if constexpr (std::is_same_v<Job, InputGradient>) {
    const bool halves = y.stride == 2 && x.stride == 2 && y.input % 2 == 0 && x.input % 4 == 0;
    if (halves) run_best = run_lanes<kHalving, Job>;
  }
  run_best(cuda, job);
  return true;
}

template bool try_pointwise(const Cuda&, const Output&);
template bool try_pointwise(const Cuda&, const InputGradient&);
template bool try_pointwise(const Cuda&, const SignGradient&);

}  // namespace kernelyard::addernet
