// Submanifold convolution as one matrix product, whose left operand is gathered on its way to
// shared memory and never stored.
//
// A block owns the sums of some slots and some output channels. The depth of its product is the
// input channels of each tap that any of its slots uses, one tap after another, so a narrow layer
// takes several taps in a stage. Where the blocks cannot fill the GPU they share out the taps too.
#include "products.cuh"
#include "tiled_product.cuh"

namespace kernelyard::pointops {
namespace {

// A block's tile, and the 16-byte copies that make a row of one stage.
template <class Value, int kTileSlots, int kTileOutputs, int kRowCopies>
struct Tiling {
  using T = Value;
  static constexpr int kSlots = kTileSlots, kOutputs = kTileOutputs, kCopies = kRowCopies;
  static constexpr int kDepth = kCopies * kPerCopy<T>, kStride = kDepth + kPerCopy<T>;
  static constexpr int kRowsAtOnce = kProductThreads / kCopies;

  struct Stage {
    T features[kSlots][kStride];
    T weights[kOutputs][kStride];
  };

  static int64_t tiles(const Convolution& job) {
    return ceil_div(int64_t(job.points), kSlots) * ceil_div(job.outputs, kOutputs);
  }
};

// A lane's sums of a row are two columns out of every eight. With the weights' rows in this order,
// those that it has of each 32 are eight outputs in a row, which it can write at once.
constexpr int kRun = 8, kSpan = 4 * kRun;

__device__ __forceinline__ int output_of_column(int column) {
  return column / kSpan * kSpan + column % 8 / 2 * kRun + column % kSpan / 8 * 2 + column % 2;
}

// The taps at which any of a block's slots has a neighbour.
struct alignas(kCopyBytes) UsedTaps {
  int count;
  short taps[kMaxTaps];
  bool is_used[kMaxTaps];

  template <int kSlots>
  __device__ void find(const Convolution& job, int first_slot) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll 7  // a warp's share of 27 taps, so that their loads overlap
    for (int tap = threadIdx.x / kWarp; tap < job.taps; tap += kProductWarps) {
      const int* listed = job.neighbours + int64_t(tap) * job.points + first_slot;
      bool any = false;
#pragma unroll
      for (int slot = lane; slot < kSlots; slot += kWarp) {
        any |= slot < job.points - first_slot && listed[slot] >= 0;
      }
      any = __any_sync(kAllLanes, any);
      if (lane == 0) is_used[tap] = any;
    }
    __syncthreads();
    if (threadIdx.x < kWarp) {
      int found = 0;
      for (int first = 0; first < job.taps; first += kWarp) {
        const bool used = first + lane < job.taps && is_used[first + lane];
        const unsigned votes = __ballot_sync(kAllLanes, used);
        if (used) taps[found + __popc(votes & ((1u << lane) - 1))] = first + lane;
        found += __popc(votes);
      }
      if (lane == 0) count = found;
    }
    __syncthreads();
  }
};

// A thread's share of the copies: one 16-byte column of every stage, in some of its rows.
template <class Tile>
struct Gatherer {
  using T = typename Tile::T;
  static constexpr int kSources = Tile::kSlots / Tile::kRowsAtOnce;
  const Product& job;
  const short* taps;  // the block's own
  int tap_count, first_slot, first_output;

  int row = threadIdx.x / Tile::kCopies, column = threadIdx.x % Tile::kCopies * kPerCopy<T>;
  int turn = -1, tap = -1;            // the place in `taps`, and its tap or -1 past the end
  int channel = job.inputs + column;  // within that tap
  int sources[kSources]{};            // the rows' neighbours there

  // Moves on to the tap that holds `channel`. Its neighbours are loaded a stage before their use.
  __device__ __forceinline__ void settle() {
    if (channel < job.inputs) return;
    do channel -= job.inputs, ++turn;
    while (channel >= job.inputs);
    tap = turn >= tap_count ? -1 : job.neighbours ? taps[turn] : 0;
    const int* listed = job.neighbours + int64_t(tap) * job.points + first_slot;
#pragma unroll
    for (int i = 0; i < kSources; ++i) {
      const int slot = row + i * Tile::kRowsAtOnce;
      const bool exists = tap >= 0 && slot < job.points - first_slot;
      sources[i] = !exists ? -1 : job.neighbours ? listed[slot] : first_slot + slot;
    }
  }

