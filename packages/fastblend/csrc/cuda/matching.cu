// The steps of PatchMatch on the GPU. A block owns a tile of 32 x 4 pixels of one item, and a
// thread owns one pixel. Nothing is in shared memory: the patches of a tile's candidates overlap,
// so L1 serves them. Holding the target's patch in registers costs more in occupancy than it saves.
#include "kernelyard/cuda.cuh"
#include "matching.h"

namespace kernelyard::fastblend {
namespace {

constexpr int kThreads = 128;
constexpr int kTileColumns = kWarp;
constexpr int kTileRows = kThreads / kTileColumns;
template <class Pixel>
constexpr int kMaxUnrolledPatch = std::is_same_v<Pixel, Texel> ? 15 : 7;

// How the blocks cover a level's pixels, and `border` more on every side.
struct Tiling {
  unsigned tiles_across, tiles_down;
  int border;

  Tiling(const Level& level, int border)
      : tiles_across(ceil_div(level.width + 2 * border, kTileColumns)),
        tiles_down(ceil_div(level.height + 2 * border, kTileRows)),
        border(border) {}

  Grid grid(int64_t items) const { return {items * tiles_across * tiles_down, kThreads}; }

  // Finds this thread's item and pixel. Returns false if the pixel lies outside.
  __device__ bool locate(const Level& level, int64_t& item, Point& at) const {
    item = blockIdx.x / tiles_across / tiles_down;
    at.row =
        blockIdx.x / tiles_across % tiles_down * kTileRows + threadIdx.x / kTileColumns - border;
    at.column = blockIdx.x % tiles_across * kTileColumns + threadIdx.x % kTileColumns - border;
    return at.row < level.height + border && at.column < level.width + border;
  }
};

template <class Job>
__global__ void __launch_bounds__(kThreads)
    pixel_kernel(const __grid_constant__ Job job, Tiling tiling) {
  int64_t item;
  if (Point at; tiling.locate(job.level, item, at)) job(item, at);
}

__device__ Texel fetch(const Texel* pixel) {
  const uint2 words = __ldg(reinterpret_cast<const uint2*>(pixel));
  return {words.x, words.y};
}

__device__ WideTexel fetch(const WideTexel* pixel) {
  const uint4 words = __ldg(reinterpret_cast<const uint4*>(pixel));
  return {{words.x, words.y, words.z}, words.w};
}

// Compares two 8-bit patches a row at a time, and stops once their weighted error has reached the
// bound. kPatch is their size if that is known when compiling, or else 0.
template <class Pixel, int kPatch>
struct PackedComparison {
  const Level& level;

  __device__ Errors operator()(const uint8_t* a, const uint8_t* b, float weight,
                               float bound) const {
    const int patch = kPatch ? kPatch : level.patch(), pitch = level.padded_width();
    const Pixel *row_a = reinterpret_cast<const Pixel*>(a),
                *row_b = reinterpret_cast<const Pixel*>(b);
    uint32_t guide = 0, style = 0;
#pragma unroll 1
    for (int y = 0; y < patch; ++y, row_a += pitch, row_b += pitch) {
#pragma unroll(kPatch ? kPatch : 4)
      for (int x = 0; x < patch; ++x) {
        const Pixel p = fetch(row_a + x), q = fetch(row_b + x);
        guide = guide_distance(p, q, guide), style = squared_distance(p.style, q.style, style);
      }
      if (fmaf(weight, guide, style) >= bound) break;
    }
    return {float(guide), float(style)};
  }
};

// The usual case of Improve: in 8 bits, scored, without pairs, and with a patch of size kPatch.
template <class Pixel, int kPatch>
__global__ void __launch_bounds__(kThreads)
    unrolled_kernel(const __grid_constant__ Improve<uint8_t> job, Tiling tiling) {
  int64_t item;
  if (Point at; tiling.locate(job.level, item, at)) {
    job.improve_one(item, at, PackedComparison<Pixel, kPatch>{job.level});
  }
}

// Every other case of Improve.
template <class T, class Pixel>
__global__ void __launch_bounds__(kThreads)
    improve_kernel(const __grid_constant__ Improve<T> job, Tiling tiling) {
  using Compare =
      std::conditional_t<std::is_same_v<T, float>, PlainComparison<T>, PackedComparison<Pixel, 0>>;
  int64_t task;
  if (Point at; tiling.locate(job.level, task, at)) job(task, at, Compare{job.level});
}

// Goes through the odd sizes from kPatch up, for an unrolled kernel that fits the job.
template <class Pixel, int kPatch = 3, class T>
auto kernel_for(const Improve<T>& job) {
  if constexpr (std::is_same_v<T, float> || kPatch > kMaxUnrolledPatch<Pixel>) {
    return improve_kernel<T, Pixel>;
  } else {
    const bool fits = job.level.patch() == kPatch && job.errors && !job.pairwise;
    return fits ? unrolled_kernel<Pixel, kPatch> : kernel_for<Pixel, kPatch + 2>(job);
  }
}

}  // namespace

template <class Job>
void run(const Cuda& cuda, const EachPixel<Job>& each) {
  const Tiling tiling(each.job.level, each.job.border());
  launch(cuda, pixel_kernel<Job>, tiling.grid(each.job.level.batch), each.job, tiling);
}

template <class T>
void run(const Cuda& cuda, const Improve<T>& job) {
  const Tiling tiling(job.level, 0);
  const Grid grid = tiling.grid(job.tasks());
  if constexpr (std::is_same_v<T, float>) {
    launch(cuda, kernel_for<float>(job), grid, job, tiling);
  } else {
    const auto kernel = job.level.is_wide() ? kernel_for<WideTexel>(job) : kernel_for<Texel>(job);
    launch(cuda, kernel, grid, job, tiling);
  }
}

template void run(const Cuda&, const EachPixel<Start>&);
template void run(const Cuda&, const EachPixel<Shrink<uint8_t>>&);
template void run(const Cuda&, const EachPixel<Shrink<float>>&);
template void run(const Cuda&, const EachPixel<Vote<uint8_t>>&);
template void run(const Cuda&, const EachPixel<Vote<float>>&);
template void run(const Cuda&, const EachPixel<Blend<Texel>>&);
template void run(const Cuda&, const EachPixel<Blend<Texel, true>>&);
template void run(const Cuda&, const EachPixel<Blend<WideTexel>>&);
template void run(const Cuda&, const EachPixel<Blend<WideTexel, true>>&);
template void run(const Cuda&, const EachPixel<Blend<float>>&);
template void run(const Cuda&, const Improve<uint8_t>&);
template void run(const Cuda&, const Improve<float>&);

}  // namespace kernelyard::fastblend
