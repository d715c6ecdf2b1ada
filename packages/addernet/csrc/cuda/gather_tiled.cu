// The gather for any window, as a tiled matrix product whose multiply-add is the adder's term and
// whose left operand is gathered on the fly. A warp owns 128 pixels by 8 result channels, and a
// thread 4 of those pixels, 32 apart so that stores coalesce. A step is one tap of 8 source
// channels; shared memory holds two steps.
#include "gather.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kDepth = 8;
constexpr int kThreadPixels = 4, kThreadChannels = 8, kWarpPixels = kThreadPixels * kWarp;

template <int kWidth_, int kPixels_>
struct Tile {
  static constexpr int kWidth = kWidth_, kPixels = kPixels_;
  static constexpr int kChannelWarps = kWidth / kThreadChannels;
  static constexpr int kThreads = kChannelWarps * kPixels / kThreadPixels;
  // What a thread fetches for a step: this many pixels, and this many quads of channels of each.
  static constexpr int kFetchPixels = ceil_div(kPixels, kThreads);
  static constexpr int kFetchQuads = kDepth / 4 * kPixels / kThreads / kFetchPixels;
  static constexpr int kWeightQuads = kDepth * kWidth / 4;
  static constexpr int kResidentBlocks = 512 / kThreads;  // allows 128 registers a thread
};

// How the work is cut into blocks. Splits share out the steps when tiles alone cannot fill the GPU.
struct Plan {
  int chunks, channel_tiles, splits;
  int64_t pixel_tiles;
};

