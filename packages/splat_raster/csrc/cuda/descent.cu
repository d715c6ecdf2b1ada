// A thread finds one Gaussian's gradients, and leaves them in shared memory. Its warp then updates
// the 32 Gaussians together, with neighbouring lanes on neighbouring values. Adam's traffic sets
// the time, so each lane starts many loads before it needs the first.
#include "coefficients.cuh"
#include "descent.h"

namespace kernelyard::splats {
namespace {

constexpr int kThreads = WarpRows::kThreads, kWarps = kThreads / kWarp;

struct alignas(16) WarpGradients {
  float quats[4 * kWarp], means[3 * kWarp], scales[3 * kWarp], opacities[kWarp];
  int listed[kWarp];  // the rows whose harmonics are updated
};

// kCount values of one tensor, with their moments, in a lane's registers.
template <int kCount>
struct Held {
  int places[kCount];  // counted from `first`; negative for none
  float values[kCount], first_moments[kCount], second_moments[kCount];
  const AdamTensor& tensor;
  const int64_t first;

  template <class Place>
  __device__ Held(const AdamTensor& tensor, int64_t first, Place place)
      : tensor(tensor), first(first) {
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      if ((places[n] = place(n)) < 0) continue;
      values[n] = tensor.values[first + places[n]];
      first_moments[n] = tensor.first_moments[first + places[n]];
      second_moments[n] = tensor.second_moments[first + places[n]];
    }
  }

  // grad(n, place, value) is the gradient of the n-th value.
  template <class Grad>
  __device__ void update(Grad grad) {
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      if (places[n] < 0) continue;
      tensor.rule(grad(n, places[n], values[n]), values[n], first_moments[n], second_moments[n]);
      tensor.values[first + places[n]] = values[n];
      tensor.first_moments[first + places[n]] = first_moments[n];
      tensor.second_moments[first + places[n]] = second_moments[n];
    }
  }
};

// The warp's Gaussians.
struct Span {
  int64_t first;
  int count, lane;

  template <int kWidth>
  __device__ Held<kWidth> hold(const AdamTensor& tensor) const {
    return {tensor, first * kWidth,
            [&](int n) { return n * kWarp + lane < count * kWidth ? n * kWarp + lane : -1; }};
  }
};

__device__ __forceinline__ bool is_zero(const Projected& grad) {
  bool zero = (grad.mean.x == 0) & (grad.mean.y == 0);
  for (int i = 0; i < 4; ++i) zero &= (grad.shape.at[i] == 0) & (grad.color_and_depth.at[i] == 0);
  return zero;
}

// `blended` are the lanes whose rows hold gradients. The others' are zero.
__device__ __forceinline__ void update_harmonics(const AdamTensor& tensor, int width,
                                                 const Span& span, const WarpRows& rows,
                                                 unsigned blended, int* listed) {
  constexpr int kAhead = 8;
  const unsigned chosen = tensor.rule.lazy ? blended : kAllLanes >> (kWarp - span.count);
  if (chosen >> span.lane & 1) listed[__popc(chosen & ((1u << span.lane) - 1))] = span.lane;
  __syncwarp();
  const int total = __popc(chosen) * width;
  const float per_width = reciprocal(float(width));
  for (int done = 0; done < total; done += kAhead * kWarp) {
    float grads[kAhead];
    Held<kAhead> held(tensor, span.first * width, [&](int n) {
      const int at = done + n * kWarp + span.lane;
      if (at >= total) return -1;
      const int rank = (at + 0.5f) * per_width, row = listed[rank], column = at - rank * width;
      grads[n] = blended >> row & 1 ? rows.of(row)[3 + column] : 0.f;
      return row * width + column;
    });
    held.update([&](int n, int, float) { return grads[n]; });
  }
}

__global__ void __launch_bounds__(kThreads, 5) descend_kernel(Descend job) {
  __shared__ WarpGradients of_warps[kWarps];
  WarpGradients& grads = of_warps[threadIdx.x / kWarp];
  ProjectBackward& backward = job.backward;
  const Stage& stage = backward.stage;
  const int lane = threadIdx.x % kWarp;
  const int64_t first = thread_index() - lane;
  const Span span{first, int(lesser<int64_t>(stage.count - first, kWarp)), lane};
  if (span.count <= 0) return;

  // Many Gaussians that a view sees are hidden behind others, and need no more work than the rest.
  const int64_t number = first + (lane < span.count ? lane : 0);
  const Projected grad = backward.incoming(number);
  const Gaussian gaussian = stage.gaussian(number);
  const bool is_blended = (lane < span.count) & !is_zero(grad);
  const unsigned blended = __ballot_sync(kAllLanes, is_blended);

  const WarpRows rows(stage.color_floats());
  rows.fetch(stage.given.colors, first, blended);
  Gaussian sum{};
  CameraGradient unused{};
  if (is_blended) backward.place_backward(gaussian, 0, grad, sum, unused);
  rows.wait();
  if (is_blended) backward.shade_backward(gaussian, 0, grad, rows.own(), sum, unused);
  backward.write(number, is_blended, gaussian, sum,
                 {grads.means, grads.quats, grads.scales, grads.opacities, {}, {}}, lane);
  __syncwarp();

  const AdamTensor* tensors = job.adam.tensors;
  auto means = span.hold<3>(tensors[kMeans]), scales = span.hold<3>(tensors[kScales]);
  auto quats = span.hold<4>(tensors[kQuats]);
  auto opacities = span.hold<1>(tensors[kOpacities]);
  auto colors = span.hold<3>(tensors[kBaseColors]);
  const Penalties& penalties = job.penalties;
  means.update([&](int, int at, float) { return grads.means[at]; });
  scales.update([&](int, int at, float log) { return grads.scales[at] + penalties.of_scale(log); });
  quats.update([&](int, int at, float) { return grads.quats[at]; });
  opacities.update(
      [&](int, int at, float logit) { return grads.opacities[at] + penalties.of_opacity(logit); });
  colors.update(
      [&](int, int at, float) { return blended >> at / 3 & 1 ? rows.of(at / 3)[at % 3] : 0.f; });
  if (const int width = stage.given.colors.rest.stride) {
    update_harmonics(tensors[kHarmonics], width, span, rows, blended, grads.listed);
  }
}

}  // namespace

void run(const Cuda& cuda, const Descend& job) {
  const Stage& stage = job.backward.stage;
  const int64_t blocks = ceil_div(int64_t(stage.count), kThreads);
  launch(cuda, descend_kernel, WarpRows::grid(blocks, stage.color_floats()), job);
}

}  // namespace kernelyard::splats
