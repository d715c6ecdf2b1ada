// The jobs of norm.h, on the kernels of residuals.cu.
#include "norm.h"
#include "residuals.cuh"

namespace kernelyard::pointops {
namespace {

Residual residual_of(const NormRows& job, const void* branch) {
  return {job.points, job.channels, job.precision, {}, {job.norm, job.epsilon},
          job.kept,   branch,       job.sum};
}

}  // namespace

void run(const Cuda& cuda, const AddAndNorm& job) {
  add_residual(cuda, residual_of(job, job.branch), job.features, job.normed);
}

void run(const Cuda& cuda, const AddAndNormBackward& job) {
  Shares shares;
  differentiate_residual(
      cuda, residual_of(job, nullptr),
      {job.grad_sum, job.grad_normed, job.grad_features, job.grad_branch, {}, job.grad_norm},
      shares);
  shares.finish(cuda);
}

}  // namespace kernelyard::pointops