template <class Shape, class Job>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kResidentBlocks)
    tiled_kernel(Job job, Plan plan, float* __restrict__ output) {
  using Value = typename Job::Value;
  using Quad = Pack<Value, 4>;
  constexpr bool kBackward = Job::kIsBackward;
  __shared__ Quad sources[2][kDepth / 4][Shape::kPixels];
  __shared__ Quad weights[2][kDepth][Shape::kWidth / 4 + 1];  // padded against bank conflicts
  __shared__ int64_t offsets[Shape::kPixels];                 // of each pixel's results, or -1
  __shared__ float source_sums[Shape::kThreads * Shape::kFetchPixels];

  // The block's number is taken apart digit by digit. In this order neighbouring blocks read the
  // same source, and phases fill each other's sectors of the result.
  unsigned rest = blockIdx.x;
  const auto take = [&](unsigned size) {
    const int digit = rest % size;
    rest /= size;
    return digit;
  };
  const Layer& layer = job.layer;
  const Sweep x = job.sweep(layer.x, take(job.phases(layer.x)));
  const Sweep y = job.sweep(layer.y, take(job.phases(layer.y)));
  const int channel_tile = take(plan.channel_tiles), split = take(plan.splits);
  const int64_t first_pixel = int64_t(take(plan.pixel_tiles)) * Shape::kPixels;
  const int group = rest;
  const int64_t pixels = layer.batch * y.count * x.count;
  if (first_pixel >= pixels) return;

  const int fetch_pixel = threadIdx.x % Shape::kPixels;
  const int fetch_quad = threadIdx.x / Shape::kPixels * Shape::kFetchQuads;
  const int64_t source_plane = job.source_plane();
  const int source_columns = job.source_size(layer.x);
  const Value* corner[Shape::kFetchPixels];
  int top[Shape::kFetchPixels], left[Shape::kFetchPixels];
#pragma unroll
  for (int i = 0; i < Shape::kFetchPixels; ++i) {
    const int slot = fetch_pixel + i * Shape::kThreads;
    const Pixel pixel(lesser(first_pixel + slot, pixels - 1), y.count, x.count);
    top[i] = y.source(pixel.row, 0);
    left[i] = x.source(pixel.column, 0);
    corner[i] = job.source + (pixel.image * layer.groups + group) * job.depth() * source_plane +
                int64_t(top[i]) * source_columns + left[i];
    if (fetch_quad == 0) {
      offsets[slot] = first_pixel + slot < pixels ? job.result_offset(group, pixel, y, x) : -1;
    }
  }

  const int taps = y.taps * x.taps;
  const int64_t all_steps = int64_t(plan.chunks) * taps;
  const int64_t first_step = all_steps * split / plan.splits;
  const int steps = all_steps * (split + 1) / plan.splits - first_step;
  int chunk = 0, ty = 0, tx = 0;
  if (first_step) {
    const Pixel start(first_step, y.taps, x.taps);
    chunk = start.image, ty = start.row, tx = start.column;
  }
  // Neighbouring threads fetch neighbouring source channels, whose weights lie close together.
  const bool fetches_weights = threadIdx.x < Shape::kWeightQuads;
  const int weight_row = threadIdx.x % kDepth, weight_quad = threadIdx.x / kDepth;
  const int weight_channel = channel_tile * Shape::kWidth + 4 * weight_quad;
  const Value* own_weights = job.weight + job.weight_offset(group, weight_row, weight_channel);

  const Value outside = job.outside();
  Quad next_sources[Shape::kFetchPixels][Shape::kFetchQuads], next_weights;
  float fetched_sums[Shape::kFetchPixels] = {};
  // `fetch` reads the next step into registers, and `publish` puts it in shared memory.
  const auto fetch = [&] {
    const int dy = ty * y.source_tap_step, dx = tx * x.source_tap_step;
    const int first = chunk * kDepth + fetch_quad * 4;
    const int64_t shift = first * source_plane + int64_t(dy) * source_columns + dx;
#pragma unroll
    for (int i = 0; i < Shape::kFetchPixels; ++i) {
      const int available = job.in_source(top[i] + dy, left[i] + dx) ? job.depth() - first : 0;
      const Value* from = corner[i] + shift;
#pragma unroll
      for (int k = 0; k < 4 * Shape::kFetchQuads; ++k, from += source_plane) {
        next_sources[i][k / 4].at[k % 4] = k < available ? __ldg(from) : outside;
      }
    }
    if (fetches_weights) {
      const int available =
          chunk * kDepth + weight_row < job.depth() ? job.width() - weight_channel : 0;
      const Value* from = own_weights + job.weight_offset(0, chunk * kDepth, 0) +
                          (y.tap(ty) * layer.x.kernel + x.tap(tx));
#pragma unroll
      for (int c = 0; c < 4; ++c)
        next_weights.at[c] = c < available ? __ldg(from + job.weight_offset(0, 0, c)) : outside;
    }
    if (++tx == x.taps) tx = 0, ++ty;
    if (ty == y.taps) ty = 0, ++chunk;
  };
  const auto publish = [&](int stage) {
#pragma unroll
    for (int i = 0; i < Shape::kFetchPixels; ++i) {
#pragma unroll
      for (int q = 0; q < Shape::kFetchQuads; ++q) {
        const Quad quad = next_sources[i][q];
        sources[stage][fetch_quad + q][fetch_pixel + i * Shape::kThreads] = quad;
        if (kBackward) fetched_sums[i] += (quad.at[0] + quad.at[1]) + (quad.at[2] + quad.at[3]);
      }
    }
    if (fetches_weights) weights[stage][weight_row][weight_quad] = next_weights;
  };

  if (steps) fetch();
  __syncthreads();

  const int warp = threadIdx.x / kWarp;
  const int own_pixel = warp / Shape::kChannelWarps * kWarpPixels + threadIdx.x % kWarp;
  const int own_channel = warp % Shape::kChannelWarps * kThreadChannels;
  const int first_channel = channel_tile * Shape::kWidth + own_channel;
  const int channels = job.width() - first_channel;
  const int64_t plane = job.result_plane();

  float input_terms[kThreadPixels][kThreadChannels] = {};
  if constexpr (kBackward) {
#pragma unroll
    for (int p = 0; p < kThreadPixels; ++p) {
      const int64_t offset = offsets[own_pixel + p * kWarp];
      const int available = steps && offset >= 0 ? channels : 0;
      const float* from = job.input + offset + first_channel * plane;
#pragma unroll
      for (int c = 0; c < kThreadChannels; ++c, from += plane) {
        if (c < available) input_terms[p][c] = input_term_of<Job::kTakesSigns>(__ldg(from));
      }
    }
  }

  Value sums[kThreadPixels][kThreadChannels] = {};
  for (int step = 0; step < steps; ++step) {
    const int stage = step % 2;
    publish(stage);
    __syncthreads();
    if (step + 1 < steps) fetch();
#pragma unroll
    for (int q = 0; q < kDepth / 4; ++q) {
      Quad source[kThreadPixels];
#pragma unroll
      for (int p = 0; p < kThreadPixels; ++p) source[p] = sources[stage][q][own_pixel + p * kWarp];
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const Quad* row = weights[stage][q * 4 + k] + own_channel / 4;
        const Quad weight[] = {row[0], row[1]};
#pragma unroll
        for (int p = 0; p < kThreadPixels; ++p) {
#pragma unroll
          for (int c = 0; c < kThreadChannels; ++c) {
            const Value s = source[p].at[k], w = weight[c / 4].at[c % 4];
            if constexpr (kBackward) {
              sums[p][c] += s * slope_of<Job::kTakesSigns>(w, input_terms[p][c]);
            } else {
              add_term<Job>(sums[p][c], s, w);
            }
          }
        }
      }
    }
  }

  if constexpr (kBackward) {
#pragma unroll
    for (int i = 0; i < Shape::kFetchPixels; ++i) {
      source_sums[threadIdx.x + i * Shape::kThreads] = fetched_sums[i];
    }
    __syncthreads();
  }
  float bias[kThreadChannels];
