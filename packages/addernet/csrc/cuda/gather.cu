// Output and input gradient, as a tiled matrix product whose multiply-add is the adder's term and
// whose left operand is gathered on the fly. Either term costs two instructions:
//   -|s - w|              a subtraction, then a subtraction with the free absolute-value modifier
//   s * clamp(w - x)      2 * s * saturate(w/2 + 1/2 - x/2) - s: a saturating add, a multiply-add
// In 8 bits a channel is a word of four, and its term one instruction at half the rate.
// A warp owns 128 pixels by 8 result channels, and a thread 4 of those pixels, 32 apart so that
// stores coalesce. A step is one tap of 8 source channels; shared memory holds two steps.
#include "adder.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kDepth = 8;
constexpr int kThreadPixels = 4, kThreadChannels = 8, kWarpPixels = kThreadPixels * kWarp;
constexpr int kMinTiledChannels = 3;  // below this a tile is nearly all padding

__device__ __forceinline__ uint32_t add_byte_distances(uint32_t a, uint32_t b, uint32_t sum) {
  asm("vabsdiff4.u32.u32.u32.add %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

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

  // Neighbouring blocks read the same source, and phases fill each other's sectors of the result.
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
    if (!fetches_weights) return;
#pragma unroll
    for (Value& weight : next_weights.at) weight = kBackward ? Value(0.5f * weight + 0.5f) : weight;
    weights[stage][weight_row][weight_quad] = next_weights;
  };

  if (steps) fetch();
  __syncthreads();

  const int warp = threadIdx.x / kWarp;
  const int own_pixel = warp / Shape::kChannelWarps * kWarpPixels + threadIdx.x % kWarp;
  const int own_channel = warp % Shape::kChannelWarps * kThreadChannels;
  const int first_channel = channel_tile * Shape::kWidth + own_channel;
  const int channels = job.width() - first_channel;
  const int64_t plane = job.result_plane();

  float half_inputs[kThreadPixels][kThreadChannels];
  if constexpr (kBackward) {
#pragma unroll
    for (int p = 0; p < kThreadPixels; ++p) {
      const int64_t offset = offsets[own_pixel + p * kWarp];
      const int available = steps && offset >= 0 ? channels : 0;
      const float* from = job.input + offset + first_channel * plane;
#pragma unroll
      for (int c = 0; c < kThreadChannels; ++c, from += plane) {
        half_inputs[p][c] = c < available ? 0.5f * __ldg(from) : 0.f;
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
              sums[p][c] += s * __saturatef(w - half_inputs[p][c]);
            } else if constexpr (Job::kPacked) {
              sums[p][c] = add_byte_distances(s, w, sums[p][c]);
            } else {
              sums[p][c] -= fabsf(s - w);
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

__global__ void add_splits_kernel(const float* __restrict__ partials, int splits, int64_t count,
                                  float* __restrict__ result) {
  if (thread_index() >= count) return;
  float sum = 0;
#pragma unroll 4
  for (int split = 0; split < splits; ++split) sum += partials[split * count + thread_index()];
  result[thread_index()] = sum;
}

// The number of splits that a rough model of the busiest multiprocessor finds fastest.
int choose_splits(int64_t blocks, int warps, double steps, int64_t results, int processors) {
  constexpr int kMaxSplits = 12;
  constexpr double kWarpStepCycles = 150, kBlockOverheadSteps = 1.5;
  constexpr double kLaunchCycles = 10000, kResultsPerCycle = 400;
  int best = 1;
  double least = INFINITY;
  for (int splits = 1; splits <= kMaxSplits && splits <= steps; ++splits) {
    const double load = double(ceil_div(blocks * splits, processors)) * warps;
    const double stalls = 1 + 1.5 / load;  // few warps cannot hide each other's waits
    double cycles = load * (steps / splits + kBlockOverheadSteps) * kWarpStepCycles * stalls;
    if (splits > 1) cycles += kLaunchCycles + (splits + 1) * results / kResultsPerCycle;
    if (cycles < least) least = cycles, best = splits;
  }
  return best;
}

template <class Shape, class Job>
void run_tiled(const Cuda& cuda, const Job& job) {
  const Layer& layer = job.layer;
  Plan plan{ceil_div(job.depth(), kDepth), ceil_div(job.width(), Shape::kWidth), 1,
            ceil_div(job.pixels_per_phase(), Shape::kPixels)};
  const int64_t tiles =
      int64_t(layer.groups) * plan.channel_tiles * plan.pixel_tiles * job.phases();
  const int64_t steps = int64_t(plan.chunks) * layer.taps();
  plan.splits = choose_splits(tiles, Shape::kThreads / kWarp, double(steps) / job.phases(),
                              job.results(), multiprocessors(cuda));

  const Grid grid{tiles * plan.splits, Shape::kThreads};
  if (plan.splits == 1) return launch(cuda, tiled_kernel<Shape, Job>, grid, job, plan, job.result);
  const auto [partials] = cuda.scratch<float>(plan.splits * job.results());
  launch(cuda, tiled_kernel<Shape, Job>, grid, job, plan, partials);
  launch(cuda, add_splits_kernel, thread_per(job.results()), partials, plan.splits, job.results(),
         job.result);
}

template <class Job>
void choose_tile(const Cuda& cuda, const Job& job) {
  if (job.width() <= 16) return run_tiled<Tile<16, 256>>(cuda, job);
  if (round_up(job.width(), 32) % 64) return run_tiled<Tile<32, 128>>(cuda, job);
  run_tiled<Tile<64, 128>>(cuda, job);
}

// A thread for each result: float64, and groups too narrow to have anything to share.
template <class T, bool kBackward>
__global__ void direct_kernel(Gather<T, kBackward> job) {
  if (thread_index() >= job.results()) return;
  const Layer& layer = job.layer;
  const Pixel at(thread_index(), job.result_size(layer.y), job.result_size(layer.x));
  const Pixel owner(at.image, layer.groups, job.width());
  const int group = owner.row, channel = owner.column;
  const Sweep y = job.sweep(layer.y, at.row % layer.y.stride);
  const Sweep x = job.sweep(layer.x, at.column % layer.x.stride);
  const int row = at.row / y.step, column = at.column / x.step;
  const T* planes =
      job.source + (owner.image * layer.groups + group) * job.depth() * job.source_plane();
  const T input = kBackward ? job.input[thread_index()] : T(0);

  T sum = 0;
  for (int ty = 0; ty < y.taps; ++ty) {
    for (int tx = 0; tx < x.taps; ++tx) {
      const int sy = y.source(row, ty), sx = x.source(column, tx);
      const bool inside = job.in_source(sy, sx);
      const T* from = planes + int64_t(sy) * job.source_size(layer.x) + sx;
      for (int k = 0; k < job.depth(); ++k, from += job.source_plane()) {
        const T s = inside ? *from : T(0);
        const T w = job.weight_at(group, k, channel, y.tap(ty) * layer.x.kernel + x.tap(tx));
        sum += kBackward ? s * clamp(w - input, T(-1), T(1)) : -fabs(s - w);
      }
    }
  }
  job.result[thread_index()] = sum + job.bias_at(group, channel);
}

}  // namespace

template <class T, bool kBackward>
void run(const Cuda& cuda, const Gather<T, kBackward>& job) {
  if constexpr (std::is_same_v<T, float>) {
    if (lesser(job.depth(), job.width()) >= kMinTiledChannels) return choose_tile(cuda, job);
  }
  launch(cuda, direct_kernel<T, kBackward>, thread_per(job.results()), job);
}

void run(const Cuda& cuda, const PackedGather<uint32_t>& job) { choose_tile(cuda, job); }

template void run(const Cuda&, const Gather<float, false>&);
template void run(const Cuda&, const Gather<float, true>&);
template void run(const Cuda&, const Gather<double, false>&);
template void run(const Cuda&, const Gather<double, true>&);

}  // namespace kernelyard::addernet
