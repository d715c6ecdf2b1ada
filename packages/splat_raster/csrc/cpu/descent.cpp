// A task takes a run of Gaussians through the separate kernels, with gradients that stay in cache.
#include "descent.h"

#include <vector>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "pointwise.h"

namespace kernelyard::splats {
namespace {

constexpr int kRun = 512;

Parameters parameters_of(float* const (&fields)[Adam::kMaxTensors], Coefficients colors) {
  colors.head.data = fields[kBaseColors], colors.rest.data = fields[kHarmonics];
  return {fields[kMeans], fields[kQuats], fields[kScales], fields[kOpacities], {}, colors};
}

template <Isa kIsa>
void descend_run(Descend job, int64_t first, int count) {
  Stage& stage = job.backward.stage;
  thread_local std::vector<Quad> room(kRun * (11 + floats_for(kMaxDegree)) / 4);
  float *values[Adam::kMaxTensors], *grads[Adam::kMaxTensors], *next = room[0].at;
  for (int field = 0; field < Adam::kMaxTensors; ++field) {
    AdamTensor& tensor = job.adam.tensors[field];
    const int64_t width = tensor.count / stage.count, skipped = first * width;
    tensor.values += skipped, tensor.first_moments += skipped, tensor.second_moments += skipped;
    tensor.count = count * width, tensor.grads = next;
    values[field] = tensor.values, grads[field] = next, next += kRun * width;
  }
  ProjectBackward& backward = job.backward;
  stage.count = count, stage.given = parameters_of(values, stage.given.colors);
  backward.grads = parameters_of(grads, stage.given.colors);
  backward.radii += 2 * first, backward.grad_means2d += 2 * first;
  backward.grad_splats += kPackedFloats * first;

  const Cpu<kIsa> this_thread{1};
  run(this_thread, backward);
  run(this_thread, Penalise{count, job.penalties, values[kOpacities], values[kScales],
                            grads[kOpacities], grads[kScales]});
  run(this_thread, job.adam);
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Descend& job) {
  parallel_ranges(cpu.threads, job.backward.stage.count, kRun,
                  [&](int64_t begin, int64_t end) { descend_run<kIsa>(job, begin, end - begin); });
}

template void run(const Host&, const Descend&);

}  // namespace kernelyard::splats
