// The weight gradient for 3x3 windows at stride 1. The product's depth runs over eight images at
// one pixel, so a step along a row only slides the window: each input is loaded and split once for
// three taps. A step is a stretch of one output row of those images. Shared memory holds two steps,
// the inputs' rows in a ring.
#include "copies.cuh"
#include "products.cuh"
#include "stencil.cuh"
#include "weight_gradient.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kImages = 8, kStretch = 8, kSpan = kStretch + kSide - 1;
constexpr int kChannelWarps = 2, kChannels = kChannelWarps * kProductColumns;
constexpr int kColumns = kChannels * kTaps;
constexpr int kRing = 2 * kSide;  // rows of inputs

// One pixel of eight images in kLines channels, as [image / 4][line][image % 4]. The spare quad
// spreads a row's pixels over the banks.
template <int kLines>
struct Cell {
  Pack<float, 4> quads[2][kLines], spare;

  __device__ float* at(int image, int line) { return quads[image / 4][line].at + image % 4; }
};

// A warp owns kDown tiles of filters, and eight channels with all their taps.
template <int kFilterWarps_, int kDown_>
struct Stages {
  static constexpr int kFilterWarps = kFilterWarps_, kDown = kDown_;
  static constexpr int kFilters = kFilterWarps * kDown * kProductRows;
  static constexpr int kThreads = kFilterWarps * kChannelWarps * kWarp;
  static constexpr int kResidentBlocks = kFilterWarps == 1 ? 4 : 2;
  union {
    struct {
      Cell<kFilters> grads[2][kStretch];
      Cell<kChannels> inputs[kRing][kSpan];
    };
    float results[kFilters][kColumns + 1];
  };
};

struct Plan {
  Divisor filter_tiles, channel_tiles, splits, stretches, rows;
  int stretch, steps;
};

