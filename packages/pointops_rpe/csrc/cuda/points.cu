// A batch's extent, and the sort of its points into Morton order.
#include <cstring>

#include "kernelyard/reply.cuh"
#include "points.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kExtentBlocks = 128;
constexpr int kMortonBits = 48;

// The extent as the kernel finds it. Each field is a minimum, so one memset starts them all.
struct Minima {
  unsigned low[3], negated_high[3];
  unsigned long long first_bad;
};

// Maps a float to an unsigned number that sorts as the float does, for atomicMin.
__device__ unsigned to_ordered(float value) {
  const unsigned bits = __float_as_uint(value);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

float from_ordered(unsigned number) {
  const unsigned bits = number >> 31 ? number << 1 >> 1 : ~number;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

__global__ void extent_kernel(const float* xyz, int count, Minima* result) {
  Box box;
  for (int64_t i = thread_index(); i < count; i += gridDim.x * blockDim.x) {
    box.add(xyz + 3 * i, xyz + 3 * i);
    for (int64_t at = 3 * i; at < 3 * i + 3; ++at) {
      if (!(fabsf(xyz[at]) <= kFarthest)) atomicMin(&result->first_bad, at);
    }
  }
  box = box.over_warp();
  for (int a = 0; a < 3 && threadIdx.x % kWarp == 0; ++a) {
    atomicMin(result->low + a, to_ordered(box.low[a]));
    atomicMin(result->negated_high + a, to_ordered(-box.high[a]));
  }
}

// Where most of a cloud lies. Its bounding box would not do: one stray point would leave all the
// others in one cell.
struct Frame {
  static constexpr float kEvenRadii = 4, kOctaves = 64;
  float centre[3], radius;

  // From 0 to 1. Near the centre places are evenly spaced, and beyond on a logarithmic scale. The
  // centre is at a third, which no halving comes near, so no cell's face runs along the ground.
  __device__ float place(float x, int axis) const {
    const float offset = x - centre[axis], size = fabsf(offset) / (kEvenRadii * radius);
    const float squeezed = size <= 1 ? size : 1 + lesser(__log2f(size) / kOctaves, 1.f);
    return (2 + copysignf(squeezed, offset)) / 6;
  }
};

// The value that comes at `place`, when those of the warp's lanes are sorted.
__device__ float sorted_value(float own, int place) {
  int before = 0;
  for (int lane = 0; lane < kWarp; ++lane) {
    const float other = __shfl_sync(kAllLanes, own, lane);
    before += other < own || (other == own && lane < int(threadIdx.x % kWarp));
  }
  return __shfl_sync(kAllLanes, own, __ffs(__ballot_sync(kAllLanes, before == place)) - 1);
}

// A warp judges a cloud by 32 of its points: their median, and a radius that holds all but two.
__global__ void frame_kernel(const float* xyz, const Cloud* clouds, int count, Frame* frames) {
  constexpr int kStrays = 2;
  constexpr float kLeastRadius = 1e-12f;
  const int64_t number = thread_index() / kWarp, lane = threadIdx.x % kWarp;
  if (number >= count || clouds[number].begin == clouds[number].end) return;
  const Cloud cloud = clouds[number];
  const float* p = xyz + 3 * (cloud.begin + (cloud.end - cloud.begin) * lane / kWarp);
  Frame frame;
  float gap = kLeastRadius;
  for (int a = 0; a < 3; ++a) {
    frame.centre[a] = sorted_value(p[a], kWarp / 2);
    gap = greater(gap, fabsf(p[a] - frame.centre[a]));
  }
  frame.radius = sorted_value(gap, kWarp - 1 - kStrays);
  if (lane == 0) frames[number] = frame;
}

// A point's code is its cloud's number, and then its cell's `bits` on each axis, interleaved.
__global__ void morton_kernel(const float* xyz, int count, const Frame* frames, int bits,
                              const Cloud* clouds, int cloud_count, uint64_t* codes) {
  const int64_t i = thread_index();
  if (i >= count) return;
  uint64_t code = first_where(0, cloud_count, [&](int n) { return clouds[n].end > i; });
  const Frame frame = frames[code];
  int cells[3];
  for (int a = 0; a < 3; ++a) {
    cells[a] = min(int(frame.place(xyz[3 * i + a], a) * (1 << bits)), (1 << bits) - 1);
  }
  for (int bit = bits - 1; bit >= 0; --bit) {
    for (int cell : cells) code = code << 1 | (cell >> bit & 1);
  }
  codes[i] = code;
}

__global__ void gather_kernel(const float* xyz, const int* sources, int count, Point* points) {
  if (thread_index() >= count) return;
  const int index = sources[thread_index()];
  const float* p = xyz + 3 * int64_t(index);
  points[thread_index()] = {{p[0], p[1], p[2]}, index};
}

}  // namespace

Extent find_extent(const Cuda& cuda, const float* xyz, int count) {
  if (is_capturing(cuda)) {
    throw std::invalid_argument("xyz: geometry waits for the GPU, so a CUDA graph cannot hold it");
  }
  if (!count) return {{}, -1};
  const auto [result] = cuda.scratch<Minima>(1);
  check(cudaMemsetAsync(result, 0xff, sizeof *result, stream_of(cuda)));
  Grid grid = thread_per(count);
  grid.blocks = lesser<int64_t>(grid.blocks, kExtentBlocks);
  launch(cuda, extent_kernel, grid, xyz, count, result);
  const Minima minima = read_back(cuda, result);
  Extent found{{}, int64_t(minima.first_bad)};
  for (int a = 0; a < 3; ++a) {
    found.box.low[a] = from_ordered(minima.low[a]);
    found.box.high[a] = -from_ordered(minima.negated_high[a]);
  }
  return found;
}

void require_finite(const Cuda& cuda, const char* name, const float* xyz, int count) {
  const int64_t first_bad = find_extent(cuda, xyz, count).first_bad;
  if (first_bad >= 0) refuse_coordinate(name, read_back(cuda, xyz + first_bad), first_bad);
}

const Point* sort_points(const Cuda& cuda, const float* xyz, int count, const Cloud* clouds,
                         int cloud_count) {
  const int cloud_bits = bits_below(cloud_count);
  const int bits = lesser(kMortonBits, 64 - cloud_bits) / 3;
  const auto [frames, codes, points] =
      cuda.scratch<Frame, uint64_t, Point>(cloud_count, count, count);
  launch(cuda, frame_kernel, thread_per(int64_t(cloud_count) * kWarp), xyz, clouds, cloud_count,
         frames);
  launch(cuda, morton_kernel, thread_per(count), xyz, count, frames, bits, clouds, cloud_count,
         codes);
  const int* sources = sort_keys(cuda, codes, count, 3 * bits + cloud_bits).sources;
  launch(cuda, gather_kernel, thread_per(count), xyz, sources, count, points);
  return points;
}

}  // namespace kernelyard::pointops