#pragma unroll
  for (int c = 0; c < kThreadChannels; ++c) {
    bias[c] = split == 0 && c < channels ? job.bias_at(group, first_channel + c) : 0.f;
  }
  output += split * job.results() + first_channel * plane;
#pragma unroll
  for (int p = 0; p < kThreadPixels; ++p) {
    const int slot = own_pixel + p * kWarp;
    if (offsets[slot] < 0) continue;
    float source_sum = 0;
    if constexpr (kBackward) {
#pragma unroll
      for (int at = 0; at < Shape::kThreads * Shape::kFetchPixels; at += Shape::kPixels) {
        source_sum += source_sums[slot + at];
      }
    }
    float scale = 1;
    if constexpr (Job::kPacked) {
      scale = job.scale(offsets[slot] / (layer.groups * job.width() * plane));
    }
    float* to = output + offsets[slot];
#pragma unroll
    for (int c = 0; c < kThreadChannels; ++c, to += plane) {
      if (c < channels)
        *to = kBackward ? 2 * sums[p][c] - source_sum : scale * sums[p][c] + bias[c];
    }
  }
}

template <class Shape, class Job>
void run_shape(const Cuda& cuda, const Job& job) {
  constexpr int kStepTerms = kDepth * kThreadPixels * kThreadChannels;
  const Layer& layer = job.layer;
  Plan plan{ceil_div(job.depth(), kDepth), ceil_div(job.width(), Shape::kWidth), 1,
            ceil_div(job.pixels_per_phase(), Shape::kPixels)};
  const int64_t tiles =
      int64_t(layer.groups) * plan.channel_tiles * plan.pixel_tiles * job.phases();
  const double steps = double(plan.chunks) * layer.taps() / job.phases();
  plan.splits =
      choose_splits(cuda, {tiles, Shape::kThreads / kWarp, steps, kStepTerms, job.results()});
  in_splits(cuda, job.result, job.results(), plan.splits, [&](float* partials) {
    launch(cuda, tiled_kernel<Shape, Job>, {tiles * plan.splits, Shape::kThreads}, job, plan,
           partials);
  });
}

}  // namespace

template <class Job>
void run_tiled(const Cuda& cuda, const Job& job) {
  if (job.width() <= 16) return run_shape<Tile<16, 256>>(cuda, job);
  if (round_up(job.width(), 32) % 64) return run_shape<Tile<32, 128>>(cuda, job);
  run_shape<Tile<64, 128>>(cuda, job);
}

template void run_tiled(const Cuda&, const Output&);
template void run_tiled(const Cuda&, const InputGradient&);
template void run_tiled(const Cuda&, const SignGradient&);
template void run_tiled(const Cuda&, const PackedOutput&);

}  // namespace kernelyard::addernet