  __device__ __forceinline__ void fill(typename Tile::Stage& stage) {
    const T* features = static_cast<const T*>(job.features) + channel;
#pragma unroll
    for (int i = 0; i < kSources; ++i) {
      const bool exists = in_range(sources[i], job.points);
      start_copy(&stage.features[row + i * Tile::kRowsAtOnce][column],
                 features + int64_t(exists ? sources[i] : 0) * job.inputs, exists);
    }
    const T* weights = static_cast<const T*>(job.packed) + greater(tap, 0) * job.inputs + channel;
#pragma unroll
    for (int skip = 0; skip < Tile::kOutputs; skip += Tile::kRowsAtOnce) {
      // Columns past the last output repeat it, and are not written.
      const int output = lesser(first_output + output_of_column(row + skip), job.outputs - 1);
      start_copy(&stage.weights[row + skip][column],
                 weights + int64_t(output) * (job.taps * job.inputs), tap >= 0);
    }
    channel += Tile::kDepth;
    settle();
  }
};

// Eight values of a row.
struct Run {
  float2 at[kRun / 2];

  template <class T>
  using Stored = Pack<Two<T>, kCopyBytes / sizeof(Two<T>)>;

  template <class T>
  __device__ __forceinline__ static Run load(const void* values, int64_t start) {
    constexpr int kTwos = kPerCopy<T> / 2;
    const auto* packs = reinterpret_cast<const Stored<T>*>(static_cast<const T*>(values) + start);
    Run run;
#pragma unroll
    for (int first = 0; first < kRun / 2; first += kTwos) {
      const Stored<T> pack = packs[first / kTwos];
#pragma unroll
      for (int i = 0; i < kTwos; ++i) run.at[first + i] = floats_of<T>(pack.at[i]);
    }
    return run;
  }

  template <class T>
  __device__ __forceinline__ void store(void* values, int64_t start) const {
    constexpr int kTwos = kPerCopy<T> / 2;
    auto* packs = reinterpret_cast<Stored<T>*>(static_cast<T*>(values) + start);
#pragma unroll
    for (int first = 0; first < kRun / 2; first += kTwos) {
      Stored<T> pack;
#pragma unroll
      for (int i = 0; i < kTwos; ++i) pack.at[i] = two_of<T>(at[first + i].x, at[first + i].y);
      packs[first / kTwos] = pack;
    }
  }

  // Each value becomes change(that value, the one beside it in `other`).
  template <class Change>
  __device__ __forceinline__ void update(const Run& other, Change&& change) {
#pragma unroll
    for (int i = 0; i < kRun / 2; ++i) {
      at[i] = {change(at[i].x, other.at[i].x), change(at[i].y, other.at[i].y)};
    }
  }
};

// The normal distribution's density and its integral, to 1e-7 (Abramowitz and Stegun, 26.2.17).
// `erff` takes twice the instructions, which would bound a wide layer's time.
struct Normal {
  float density, below;

