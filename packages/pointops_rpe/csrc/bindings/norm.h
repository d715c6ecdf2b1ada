// The checks on a residual sum with its layer norm.
#pragma once

#include "../norm.h"
#include "precision.h"

namespace kernelyard::pointops {

// A norm's weight and bias, or their gradients.
using NormTensors = std::array<Tensor, 2>;

// The axes of one call. The sum sets them, and `rounded` sets the precision.
struct NormAxes {
  const Call& call;
  Dim points{"N"}, channels{"C", kMaxBlockChannels};
  NormRows job{};

  NormAxes(const Call& call, const Tensor& rounded, const Tensor& sum, const MaybeTensor& kept,
           const NormTensors& norm, float epsilon)
      : call(call) {
    job.precision = precision_of(call, rounded), job.sum = floats(sum, "sum");
    if (points < 1 || channels < 4 || channels % 4) {
      fail("sum: expected some points, and channels in multiples of 4");
    }
    job.points = points, job.channels = channels, job.epsilon = epsilon;
    job.kept = call.get<float>(kept, "kept", {points, 1}), job.norm = affine(norm);
  }

  float* floats(const MaybeTensor& tensor, const char* name) {
    return call.get<float>(tensor, name, {points, channels});
  }

  void* operand(const Tensor& tensor, const char* name) {
    return get_floats(call, job.precision, tensor, name, {points, channels});
  }

  Affine affine(const NormTensors& tensors) {
    return {call.get<float>(tensors[0], "weight", {channels}),
            call.get<float>(tensors[1], "bias", {channels})};
  }
};

inline void add_and_norm(const Call& call, const Tensor& branch, const MaybeTensor& features,
                         const MaybeTensor& kept, const NormTensors& norm, float epsilon,
                         const Tensor& sum, const Tensor& normed) {
  NormAxes axes(call, branch, sum, kept, norm, epsilon);
  call.submit_on_gpu(AddAndNorm{axes.job, axes.floats(features, "features"),
                                axes.operand(branch, "branch"), axes.operand(normed, "normed")});
}

inline void add_and_norm_backward(const Call& call, const Tensor& grad_normed,
                                  const MaybeTensor& grad_sum, const Tensor& sum,
                                  const MaybeTensor& kept, const NormTensors& norm, float epsilon,
                                  const Tensor& grad_branch, const Tensor& grad_features,
                                  const NormTensors& grad_norm) {
  NormAxes axes(call, grad_normed, sum, kept, norm, epsilon);
  call.submit_on_gpu(AddAndNormBackward{
      axes.job, axes.floats(grad_sum, "grad_sum"), axes.operand(grad_normed, "grad_normed"),
      axes.floats(grad_features, "grad_features"), axes.operand(grad_branch, "grad_branch"),
      axes.affine(grad_norm)});
}

}  // namespace kernelyard::pointops
