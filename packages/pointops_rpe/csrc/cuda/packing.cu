// Rounds layers' weights for their products, and adds up the shares of their gradients.
#include "products.cuh"
#include "tensor_cores.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kThreads = 256;
constexpr int kPackSide = 32;

struct Packing {
  Convolve layer;
  void* packed;
};

// A block moves a square of one tap's matrix through shared memory, so that it reads along rows
// even if it transposes.
template <class T>
__global__ void __launch_bounds__(kThreads)
    pack_kernel(const __grid_constant__ TaskList<Packing, kMaxLayers> list) {
  __shared__ float square[kPackSide][kPackSide + 1];
  int block;
  const Packing task = list.find(block);
  const Convolve& job = task.layer;
  const int across = ceil_div(job.inputs, kPackSide), tap = block / across % job.taps;
  const int first_input = block % across * kPackSide;
  const int first_output = block / across / job.taps * kPackSide;
  const auto inside = [&](int row, int column) {
    return first_output + row < job.outputs && first_input + column < job.inputs;
  };
  const int lane = threadIdx.x % kPackSide, first_line = threadIdx.x / kPackSide;
#pragma unroll
  for (int skip = 0; skip < kPackSide; skip += kThreads / kPackSide) {
    const int line = first_line + skip;
    const int row = job.transposed ? lane : line, column = job.transposed ? line : lane;
    square[row][column] =
        inside(row, column) ? job.weight_at(first_output + row, tap, first_input + column) : 0;
  }
  __syncthreads();
#pragma unroll
  for (int skip = 0; skip < kPackSide; skip += kThreads / kPackSide) {
    const int row = first_line + skip;
    const int64_t at = (int64_t(first_output + row) * job.taps + tap) * job.inputs + first_input;
    if (inside(row, lane)) static_cast<T*>(task.packed)[at + lane] = T(square[row][lane]);
  }
}

__device__ void add_to(float4& sum, const float4& part) {
  sum.x += part.x, sum.y += part.y, sum.z += part.z, sum.w += part.w;
}

template <class List>
__global__ void __launch_bounds__(kThreads) add_shares_kernel(const __grid_constant__ List list) {
  __shared__ float4 parts[kThreads];
  int block;
  const Shares::Sum task = list.find(block);
  const int teams = kThreads / task.team, member = threadIdx.x / teams;
  const int64_t at = 4 * (int64_t(block) * teams + threadIdx.x % teams);
  float4 sum{};
  if (at < task.size) {
#pragma unroll 4
    for (int share = member; share < task.count; share += task.team) {
      add_to(sum, *reinterpret_cast<const float4*>(task.shares + share * task.size + at));
    }
  }
  parts[threadIdx.x] = sum;
  __syncthreads();
  if (member > 0 || at >= task.size) return;
  for (int other = 1; other < task.team; ++other) add_to(sum, parts[other * teams + threadIdx.x]);
  *reinterpret_cast<float4*>(task.total + at) = sum;
}

}  // namespace

std::vector<Product> pack_weights(const Cuda& cuda, const std::vector<Convolve>& layers) {
  std::vector<Product> products;
  int64_t total = 0;
  for (const Convolve& layer : layers) total += layer.weight_count();
  with_device_type(layers.front().precision, [&](auto zero) {
    using T = decltype(zero);
    T* next = std::get<0>(cuda.scratch<T>(total));
    TaskList<Packing, kMaxLayers> list;
    for (const Convolve& layer : layers) {
      const int64_t squares =
          ceil_div(layer.inputs, kPackSide) * ceil_div(layer.outputs, kPackSide);
      list.add({layer, next}, layer.taps * squares);
      products.push_back({layer, next});
      next += layer.weight_count();
    }
    launch(cuda, pack_kernel<T>, {list.blocks(), kThreads}, list);
  });
  return products;
}

void Shares::add(const float* shares, int count, int64_t size, float* total) {
  constexpr int kSharesPerThread = 8, kLargestTeam = 32;
  int team = 1;
  while (team < kLargestTeam && team * kSharesPerThread < count) team *= 2;
  sums_.add({shares, total, size, count, team}, ceil_div(size / 4, kThreads / team));
}

void Shares::finish(const Cuda& cuda) const {
  launch(cuda, add_shares_kernel<decltype(sums_)>, {sums_.blocks(), kThreads}, sums_);
}

}  // namespace kernelyard::pointops
