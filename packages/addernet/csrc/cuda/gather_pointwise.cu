// The gather for 1x1 windows, which is a plain matrix product. A block owns 128 output pixels, a
// warp 8 result channels of them, and a lane 4 of the pixels. Shared memory holds two steps of
// source channels.
#include "copies.cuh"
#include "gather.cuh"
#include "offsets.cuh"

namespace kernelyard::addernet {
namespace {

using Quad = Pack<float, 4>;
constexpr int kPixels = 4 * kWarp, kChannels = 8, kDepth = 32, kRun = 8, kMaxWarps = 8;

struct Plan {
  Divisor channel_tiles, splits, pixel_tiles, rows, columns;
  int steps;
};

// In `weights`, as in the tensor, a quad is four input channels of a filter.
struct Stage {
  Quad sources[kDepth][kWarp];
  Quad weights[kMaxWarps][kDepth * kChannels / 4];
};

// With kQuads a lane's pixels are neighbours, and move together. Otherwise they are 32 apart.
template <class Job, bool kQuads>
__global__ void __launch_bounds__(kMaxWarps* kWarp, 2)
    pointwise_kernel(Job job, Plan plan, float* __restrict__ output) {
  constexpr bool kBackward = Job::kIsBackward;
  constexpr int kMoves = kQuads ? 1 : 4;
  __shared__ Stage stages[2];
  const Layer& layer = job.layer;
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, warps = blockDim.x / kWarp;
  const Pixel32 tile(blockIdx.x, plan.splits, plan.channel_tiles);
  const int split = tile.row, group = plan.pixel_tiles.quotient(tile.image);
  const int first_channel = (tile.column * warps + warp) * kChannels;
  const int channels = job.width() - first_channel;
  const int source_plane = job.source_plane(), plane = job.result_plane();

  int sources[kMoves], results[kMoves];  // offsets, or negative past the last pixel
#pragma unroll
  for (int p = 0; p < kMoves; ++p) {
    const int number =
        plan.pixel_tiles.remainder(tile.image) * kPixels + (kQuads ? 4 * lane : lane + p * kWarp);
    const Pixel32 at(number, plan.rows, plan.columns);
    sources[p] = results[p] = -1;
    if (at.image >= layer.batch) continue;
    const int planes = at.image * layer.groups + group;
    const int input = at.row * layer.y.stride * layer.x.input + at.column * layer.x.stride;
    const int output = at.row * layer.x.output + at.column;
    sources[p] = planes * job.depth() * source_plane + (kBackward ? output : input);
    results[p] = (planes * job.width() + first_channel) * plane + (kBackward ? input : output);
  }

  const auto fetch = [&](int step) {
    Stage& stage = stages[step & 1];
    const int first = step * kDepth, depth = job.depth() - first;
#pragma unroll 2
    for (int k = warp; k < kDepth; k += warps) {
#pragma unroll
      for (int p = 0; p < kMoves; ++p) {
        const float* from = offset_pointer(job.source, sources[p] + (first + k) * source_plane);
        const bool wanted = k < depth && sources[p] >= 0;
        if (kQuads) start_copy_or_zero(&stage.sources[k][lane], from, wanted);
        if (!kQuads) start_copy_or_zero(&stage.sources[k][lane].at[p], from, wanted);
      }
    }
#pragma unroll
    for (int i = lane; i < lane + kDepth * kChannels / 4; i += kWarp) {
      const int k = kBackward ? i / (kChannels / 4) : 4 * i % kDepth;
      const int c = kBackward ? 4 * i % kChannels : i / (kDepth / 4);
      const int filter = group * layer.filters + (kBackward ? first + k : first_channel + c);
      const int at = filter * layer.channels + (kBackward ? first_channel + c : first + k);
      start_copy_or_zero(&stage.weights[warp][i], offset_pointer(job.weight, at),
                         k < depth && c < channels);
    }
  };
  const auto [begin, end] = SplitSteps(plan.steps, split, plan.splits);
  fetch(begin);

  // Calls use(pixel, channel, offset) for each move of results that exist.
  const auto each_result = [&](auto use) {
#pragma unroll
    for (int i = 0; i < kMoves * kChannels; ++i) {
      const int p = i % kMoves, c = i / kMoves;
      if (results[p] >= 0 && c < channels) use(p, c, results[p] + c * plane);
    }
  };
  Quad sums[kChannels] = {}, input_terms[kChannels] = {}, total = {};
  if constexpr (kBackward) {
    each_result([&](int p, int c, int at) {
      if (kQuads) input_terms[c] = load_pack<4>(job.input + at);
      if (!kQuads) input_terms[c].at[p] = job.input[at];
    });
#pragma unroll
    for (int i = 0; i < 4 * kChannels; ++i)
      input_terms[i / 4].at[i % 4] = input_term_of(input_terms[i / 4].at[i % 4]);
  }
  const auto add_to_total = [&](Quad quad) {
#pragma unroll
    for (int p = 0; p < 4; ++p) total.at[p] += quad.at[p];
  };

  for (int step = begin; step < end; ++step) {
    finish_copies();
    if (step + 1 < end) fetch(step + 1);
    const Stage& stage = stages[step & 1];
#pragma unroll 2
    for (int k = warp; kBackward && k < kDepth; k += warps) add_to_total(stage.sources[k][lane]);
    const int depth = lesser(kDepth, job.depth() - step * kDepth);
#pragma unroll 1
    for (int first = 0; first < depth; first += kRun) {
      const Quad* weights = stage.weights[warp] + (kBackward ? first * kChannels : first) / 4;
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        const Quad source = stage.sources[first + k][lane];
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          const int at = kBackward ? k * kChannels + c : c * kDepth + k;
          const Quad weight = weights[at / 4];
#pragma unroll
          for (int p = 0; p < 4; ++p) {
            add_term<Job>(sums[c].at[p], source.at[p], weight.at[at % 4], input_terms[c].at[p]);
          }
        }
      }
    }
  }

