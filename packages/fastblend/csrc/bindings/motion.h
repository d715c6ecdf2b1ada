// The checks on the steps of optical flow.
#pragma once

#include "../motion.h"
#include "../texel.h"
#include "kernelyard/python.h"

namespace kernelyard::fastblend {

class PlaneAxes {
 public:
  explicit PlaneAxes(const Call& call) : call_(call) {}

  float* get(const Tensor& tensor, const char* name, Extent count) {
    return call_.get<float>(tensor, name, {batch_, count, height_, width_});
  }

  Planes planes() const {
    if (!height_ || !width_) fail("planes: expected sides of at least 1");
    return {batch_, int(height_), int(width_)};
  }

 private:
  const Call& call_;
  Dim batch_{"B"}, height_{"H", kMaxMatchSide}, width_{"W", kMaxMatchSide};
};

inline void blur(const Call& call, const Tensor& source, int radius, bool tent,
                 const Tensor& scratch, const Tensor& result) {
  if (!in_range(radius, kMaxBlurRadius + 1)) fail("radius: expected 0 to ", kMaxBlurRadius);
  PlaneAxes axes(call);
  Dim channels{"C"};
  const float* from = axes.get(source, "planes", channels);
  float* between = axes.get(scratch, "scratch", channels);
  float* to = axes.get(result, "result", channels);
  Planes planes = axes.planes();
  planes.batch *= channels;
  call.submit(OverPlanes<Blur>{{planes, radius, tent, /*down=*/false, from, between}});
  call.submit(OverPlanes<Blur>{{planes, radius, tent, /*down=*/true, between, to}});
}

inline void linearise(const Call& call, const Tensor& before, const Tensor& after,
                      const Tensor& flow, float stiffness, float tolerance,
                      const Tensor& equations) {
  PlaneAxes axes(call);
  Dim channels{"C"};
  Linearise job{};
  job.before = axes.get(before, "before", channels), job.after = axes.get(after, "after", channels);
  job.flow = axes.get(flow, "flow", 2);
  job.equations = axes.get(equations, "equations", kEquationPlanes);
  job.planes = axes.planes(), job.channels = channels;
  job.stiffness = stiffness, job.tolerance = tolerance;
  call.submit(OverPlanes<Linearise>{job});
}

inline void solve(const Call& call, const Tensor& equations, const Tensor& flow) {
  PlaneAxes axes(call);
  Solve job{{}, axes.get(equations, "equations", kEquationPlanes), axes.get(flow, "flow", 2)};
  job.planes = axes.planes();
  call.submit(OverPlanes<Solve>{job});
}

}  // namespace kernelyard::fastblend