template <class Shared>
__global__ void __launch_bounds__(Shared::kThreads, Shared::kResidentBlocks)
    sliding_kernel(WeightGradient<float> job, Plan plan, Partials<float> partials) {
#if __CUDA_ARCH__ >= 800
  constexpr int kThreads = Shared::kThreads, kDown = Shared::kDown, kGradsPixel = 2;
  extern __shared__ Pack<float, 4> memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Layer& layer = job.layer;
  const Pixel32 tile(blockIdx.x, plan.filter_tiles, plan.channel_tiles);
  const int split = plan.splits.remainder(tile.image), group = plan.splits.quotient(tile.image);
  const int first_filter = tile.row * Shared::kFilters, first_channel = tile.column * kChannels;
  const int filters = layer.filters - first_filter, channels = layer.channels - first_channel;
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;

  // Steps run down a column of stretches, whose rows share inputs.
  const auto place_of = [&](int step) {
    const Pixel32 at(step, plan.stretches, plan.rows);
    Pixel32 place = at;
    place.image = at.image * kImages, place.row = at.column, place.column = at.row * plan.stretch;
    return place;
  };
  const auto pixels_at = [&](Pixel32 at) {
    return lesser(plan.stretch, layer.x.output - at.column);
  };
  const auto fetch_grads = [&](int step) {
    constexpr int kOwn = Shared::kFilters * kStretch * kImages / kThreads;
    const Pixel32 at = place_of(step);
    const int pixel = lane % kStretch, image = threadIdx.x / kStretch % kImages;
    const int first = threadIdx.x / (kStretch * kImages) * kOwn, plane = layer.output_plane();
    const int planes = ((at.image + image) * layer.groups + group) * layer.filters + first_filter;
    const float* from = offset_pointer(
        job.grad_output, (planes + first) * plane + at.row * layer.x.output + at.column + pixel);
    const bool real = at.image + image < layer.batch && pixel < pixels_at(at);
    const int available = real ? filters - first : 0;
    float* to = shared.grads[step & 1][pixel].at(image, first);
#pragma unroll
    for (int i = 0; i < kOwn; ++i, from += plane)
      start_copy_or_zero(to + 4 * i, from, i < available);
  };
  // Appends to the ring the input rows that this step needs and the last step did not.
  unsigned ring_end = 0;
  const auto fetch_inputs = [&](int step, bool afresh) {
    const Pixel32 at = place_of(step);
    const int rows = afresh || at.row == 0 ? kSide : 1, plane = layer.input_plane();
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < rows * kImages * kSpan; item += kThreads) {
      const unsigned cell = item % kSpan, image = item / kSpan % kImages,
                     line = item / kSpan / kImages;
      const int row = at.row - layer.y.padding + kSide - rows + line;
      const int column = at.column - layer.x.padding + cell;
      const int planes =
          ((at.image + image) * layer.groups + group) * layer.channels + first_channel;
      const float* from = offset_pointer(job.input, planes * plane + row * layer.x.input + column);
      const bool real = (at.image + image < layer.batch) & in_range(row, layer.y.input) &
                        in_range(column, layer.x.input);
      const int available = real ? channels : 0;
      float* to = shared.inputs[(ring_end + line) % kRing][cell].at(image, 0);
#pragma unroll
      for (int i = 0; i < kChannels; ++i, from += plane) {
        start_copy_or_zero(to + 4 * i, from, i < available);
      }
    }
    ring_end = (ring_end + rows) % kRing;
  };

  const int own_filter = warp / kChannelWarps * kDown * kProductRows;
  const int own_channel = warp % kChannelWarps * kProductColumns;
  const bool sums_grads = tile.column == 0 && threadIdx.x < Shared::kFilters;
  float sums[kDown][kTaps][4] = {}, grad_sum = 0;
  const auto [begin, end] = SplitSteps(plan.steps, split, plan.splits);
  if (begin < end) fetch_grads(begin), fetch_inputs(begin, true);
  for (int step = begin; step < end; ++step) {
    finish_copies();
    const unsigned top = ring_end + kRing - kSide;
    if (step + 1 < end) fetch_inputs(step + 1, false);
    const int pixels = pixels_at(place_of(step));
    auto& grads = shared.grads[step & 1];
    // Two neighbouring columns of the span, for each of its rows.
    Factor inputs[kSpan / 2][kSide][4];
    const auto load_pair = [&](int pair) {
#pragma unroll
      for (int row = 0; row < kSide; ++row) {
        auto& cell = shared.inputs[(top + row) % kRing][2 * pair + lane / 16];
        load_factors<false>(inputs[pair][row], cell.at(lane / 8 % 2 * 4, own_channel + lane % 8));
      }
    };
    float parts[kDown][kTaps][4] = {};
    load_pair(0);
#pragma unroll
    for (int pixel = 0; pixel < kStretch; ++pixel) {
      // Copies queue up, so these start once the inputs' have drained.
      if (pixel == kGradsPixel && step + 1 < end) fetch_grads(step + 1);
      if (pixel > kGradsPixel && pixel >= pixels) break;
      if (pixel && pixel >= pixels) continue;
      if (pixel % 2 == 0) load_pair(pixel / 2 + 1);
#pragma unroll
      for (int m = 0; m < kDown; ++m) {
        Factor grad[4];
        const int filter = own_filter + m * kProductRows + lane % 16;
        load_factors<true>(grad, grads[pixel].at(lane / 16 * 4, filter));
#pragma unroll
        for (int tap = 0; tap < kTaps; ++tap) {
          const int column = pixel + tap % kSide;
          const Factor* input = inputs[column / 2][tap / kSide] + column % 2 * 2;
          multiply(parts[m][tap], grad, input[0], input[1]);
        }
      }
    }
#pragma unroll
    for (int j = 0; j < kDown * kTaps * 4; ++j) {
      sums[j / 4 / kTaps][j / 4 % kTaps][j % 4] += parts[j / 4 / kTaps][j / 4 % kTaps][j % 4];
    }
    if (sums_grads) {
      float step_sum = 0;
#pragma unroll
      for (int i = 0; i < 2 * kStretch; ++i) {
        const auto quad = grads[i / 2].quads[i % 2][threadIdx.x];
        step_sum += (quad.at[0] + quad.at[1]) + (quad.at[2] + quad.at[3]);
      }
      grad_sum += step_sum;
    }
  }

  // The results pass through shared memory, so that their stores coalesce.
  __syncthreads();
