// The checks on Adam for visible rows. The values and the moments change in place, so those must be
// dense: any other would be copied, and the copy changed.
#pragma once

#include "../visible_adam.h"
#include "kernelyard/python.h"

namespace kernelyard::splats {

inline void visible_adam(const Call& call, const Tensor& values, const Tensor& first_moments,
                         const Tensor& second_moments, const Tensor& grads, Tensor visible,
                         float rate, double first_beta, double second_beta, float epsilon) {
  Batch shape;
  VisibleAdam job{};
  job.values = call.get<float>(values, "param", shape, {});
  job.first_moments = call.get<float>(first_moments, "exp_avg", shape, {});
  job.second_moments = call.get<float>(second_moments, "exp_avg_sq", shape, {});
  job.grads = call.get<float>(grads, "param_grad", shape, {});
  if (!shape.ndim) fail("param: expected shape [N, ...], got []");
  job.rows = shape.shape[0];
  if (visible.dtype.code == kDLBool) visible.dtype.code = kDLUInt;
  job.visible = call.get<uint8_t>(visible, "valid", {job.rows});
  if (!shape.size()) return;
  job.row_values = shape.size() / job.rows;
  job.rate = rate, job.epsilon = epsilon;
  job.first_share = 1 - first_beta, job.second_share = 1 - second_beta;
  call.submit_on_gpu(job);
}

}  // namespace kernelyard::splats
