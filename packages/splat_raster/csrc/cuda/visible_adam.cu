// Adam on the visible rows. A thread owns one value, so a hidden row costs only its byte of the
// mask.
#include "kernelyard/cuda.cuh"
#include "visible_adam.h"

namespace kernelyard::splats {
namespace {

__global__ void visible_adam_kernel(VisibleAdam job) {
  const int64_t i = thread_index(), row = i / job.row_values;
  if (row >= job.rows || !job.visible[row]) return;
  const float value = job.values[i], grad = job.grads[i];
  float mean = job.first_moments[i], square = job.second_moments[i];
  mean += job.first_share * (grad - mean);
  square += job.second_share * (grad * grad - square);
  job.values[i] = value - job.rate * mean / (sqrtf(square) + job.epsilon);
  job.first_moments[i] = mean, job.second_moments[i] = square;
}

}  // namespace

void run(const Cuda& cuda, const VisibleAdam& job) {
  launch(cuda, visible_adam_kernel, thread_per(job.rows * job.row_values), job);
}

}  // namespace kernelyard::splats
