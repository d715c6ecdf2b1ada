// Batch normalisation with its shortcut and ReLU. A block owns one split of one channel's values,
// so that a few channels still fill the GPU. Each pass is two kernels: the first leaves two sums
// for each block, and the second adds up its channel's in a fixed order and writes the results.
#include "batch_norm.h"
#include "kernelyard/cuda.cuh"
#include "offsets.cuh"

namespace kernelyard::addernet {
namespace {

using Quad = Pack<float, 4>;
constexpr int kThreads = 256, kResidentBlocks = 4, kAtOnce = 4;

struct Plan {
  Divisor splits, plane_quads;
  int channels, channel_quads;
  float2* sums;  // of each block

  __device__ int channel() const { return splits.quotient(blockIdx.x); }
  __device__ int split() const { return splits.remainder(blockIdx.x); }
  __device__ bool leads_channel() const { return split() == 0 && threadIdx.x == 0; }
  __device__ float count() const { return 4.f * channel_quads; }

  // Where one of the channel's quads lies, in floats.
  __device__ int offset(int number) const {
    const int plane = plane_quads.quotient(number) * channels + channel();
    return 4 * (plane * plane_quads.value + plane_quads.remainder(number));
  }

  // Calls use(offset, read(offset)) for each of the thread's quads, with several reads in flight.
  template <class Read, class Use>
  __device__ __forceinline__ void each_quad(Read read, Use use) const {
    const auto [begin, end] = SplitSteps(channel_quads, split(), splits);
    for (int first = begin + threadIdx.x; first < end; first += kAtOnce * kThreads) {
      int offsets[kAtOnce];
      decltype(read(0)) values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        offsets[i] = offset(lesser(first + i * kThreads, end - 1));
        values[i] = read(offsets[i]);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kThreads < end) use(offsets[i], values[i]);
      }
    }
  }

  __device__ void leave_sums(float first, float second) const {
    __shared__ float2 of_warp[kThreads / kWarp];
    const float2 own{warp_sum(first), warp_sum(second)};
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = own;
    __syncthreads();
    if (threadIdx.x > 0) return;
    float2 total{};
    for (const float2 part : of_warp) total.x += part.x, total.y += part.y;
    sums[blockIdx.x] = total;
  }

  __device__ float2 channel_sums() const {
    float2 own{};
    for (unsigned i = threadIdx.x % kWarp; i < splits.value; i += kWarp) {
      const float2 part = sums[channel() * splits.value + i];
      own.x += part.x, own.y += part.y;
    }
    return {warp_sum(own.x), warp_sum(own.y)};
  }

  // The mean of a few scattered values. An adder's outputs lie far from zero, so their squares are
  // summed around this.
  __device__ float rough_mean(const float* input) const {
    constexpr unsigned kGoldenRatio = 0x9e3779b9;
    const int number = __umulhi(threadIdx.x % kWarp * kGoldenRatio, channel_quads);
    return warp_sum(input[offset(number) + threadIdx.x % 4]) / kWarp;
  }
};

struct Operands {
  Quad input, other;
};

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    moments_kernel(BatchNorm job, Plan plan) {
  const float centre = plan.rough_mean(job.input);
  float sum = 0, squares = 0;
  plan.each_quad([&](int at) { return load_pack<4>(job.input + at); },
                 [&](int, Quad quad) {
                   for (const float value : quad.at) {
                     sum += value - centre, squares += (value - centre) * (value - centre);
                   }
                 });
  plan.leave_sums(sum, squares);
}

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    normalise_kernel(BatchNorm job, Plan plan) {
  const int channel = plan.channel();
  const float2 sums = plan.channel_sums();
  const float count = plan.count(), excess = sums.x / count;
  const float mean = plan.rough_mean(job.input) + excess;
  const float spread = sums.y / count - excess * excess, variance = spread < 0 ? 0 : spread;
  const float inverse_deviation = 1 / sqrtf(variance + job.eps);
  if (plan.leads_channel()) {
    const auto update = [&](const Running& running, float value) {
      float& old = running.values[channel * running.stride];
      old = (1 - job.momentum) * old + job.momentum * value;
    };
    update(job.running_mean, mean);
    update(job.running_variance, variance * count / (count - 1));
    job.moments[channel] = {mean, inverse_deviation};
    if (channel == 0) ++*job.batches;
  }
  const float scale = job.weight[channel] * inverse_deviation, bias = job.bias[channel];
  plan.each_quad(
      [&](int at) {
        return Operands{load_pack<4>(job.input + at),
                        job.shortcut ? load_pack<4>(job.shortcut + at) : Quad{}};
      },
      [&](int at, Operands in) {
        Quad output;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float value = (in.input.at[i] - mean) * scale + bias + in.other.at[i];
          output.at[i] = job.relu && value < 0 ? 0 : value;
        }
        *reinterpret_cast<Quad*>(job.output + at) = output;
      });
}