  __device__ __forceinline__ explicit Normal(float x) {
    density = 0.39894228f * power_of_two(-0.72134752f * x * x);
    const float t = __fdividef(1.f, 1.f + 0.2316419f * fabsf(x));
    const float tail =
        density * t *
        (0.31938153f +
         t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
    below = x < 0 ? tail : 1.f - tail;
  }
};

// Writes the finished sums of a point's outputs. Kernels that never get a GELU leave out its code.
template <class T, bool kMayActivate>
__device__ __forceinline__ void write_run(const Product& job, int point, int output, Run run) {
  const int64_t at = int64_t(point) * job.outputs + output;
  if (job.bias)
    run.update(Run::load<float>(job.bias, output), [](float a, float b) { return a + b; });
  if (kMayActivate && job.before_gelu) {
    run.update(Run::load<T>(job.before_gelu, at), [](float grad, float x) {
      const Normal normal(x);
      return grad * (normal.below + x * normal.density);
    });
  }
  run.store<T>(job.out, at);
  if (kMayActivate && job.activated) {
    run.update(run, [](float x, float) { return x * Normal(x).below; });
    run.store<T>(job.activated, at);
  }
}

// With more than one part, the sums go to `parts` [part_count, points, outputs] instead.
template <class Tile>
__global__ void __launch_bounds__(kProductThreads)
    convolve_kernel(const __grid_constant__ Product job, int stages, float* parts, int part_count) {
  using T = typename Tile::T;
  extern __shared__ uint4 shared_words[];
  UsedTaps& used = *reinterpret_cast<UsedTaps*>(shared_words);
  auto* ring = reinterpret_cast<typename Tile::Stage*>(&used + 1);

  // The last slots have the most neighbours, so their blocks start first.
  const int block = gridDim.x - 1 - blockIdx.x, part = block % part_count,
            tile = block / part_count;
  const int across = ceil_div(job.outputs, Tile::kOutputs);
  const int first_slot = tile / across * Tile::kSlots,
            first_output = tile % across * Tile::kOutputs;
  if (job.neighbours) used.find<Tile::kSlots>(job, first_slot);
  const int all_taps = job.neighbours ? used.count : 1, first_tap = all_taps * part / part_count;
  const int tap_count = all_taps * (part + 1) / part_count - first_tap;

  Gatherer<Tile> gatherer{job, used.taps + first_tap, tap_count, first_slot, first_output};
  gatherer.settle();
  TileSums<Tile::kSlots, Tile::kOutputs> sums;
  run_ring(
      ceil_div(tap_count * job.inputs, Tile::kDepth), stages,
      [&](int stage) { gatherer.fill(ring[stage]); },
      [&](int stage) {
        const auto& at = ring[stage];
#pragma unroll
        for (int k = 0; k < Tile::kDepth; k += kSide) {
          sums.add([&](int i) { return load_operand<false>(&at.features[i][k], Tile::kStride); },
                   [&](int j) { return load_operand<false>(&at.weights[j][k], Tile::kStride); });
        }
      });

#pragma unroll
  for (int i = 0; i < 2 * sums.kDown; ++i) {
    if (sums.row(i) >= job.points - first_slot) continue;
    const int slot = first_slot + sums.row(i), point = job.order ? job.order[slot] : slot;
#pragma unroll
    for (int j = 0; j < 2 * sums.kAcross; j += 4) {
      const int output = first_output + sums.first_column + j * 8 + threadIdx.x % 4 * kRun;
      if (!in_range(point, job.points) || output >= job.outputs) continue;
      const Run run{{sums.in_square(i, j), sums.in_square(i, j + 1), sums.in_square(i, j + 2),
                     sums.in_square(i, j + 3)}};
      if (parts) {
        run.store<float>(parts, (int64_t(part) * job.points + point) * job.outputs + output);
      } else {
        write_run<T, Tile::kOutputs == 64>(job, point, output, run);
      }
    }
  }
}

template <class T>
__global__ void add_parts_kernel(const __grid_constant__ Product job, const float* parts,
                                 int part_count) {
  const int64_t at = thread_index() * kRun, size = int64_t(job.points) * job.outputs;
  if (at >= size) return;
  Run sum{};
#pragma unroll 4
  for (int part = 0; part < part_count; ++part) {
    sum.update(Run::load<float>(parts, part * size + at), [](float a, float b) { return a + b; });
  }
  write_run<T, false>(job, at / job.outputs, at % job.outputs, sum);
}

// Launches the tiles if they make at least `least_blocks` and their ring fits, and returns whether.
template <class Tile>
bool try_tiles(const Cuda& cuda, const Product& job, int least_blocks) {
  constexpr size_t kStageBytes = sizeof(typename Tile::Stage);
  constexpr int kLeastTapsPerPart = 3;
  const int64_t tiles = Tile::tiles(job), size = int64_t(job.points) * job.outputs;
  const int wanted =
      (Tile::kOutputs < 128 ? 4 : 2) * multiprocessors(cuda);  // what it holds at once
  const int part_count =
      greater<int64_t>(lesser<int64_t>(wanted / tiles, job.taps / kLeastTapsPerPart), 1);
  const int stages = ring_stages(cuda, kStageBytes, sizeof(UsedTaps));
  if (tiles * part_count < least_blocks || stages < kLeastStages) return false;
  const int touched = lesser(stages, ceil_div(job.taps * job.inputs, Tile::kDepth));
  float* parts = part_count > 1 ? std::get<0>(cuda.scratch<float>(part_count * size)) : nullptr;
  launch(cuda, convolve_kernel<Tile>,
         {tiles * part_count, kProductThreads, sizeof(UsedTaps) + touched * kStageBytes}, job,
         stages, parts, part_count);
  if (parts)
    launch(cuda, add_parts_kernel<typename Tile::T>, thread_per(size / kRun), job, parts,
           part_count);
  return true;
}

// The L2 cache bounds these products, and larger tiles read less of it. So this takes the largest
// that still fills the GPU.
template <class T>
void launch_best_tiles(const Cuda& cuda, const Product& job) {
  constexpr int kLongDepth = 256;
  const int processors = multiprocessors(cuda);
  if constexpr (!kIsFloat<T>) {
    const bool has_gelu = job.activated || job.before_gelu;
    const bool is_wide = job.outputs >= 128 && job.taps * job.inputs >= kLongDepth && !has_gelu;
    if (is_wide && try_tiles<Tiling<T, 128, 128, 8>>(cuda, job, processors)) return;
    const bool is_narrow = job.outputs <= 32 && !has_gelu;
    if (is_narrow && try_tiles<Tiling<T, 128, 32, 4>>(cuda, job, 2 * processors)) return;
    if (try_tiles<Tiling<T, 128, 64, 4>>(cuda, job, 2 * processors)) return;
  }
  if (!try_tiles<Tiling<T, 64, 64, 8>>(cuda, job, 0)) {
    throw std::runtime_error("the GPU has too little shared memory for a convolution");
  }
}

}  // namespace

void run(const Cuda& cuda, const Product& job) {
  if (job.points == 0) return;
  with_device_type(job.precision, [&](auto zero) { launch_best_tiles<decltype(zero)>(cuda, job); });
}

void run(const Cuda& cuda, const Convolve& job) { run(cuda, pack_weights(cuda, {job}).front()); }

}  // namespace kernelyard::pointops