  if constexpr (kBackward) {  // each warp has summed a share of the source channels
    auto& shares = stages[end & 1].sources;
    shares[warp][lane] = total, total = {};
    __syncthreads();
    for (int i = 0; i < warps; ++i) add_to_total(shares[i][lane]);
  }
  output += split * job.results();
  each_result([&](int p, int c, int at) {
    Quad quad;
    const float bias = split ? 0.f : job.bias_at(group, first_channel + c);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      quad.at[i] = kBackward ? 2 * sums[c].at[i] - total.at[i] : sums[c].at[i] + bias;
    }
    if (kQuads) *reinterpret_cast<Quad*>(output + at) = quad;
    if (!kQuads) output[at] = quad.at[p];
  });
}

}  // namespace

template <class Job>
bool try_pointwise(const Cuda& cuda, const Job& job) {
  constexpr int kStepTerms = kDepth * 4 * kChannels;
  const Layer& layer = job.layer;
  if (layer.taps() > 1 || layer.y.padding || layer.x.padding || layer.channels % 4) return false;
  if (!offsets_fit(layer)) return false;
  const int needed_warps = ceil_div(job.width(), kChannels);
  const int across = ceil_div(needed_warps, kMaxWarps), warps = ceil_div(needed_warps, across);
  const int down = ceil_div(layer.output_pixels(), kPixels), steps = ceil_div(job.depth(), kDepth);
  const int64_t tiles = int64_t(layer.groups) * down * across;
  const int splits = choose_splits(cuda, {tiles, warps, double(steps), kStepTerms, job.results()});
  const Plan plan{across, splits, down, layer.y.output, layer.x.output, steps};
  const bool dense = layer.input_plane() == layer.output_plane();
  const auto kernel = dense && layer.output_plane() % 4 == 0 ? pointwise_kernel<Job, true>
                                                             : pointwise_kernel<Job, false>;
  in_splits(cuda, job, splits, [&](float* partials) {
    // A stride leaves inputs that no window meets.
    if (Job::kIsBackward && !dense) fill_zero(cuda, partials, splits * job.results());
    launch(cuda, kernel, {tiles * splits, warps * kWarp}, job, plan, partials);
  });
  return true;
}

template bool try_pointwise(const Cuda&, const Output&);
template bool try_pointwise(const Cuda&, const InputGradient&);

}  // namespace kernelyard::addernet
