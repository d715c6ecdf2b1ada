// Projection and its gradient. A thread owns a Gaussian, and takes it through each camera in turn.
#include "coefficients.cuh"
#include "projection_backward.h"

namespace kernelyard::splats {
namespace {

constexpr int kThreads = WarpRows::kThreads;

Grid grid_for(const Stage& stage) {
  return WarpRows::grid(stage.sets * ceil_div(int64_t(stage.count), kThreads),
                        stage.color_floats());
}

// The run of up to 32 Gaussians that a warp works on. A block's warps are all in one set.
struct WarpSpan {
  const int lane = threadIdx.x % kWarp;
  int set, first, count;  // the warp's first in the set, and how many it has

  __device__ explicit WarpSpan(const Stage& stage) {
    const unsigned blocks = ceil_div(unsigned(stage.count), kThreads);
    set = blockIdx.x / blocks;
    first = (blockIdx.x - set * blocks) * kThreads + threadIdx.x - lane;
    count = lesser(stage.count - first, kWarp);
  }

  // The warp's first row, among the Gaussians of all sets or of all images.
  __device__ int64_t row(const Stage& stage, int set_or_image) const {
    return int64_t(set_or_image) * stage.count + first;
  }

  __device__ int64_t color_row(const Stage& stage, int image) const {
    return row(stage, stage.colors_per_camera ? image : set);
  }
};

__global__ void __launch_bounds__(kThreads) project_kernel(Project job) {
  const Stage& stage = job.stage;
  const WarpSpan span(stage);
  if (span.count <= 0) return;
  const WarpRows rows(stage.color_floats());
  const bool exists = span.lane < span.count;
  const Gaussian gaussian = stage.gaussian(span.row(stage, span.set) + (exists ? span.lane : 0));
  unsigned fetched = 0;
  for (int image = span.set * stage.cameras, n = 0; n < stage.cameras; ++n, ++image) {
    Projected splat = job.place(gaussian, image);
    const bool visible = exists && splat.radii.x > 0;
    if (stage.colored()) {
      const unsigned missing = __ballot_sync(kAllLanes, visible) & ~fetched;
      rows.fetch(stage.given.colors, span.color_row(stage, image), missing);
      if (!stage.colors_per_camera) fetched |= missing;
      rows.wait();
      if (visible) job.shade(splat, gaussian, image, rows.own());
    }
    if (exists) job.write(span.row(stage, image) + span.lane, splat);
  }
}

template <bool kCameras>
__global__ void __launch_bounds__(kThreads, kCameras ? 4 : 5)
    project_backward_kernel(ProjectBackward job) {
  static_assert(kCameraRun == kWarp);
  const Stage& stage = job.stage;
  const WarpSpan span(stage);
  if (span.count <= 0) return;
  const WarpRows rows(stage.color_floats());
  const bool exists = span.lane < span.count;
  const int64_t number = span.row(stage, span.set) + (exists ? span.lane : 0);
  const Gaussian gaussian = stage.gaussian(number);
  Gaussian sum{};
  bool seen = false;
  for (int image = span.set * stage.cameras, n = 0; n < stage.cameras; ++n, ++image) {
    const int64_t row = span.row(stage, image) + span.lane, colors = span.color_row(stage, image);
    const bool visible = exists && job.is_visible(row);
    const unsigned lanes = __ballot_sync(kAllLanes, visible);
    seen |= visible;
    const Projected grad = visible ? job.incoming(row) : Projected{};
    if (stage.colored() && stage.rules.degree != kPlainColors) {
      rows.fetch(stage.given.colors, colors, lanes);
    }
    CameraGradient camera{};
    if (visible) job.place_backward(gaussian, image, grad, sum, camera);
    if (stage.colored()) {
      rows.wait();
      if (visible) job.shade_backward(gaussian, image, grad, rows.own(), sum, camera);
      if (n == 0 || stage.colors_per_camera) {
        rows.store(job.grads.colors, colors, span.count, lanes);
      } else {
        rows.add(job.grads.colors, colors, lanes);
      }
    }
    if (kCameras) {
      if (lanes) camera.map([](float value) { return warp_sum(value); });
      if (span.lane == 0) job.write(image, span.first / kCameraRun, camera);
    }
  }
  if (!exists) return;
  if (!stage.cameras && !stage.colors_per_camera) {
    for (int j = 0; j < job.grads.colors.size(); ++j) {
      if (const Columns column = job.grads.colors.column(j); column.data) *column[number] = 0;
    }
  }
  job.write(number, seen, gaussian, sum, job.grads, number);
}

}  // namespace

void run(const Cuda& cuda, const Project& job) {
  launch(cuda, project_kernel, grid_for(job.stage), job);
}

void run(const Cuda& cuda, const ProjectBackward& job) {
  launch(cuda, job.grad_cameras ? project_backward_kernel<true> : project_backward_kernel<false>,
         grid_for(job.stage), job);
}

}  // namespace kernelyard::splats
