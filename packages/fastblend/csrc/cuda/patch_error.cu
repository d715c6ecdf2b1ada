// Patch errors. A thread walks down a few pixels of one column and keeps its patch's row sums in
// registers. Where a pixel continues the match above it, as most do in a converged field, only one
// row is new. A row is contiguous, so it is read as aligned float4s and shifted into place, which
// takes a quarter of the load instructions and no repacked copy of the images.
#include "field_check.cuh"

namespace kernelyard::fastblend {
namespace {

constexpr int kThreads = 128;
constexpr int kMaxThreadRows = 8;
// To a multiprocessor. The threads of small images take fewer rows, so that there are this many.
constexpr int kWantedThreads = 1024;
constexpr int kChannels = 3, kMaxUnrolledPatch = 15;

// One row of a patch, in registers.
template <int kPatch>
struct Row {
  static constexpr int kCount = kPatch * kChannels, kQuads = ceil_div(kCount + 3, 4);
  Point start;
  int64_t offset;
  float values[4 * kQuads];

  // A row above or below the array reads the tensor's start instead, for clip() to clear.
  __device__ __forceinline__ Row(const Frames& frames, int64_t item, Point centre, int dy)
      : start{centre.row + dy, centre.column - kPatch / 2},
        offset(in_range(start.row + frames.pad, frames.padded_height()) ? frames.offset(item, start)
                                                                        : 0) {}

  // Of a patch that lies in its array, which needs no clipping.
  __device__ __forceinline__ explicit Row(int64_t offset) : offset(offset) {}

  // Whether its quads lie in the tensor, if only in a neighbouring row or item.
  __device__ __forceinline__ bool readable(const Frames& frames) const {
    return offset >= 0 && offset + kCount + 3 <= frames.batch * frames.image_size();
  }

  __device__ __forceinline__ void read(const float* image) {
    const int shift = offset & 3;
    const float4* quads = reinterpret_cast<const float4*>(image + (offset - shift));
#pragma unroll
    for (int q = 0; q < kQuads; ++q) {
      const float4 quad = 4 * q < kCount || 4 * q < kCount + shift ? __ldg(quads + q) : float4{};
      values[4 * q] = quad.x, values[4 * q + 1] = quad.y;
      values[4 * q + 2] = quad.z, values[4 * q + 3] = quad.w;
    }
#pragma unroll
    for (int i = 0; i <= kCount; ++i) values[i] = shift & 2 ? values[i + 2] : values[i];
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = shift & 1 ? values[i + 1] : values[i];
  }

  // Zeroes the pixels outside the array.
  __device__ __forceinline__ void clip(const Frames& frames) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (!frames.in_array({start.row, start.column + i / kChannels})) values[i] = 0;
    }
  }
};

template <int kPatch>
__device__ __forceinline__ float squared_distance(const Row<kPatch>& a, const Row<kPatch>& b) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < Row<kPatch>::kCount; ++i) {
    const float difference = a.values[i] - b.values[i];
    sum += difference * difference;
  }
  return sum;
}

// The blocks to a multiprocessor that leave each thread the registers for two Rows.
constexpr int resident_blocks(int patch) {
  return patch <= 5 ? 7 : patch <= 9 ? 5 : patch <= 13 ? 4 : 3;
}

