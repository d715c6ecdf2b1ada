// Remap, as a gather. With D[y] = f[y] - y, pixel x is the mean of source[x + D[y]] over the field
// entries y around it, so equal displacements cast equal votes. A block holds the displacements
// around its tile in shared memory, with a bit mask for each column that marks where they change.
// A thread then reads the source once for each run down a column, not once for each entry.
#include "field_check.cuh"

namespace kernelyard::fastblend {
namespace {

constexpr int kTileRows = 16, kTileColumns = kWarp, kThreads = 256;
constexpr int kMaxRadius = 8;  // a column of the tile and its halo fits a 32-bit mask
constexpr int kRows = kTileRows + 2 * kMaxRadius, kColumns = kTileColumns + 2 * kMaxRadius;
constexpr int kMaxChunk = 4;         // channels summed in one pass
constexpr int kNoVote = -(1 << 30);  // a shift that leads outside any image

// The displacement of the field entry at `at`.
__device__ __forceinline__ Point displacement(const Remap& job, int64_t item, Point at) {
  if (!job.frames.in_image(at)) return {kNoVote, 0};
  const Point match = job.field.points[job.frames.cell(item, at)];
  if (!job.field.accepts(job.frames, match)) return {kNoVote, 0};
  return {match.row - at.row, match.column - at.column};
}

// The running mean of one pixel: all its channels if kChannels is not 0, else a chunk of them.
template <int kChannels>
struct VoteSum {
  static constexpr int kSums = kChannels ? kChannels : kMaxChunk;
  const Frames& frames;
  const float* origin;  // the source at the pixel itself
  Point at;
  int channels;
  float sums[kSums] = {}, votes = 0;

  __device__ __forceinline__ void add(Point shift, float count) {
    if (!frames.in_image({at.row + shift.row, at.column + shift.column})) return;
    const float* from =
        origin + (int64_t(shift.row) * frames.padded_width() + shift.column) * frames.channels;
    votes += count;
    if constexpr (kChannels == 3) {
      // Two loads instead of three, since scattered votes are bound by requests to L1.
      const bool odd = reinterpret_cast<uintptr_t>(from) & sizeof(float);
      const float2 pair = __ldg(reinterpret_cast<const float2*>(from + odd));
      const float single = __ldg(odd ? from : from + 2);
      sums[0] += count * (odd ? single : pair.x);
      sums[1] += count * (odd ? pair.x : pair.y);
      sums[2] += count * (odd ? pair.y : single);
    } else {
#pragma unroll
      for (int c = 0; c < kSums; ++c) {
        if (c < channels) sums[c] += count * __ldg(from + c);
      }
    }
  }
};

// Writes a pixel of the padded result; vote(mean) adds the votes for it.
template <int kChannels, class Vote>
__device__ __forceinline__ void write_pixel(const Remap& job, int64_t item, Point at, Vote vote) {
  constexpr int kSums = VoteSum<kChannels>::kSums;
  const Frames& frames = job.frames;
  if (!frames.in_array(at)) return;
  const int64_t offset = frames.offset(item, at);
  for (int first = 0; first < frames.channels; first += kSums) {
    VoteSum<kChannels> mean{frames, job.source + offset + first, at, frames.channels - first};
    if (frames.in_image(at)) vote(mean);
#pragma unroll
    for (int c = 0; c < kSums; ++c) {
      if (c < mean.channels) job.result[offset + first + c] = mean.sums[c] / fmaxf(mean.votes, 1);
    }
  }
}

template <int kChannels, bool kStaged>
__global__ void __launch_bounds__(kThreads) remap_kernel(Remap job, FieldCheck check) {
  if (blockIdx.x < check.blocks) return check.run(job.frames, job.field);
  const unsigned tile = check.worker_block();
  Frames& frames = job.frames;
  if (kChannels) frames.channels = kChannels;  // as a constant, for the compiler
  const unsigned across = ceil_div(frames.padded_width(), kTileColumns);
  const unsigned down = ceil_div(frames.padded_height(), kTileRows);
  const int64_t item = tile / across / down;
  const int top = tile / across % down * kTileRows - frames.pad;
  const int left = tile % across * kTileColumns - frames.pad;
  const int radius = frames.radius, patch = frames.patch();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  constexpr int kWarps = kThreads / kWarp;

  if constexpr (!kStaged) {
    for (int y = warp; y < kTileRows; y += kWarps) {
      const Point at{top + y, left + lane};
      write_pixel<kChannels>(job, item, at, [&](auto& mean) {
        for (int dy = -radius; dy <= radius; ++dy) {
          for (int dx = -radius; dx <= radius; ++dx) {
            mean.add(displacement(job, item, {at.row + dy, at.column + dx}), 1);
          }
        }
      });
    }
  } else {
    __shared__ Point shifts[kRows][kColumns + 1];  // the odd pitch lets a warp read a column
    __shared__ unsigned changes[kColumns];         // bit y: row y differs from row y + 1
    const int rows = kTileRows + 2 * radius, columns = kTileColumns + 2 * radius;
#pragma unroll
    for (int i = 0; i < kRows * kColumns; i += kThreads) {
      const int y = (i + threadIdx.x) / kColumns, x = (i + threadIdx.x) % kColumns;
      if (y < rows && x < columns) {
        shifts[y][x] = displacement(job, item, {top - radius + y, left - radius + x});
      }
    }
    __syncthreads();
    for (int x = warp; x < columns; x += kWarps) {
      const Point own = shifts[lesser(lane, rows - 1)][x],
                  below = shifts[lesser(lane + 1, rows - 1)][x];
      const unsigned mask =
          __ballot_sync(kAllLanes, own.row != below.row || own.column != below.column);
      if (lane == 0) changes[x] = mask;
    }
    __syncthreads();

    const unsigned last_row = 1u << (patch - 1);
    const int aligned = round_up(lane, patch);
    for (int y = warp; y < kTileRows; y += kWarps) {
      write_pixel<kChannels>(job, item, {top + y, left + lane}, [&](auto& mean) {
        // Each lane starts from a multiple of the patch's width and goes round, so that lanes side
        // by side take one entry at a time, and their scattered votes share lines of the cache.
        for (int n = 0, x = aligned; n < patch; ++n, x = x + 1 < lane + patch ? x + 1 : lane) {
          // From the bottom up: each set bit ends a run, and the first run reaches the top.
          unsigned ends = changes[x] >> y & (last_row - 1);
          for (int end = patch - 1; end >= 0;) {
            const int above = 31 - __clz(ends);
            mean.add(shifts[y + end][x], end - above);
            end = above;
            ends &= ~(0x80000000u >> __clz(ends | 1));
          }
        }
      });
    }
  }
}

}  // namespace

void run(const Cuda& cuda, const Remap& job) {
  const Frames& frames = job.frames;
  const int64_t tiles = frames.batch * ceil_div(frames.padded_height(), kTileRows) *
                        ceil_div(frames.padded_width(), kTileColumns);
  const auto kernel = frames.radius > kMaxRadius ? remap_kernel<0, false>
                      : frames.channels == 3     ? remap_kernel<3, true>
                                                 : remap_kernel<0, true>;
  launch_and_check(cuda, kernel, {tiles, kThreads}, job);
}

}  // namespace kernelyard::fastblend