// The input, and the gradient that passes the ReLU.
__device__ __forceinline__ Operands read_gradient(const BatchNormGradient& job, int at) {
  Operands in{load_pack<4>(job.input + at), load_pack<4>(job.grad_output + at)};
  const Quad output = job.rectified ? load_pack<4>(job.rectified + at) : Quad{1, 1, 1, 1};
#pragma unroll
  for (int i = 0; i < 4; ++i) in.other.at[i] = output.at[i] <= 0 ? 0 : in.other.at[i];
  return in;
}

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gradient_sums_kernel(BatchNormGradient job, Plan plan) {
  const float mean = job.moments[plan.channel()].mean;
  float sum = 0, products = 0;
  plan.each_quad([&](int at) { return read_gradient(job, at); },
                 [&](int, Operands in) {
#pragma unroll
                   for (int i = 0; i < 4; ++i) {
                     sum += in.other.at[i], products += in.other.at[i] * (in.input.at[i] - mean);
                   }
                 });
  plan.leave_sums(sum, products);
}

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gradient_kernel(BatchNormGradient job, Plan plan) {
  const int channel = plan.channel();
  const Moments moments = job.moments[channel];
  const float2 sums = plan.channel_sums();
  const float grad_weight = sums.y * moments.inverse_deviation;
  if (plan.leads_channel()) job.grad_bias[channel] = sums.x, job.grad_weight[channel] = grad_weight;
  const float scale = job.weight[channel] * moments.inverse_deviation;
  const float mean_grad = sums.x / plan.count();
  const float slope = grad_weight * moments.inverse_deviation / plan.count();
  plan.each_quad([&](int at) { return read_gradient(job, at); },
                 [&](int at, Operands in) {
                   Quad grad;
#pragma unroll
                   for (int i = 0; i < 4; ++i) {
                     const float centred = in.input.at[i] - moments.mean;
                     grad.at[i] = scale * (in.other.at[i] - mean_grad - centred * slope);
                   }
                   *reinterpret_cast<Quad*>(job.grad_input + at) = grad;
                   if (job.grad_shortcut)
                     *reinterpret_cast<Quad*>(job.grad_shortcut + at) = in.other;
                 });
}

template <class Job>
void run_pass(const Cuda& cuda, const Job& job, void (*sum)(Job, Plan), void (*finish)(Job, Plan)) {
  const auto [batch, channels, plane_quads] = job.planes;
  const int channel_quads = batch * plane_quads;
  const int wanted = kResidentBlocks * multiprocessors(cuda) / channels;  // fill one wave
  const int splits = clamp(wanted, 1, ceil_div(channel_quads, kAtOnce * kThreads));
  const Grid grid{int64_t(channels) * splits, kThreads};
  const auto [sums] = cuda.scratch<float2>(grid.blocks);
  const Plan plan{splits, plane_quads, channels, channel_quads, sums};
  launch(cuda, sum, grid, job, plan);
  launch(cuda, finish, grid, job, plan);
}

}  // namespace

void run(const Cuda& cuda, const BatchNorm& job) {
  run_pass(cuda, job, moments_kernel, normalise_kernel);
}

void run(const Cuda& cuda, const BatchNormGradient& job) {
  run_pass(cuda, job, gradient_sums_kernel, gradient_kernel);
}

}  // namespace kernelyard::addernet