template <int kPatch>
__global__ void __launch_bounds__(kThreads, resident_blocks(kPatch))
    sliding_kernel(PatchError job, FieldCheck check, int rows) {
  if (blockIdx.x < check.blocks) return check.run(job.frames, job.field_a, job.field_b);
  constexpr int kRadius = kPatch / 2;
  Frames& frames = job.frames;
  frames.channels = kChannels, frames.radius = kRadius;  // as constants, for the compiler
  const int across = ceil_div(frames.width, kWarp), down = ceil_div(frames.height, rows);
  const int64_t warp = check.worker_index() / kWarp, item = warp / down / across;
  const int column = warp / down % across * kWarp + threadIdx.x % kWarp;
  const int top = warp % down * rows, bottom = lesser(top + rows, frames.height);
  if (item >= frames.batch || column >= frames.width) return;

  const int inner_rows = greater(0, frames.padded_height() - kPatch);
  const int inner_columns = greater(0, frames.padded_width() - kPatch + 1);
  float sums[kPatch] = {};
  Point above_a{-2, 0}, above_b{-2, 0};
  Point next_a = job.field_a.unchecked(frames, item, {top, column});
  Point next_b = job.field_b.unchecked(frames, item, {top, column});
  for (int row = top; row < bottom; ++row) {
    const Point in_a = next_a, in_b = next_b;
    if (row + 1 < bottom) {
      next_a = job.field_a.unchecked(frames, item, {row + 1, column});
      next_b = job.field_b.unchecked(frames, item, {row + 1, column});
    }
    float& result = job.result[frames.cell(item, {row, column})];
    if (!job.field_a.accepts(frames, in_a) || !job.field_b.accepts(frames, in_b)) {
      result = INFINITY;
      above_a.row = -2;
      continue;
    }
    const bool continues = in_a.row == above_a.row + 1 && in_a.column == above_a.column &&
                           in_b.row == above_b.row + 1 && in_b.column == above_b.column;
    above_a = in_a, above_b = in_b;

    const auto push = [&](float sum) {
#pragma unroll
      for (int i = 0; i < kPatch; ++i) sums[i] = i + 1 < kPatch ? sums[i + 1] : sum;
    };
    const auto is_inner = [&](Point centre) {  // with a row to spare, for the last quad
      return in_range(centre.row + frames.pad - kRadius, inner_rows) &&
             in_range(centre.column + frames.pad - kRadius, inner_columns);
    };
    int dy = continues ? kRadius : -kRadius;
    if (is_inner(in_a) && is_inner(in_b)) {
      Row<kPatch> a(frames.offset(item, {in_a.row + dy, in_a.column - kRadius}));
      Row<kPatch> b(frames.offset(item, {in_b.row + dy, in_b.column - kRadius}));
#pragma unroll 1
      for (; dy <= kRadius; ++dy, a.offset += frames.row_size(), b.offset += frames.row_size()) {
        a.read(job.a), b.read(job.b);
        push(squared_distance(a, b));
      }
    }
#pragma unroll 1
    for (; dy <= kRadius; ++dy) {
      Row<kPatch> a(frames, item, in_a, dy), b(frames, item, in_b, dy);
      if (a.readable(frames) && b.readable(frames)) {
        a.read(job.a), b.read(job.b);
        a.clip(frames), b.clip(frames);
        push(squared_distance(a, b));
      } else {
        push(job.row_error(item, in_a, in_b, dy));
      }
    }
    float total = 0;
#pragma unroll
    for (const float sum : sums) total += sum;
    result = total;
  }
}

// A thread for each pixel: any patch size and channel count.
__global__ void direct_kernel(PatchError job, FieldCheck check) {
  const Frames& frames = job.frames;
  if (blockIdx.x < check.blocks) return check.run(frames, job.field_a, job.field_b);
  const int64_t pixel = check.worker_index();
  if (pixel >= frames.pixels()) return;
  const int64_t line = pixel / frames.width, item = line / frames.height;
  const Point at{int(line % frames.height), int(pixel % frames.width)};
  const Point in_a = job.field_a.unchecked(frames, item, at);
  const Point in_b = job.field_b.unchecked(frames, item, at);
  if (!job.field_a.accepts(frames, in_a) || !job.field_b.accepts(frames, in_b)) {
    job.result[pixel] = INFINITY;
    return;
  }
  const bool whole = frames.holds_patch(in_a) && frames.holds_patch(in_b);
  float total = 0;
  for (int dy = -frames.radius; dy <= frames.radius; ++dy) {
    if (!whole) {
      total += job.row_error(item, in_a, in_b, dy);
      continue;
    }
    const float* a = job.a + frames.offset(item, {in_a.row + dy, in_a.column - frames.radius});
    const float* b = job.b + frames.offset(item, {in_b.row + dy, in_b.column - frames.radius});
    float sum = 0;
    for (int i = 0; i < frames.patch() * frames.channels; ++i) {
      const float difference = __ldg(a + i) - __ldg(b + i);
      sum += difference * difference;
    }
    total += sum;
  }
  job.result[pixel] = total;
}

template <int kPatch = 3>
void launch_for_patch(const Cuda& cuda, const PatchError& job) {
  const Frames& frames = job.frames;
  if constexpr (kPatch > kMaxUnrolledPatch) {
    launch_and_check(cuda, direct_kernel, thread_per(frames.pixels()), job);
  } else if (frames.patch() == kPatch && frames.channels == kChannels) {
    const int rows = clamp<int64_t>(frames.pixels() / (kWantedThreads * multiprocessors(cuda)), 1,
                                    kMaxThreadRows);
    const int64_t warps =
        frames.batch * ceil_div(frames.width, kWarp) * ceil_div(frames.height, rows);
    launch_and_check(cuda, sliding_kernel<kPatch>, {ceil_div(warps * kWarp, kThreads), kThreads},
                     job, rows);
  } else {
    launch_for_patch<kPatch + 2>(cuda, job);
  }
}

}  // namespace

void run(const Cuda& cuda, const PatchError& job) { launch_for_patch(cuda, job); }

}  // namespace kernelyard::fastblend