#pragma unroll
  for (int j = 0; j < kDown * kTaps * 4; ++j) {
    const int m = j / 4 / kTaps, tap = j / 4 % kTaps, i = j % 4;
    const int filter = own_filter + m * kProductRows + product_row(i);
    shared.results[filter][(own_channel + product_column(i)) * kTaps + tap] = sums[m][tap][i];
  }
  __syncthreads();
  float* const rows = partials.row(layer, split, group, first_filter);
  if (sums_grads && int(threadIdx.x) < filters) {
    rows[threadIdx.x * partials.pitch + layer.fan_in()] = grad_sum;
  }
  for (int filter = warp; filter < lesser(filters, int(Shared::kFilters));
       filter += kThreads / kWarp) {
    float* const to = rows + filter * partials.pitch + first_channel * kTaps;
#pragma unroll
    for (int i = lane; i < lane + kColumns; i += kWarp) {
      if (i < lesser(channels, int(kChannels)) * kTaps) to[i] = shared.results[filter][i];
    }
  }
#endif
}

template <class Shared>
void run_shape(const Cuda& cuda, const WeightGradient<float>& job) {
  const Layer& layer = job.layer;
  const int down = ceil_div(layer.filters, Shared::kFilters);
  const int across = ceil_div(layer.channels, kChannels);
  const int stretches = ceil_div(layer.x.output, kStretch);
  const int steps = ceil_div(layer.batch, kImages) * stretches * layer.y.output;
  const int64_t tiles = int64_t(layer.groups) * down * across;
  in_splits<float>(cuda, job, tiles, Shared::kResidentBlocks, [&](const Partials<float>& partials) {
    const Plan plan{down,      across,         partials.splits,
                    stretches, layer.y.output, ceil_div(layer.x.output, stretches),
                    steps};
    const Grid grid{tiles * partials.splits, Shared::kThreads, sizeof(Shared)};
    launch(cuda, sliding_kernel<Shared>, grid, job, plan, partials);
  });
}

// Asks what the kernel was compiled for, since a new GPU may be running an old one's code.
bool has_tensor_cores(const Cuda& cuda) {
  thread_local int device = -1, version = 0;  // to spare each launch a call to the driver
  if (device != cuda.device) {
    cudaFuncAttributes compiled;
    check(cudaFuncGetAttributes(&compiled, sliding_kernel<Stages<2, 2>>));
    device = cuda.device, version = compiled.ptxVersion;
  }
  return version >= 80;
}

}  // namespace

bool try_sliding(const Cuda& cuda, const WeightGradient<float>& job) {
  constexpr double kLeastUse = 0.7;  // of a step's images and a tile's channels
  constexpr int kMinColumns = 4;
  const Layer& layer = job.layer;
  if (stencil_stride(layer, false) != 1 || layer.x.output < kMinColumns) return false;
  const double room = double(round_up(layer.batch, kImages)) * round_up(layer.channels, kChannels);
  if (layer.batch * layer.channels < kLeastUse * room || !has_tensor_cores(cuda)) return false;
  const auto run_best = layer.filters <= 16   ? run_shape<Stages<1, 1>>
                        : layer.filters <= 32 ? run_shape<Stages<1, 2>>
                                              : run_shape<Stages<2, 2>>;
  run_best(cuda, job);
  return true;
}

}  // namespace kernelyard::addernet
