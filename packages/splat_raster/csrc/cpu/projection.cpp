// Projection and its gradient. A task is some runs of Gaussians, taken through each camera in turn.
#include "coefficients.h"
#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "projection_backward.h"

namespace kernelyard::splats {
namespace {

constexpr int kTaskRuns = 32;

// Calls body(set, first, count) for each run.
template <class Body>
void for_runs(int threads, const Stage& stage, Body body) {
  const int64_t runs = ceil_div(int64_t(stage.count), kCameraRun);
  parallel_ranges(threads, stage.sets * runs, kTaskRuns, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) {
      const int first = run % runs * kCameraRun;
      body(run / runs, first, lesser(kCameraRun, stage.count - first));
    }
  });
}

void project_run(const Project& job, int set, int first, int count) {
  const Stage& stage = job.stage;
  const int64_t number = int64_t(set) * stage.count + first;
  Gaussian gaussians[kCameraRun];
  for (int i = 0; i < count; ++i) gaussians[i] = stage.gaussian(number + i);
  CoefficientRow colors(stage.color_floats());
  for (int image = set * stage.cameras; image < (set + 1) * stage.cameras; ++image) {
    const int64_t row = int64_t(image) * stage.count + first;
    for (int i = 0; i < count; ++i) {
      Projected splat = job.place(gaussians[i], image);
      if (splat.radii.x > 0 && stage.colored()) {
        colors.fetch(stage.given.colors, (stage.colors_per_camera ? row : number) + i);
        job.shade(splat, gaussians[i], image, colors.values);
      }
      job.write(row + i, splat);
    }
  }
}

void unproject_run(const ProjectBackward& job, int set, int first, int count) {
  const Stage& stage = job.stage;
  const int64_t number = int64_t(set) * stage.count + first;
  Gaussian gaussians[kCameraRun], sums[kCameraRun] = {};
  bool seen[kCameraRun] = {};
  CoefficientRow colors(stage.color_floats());
  if (!stage.colors_per_camera) clear_rows(job.grads.colors, number, count);
  for (int image = set * stage.cameras; image < (set + 1) * stage.cameras; ++image) {
    const int64_t row = int64_t(image) * stage.count + first;
    const int64_t color_row = stage.colors_per_camera ? row : number;
    if (stage.colors_per_camera) clear_rows(job.grads.colors, row, count);
    CameraGradient camera{};
    for (int i = 0; i < count; ++i) {
      if (!job.is_visible(row + i)) continue;
      if (!seen[i]) seen[i] = true, gaussians[i] = stage.gaussian(number + i);
      const Projected grad = job.incoming(row + i);
      job.place_backward(gaussians[i], image, grad, sums[i], camera);
      if (!stage.colored()) continue;
      colors.fetch(stage.given.colors, color_row + i);
      job.shade_backward(gaussians[i], image, grad, colors.values, sums[i], camera);
      colors.add_to(job.grads.colors, color_row + i);
    }
    if (job.grad_cameras) job.write(image, first / kCameraRun, camera);
  }
  for (int i = 0; i < count; ++i) {
    job.write(number + i, seen[i], gaussians[i], sums[i], job.grads, number + i);
  }
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Project& job) {
  for_runs(cpu.threads, job.stage,
           [&](int set, int first, int count) { project_run(job, set, first, count); });
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const ProjectBackward& job) {
  const Stage& stage = job.stage;
  const int64_t rows =
      int64_t(stage.sets) * stage.count * (stage.colors_per_camera ? stage.cameras : 1);
  for (const Columns& part : {job.grads.colors.head, job.grads.colors.rest}) {
    prefer_huge_pages(part.data, rows * part.stride);
  }
  for_runs(cpu.threads, job.stage,
           [&](int set, int first, int count) { unproject_run(job, set, first, count); });
}

template void run(const Host&, const Project&);
template void run(const Host&, const ProjectBackward&);

}  // namespace kernelyard::splats
