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

// A point's code is its cloud's number, and then its cell's `bits` on each axis, interleaved.
__global__ void morton_kernel(const float* xyz, int count, Box extent, float scale, int bits,
                              const Cloud* clouds, int cloud_count, uint64_t* codes) {
  const int64_t i = thread_index();
  if (i >= count) return;
  int cells[3];
  for (int a = 0; a < 3; ++a) {
    cells[a] = min(__float2int_rz((xyz[3 * i + a] - extent.low[a]) * scale), (1 << bits) - 1);
  }
  uint64_t code = first_where(0, cloud_count, [&](int n) { return clouds[n].end > i; });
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

Box checked_extent(const Cuda& cuda, const char* name, const float* xyz, int count) {
  const auto [box, first_bad] = find_extent(cuda, xyz, count);
  if (first_bad >= 0) refuse_coordinate(name, read_back(cuda, xyz + first_bad), first_bad);
  return box;
}

const Point* sort_points(const Cuda& cuda, const float* xyz, int count, const Box& extent,
                         const Cloud* clouds, int cloud_count) {
  const int cloud_bits = bits_below(cloud_count);
  const int bits = lesser(kMortonBits, 64 - cloud_bits) / 3;
  float side = 0;
  for (int a = 0; a < 3; ++a) side = greater(side, extent.high[a] - extent.low[a]);
  const auto [codes, points] = cuda.scratch<uint64_t, Point>(count, count);
  launch(cuda, morton_kernel, thread_per(count), xyz, count, extent, (1 << bits) / side, bits,
         clouds, cloud_count, codes);
  const int* sources = sort_keys(cuda, codes, count, 3 * bits + cloud_bits).sources;
  launch(cuda, gather_kernel, thread_per(count), xyz, sources, count, points);
  return points;
}

}  // namespace kernelyard::pointops
