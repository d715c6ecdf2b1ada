// The checks on sampling and searching.
#pragma once

#include <cmath>

#include "../geometry.h"
#include "kernelyard/python.h"

namespace kernelyard::pointops {

// The points' data. On the CPU this checks that they are finite; a GPU kernel checks that itself,
// while it finds their extent.
inline const float* finite_points(const Call& call, const Tensor& tensor, const char* name,
                                  Dim& count) {
  const float* xyz = call.get<float>(tensor, name, {count, 3});
  for (int64_t i = 0; !call.on_gpu() && i < 3 * count; ++i) {
    if (!(std::fabs(xyz[i]) <= kFarthest)) refuse_coordinate(name, xyz[i], i);
  }
  return xyz;
}

// Where each cloud of a batch ends, checked. This tensor is on the host, wherever the points are.
inline const int* cloud_ends(Call host, const Tensor& tensor, const char* name, Dim& clouds,
                             int64_t points) {
  host.cuda.device = -1;
  const int* ends = host.get<int>(tensor, name, {clouds});
  int last = 0;
  for (int64_t i = 0; i < clouds; last = ends[i++]) {
    if (ends[i] < last)
      fail(name, ": expected ends that never fall, got ", ends[i], " after ", last);
  }
  if (last != points) fail(name, ": expected the last cloud to end at ", points, ", got ", last);
  return ends;
}

// Pairs each cloud's points with its results. Unless `may_be_empty`, results need points.
inline std::vector<Cloud> make_clouds(const Call& call, const Tensor& offset, int64_t points,
                                      const Tensor& new_offset, int64_t results,
                                      bool may_be_empty) {
  Dim count{"B"};
  const int* ends = cloud_ends(call, offset, "offset", count, points);
  const int* new_ends = cloud_ends(call, new_offset, "new_offset", count, results);
  std::vector<Cloud> clouds;
  for (int64_t i = 0; i < count; ++i) {
    const Cloud cloud{i ? ends[i - 1] : 0, ends[i], i ? new_ends[i - 1] : 0, new_ends[i]};
    if (!may_be_empty && cloud.begin == cloud.end && cloud.first_result < cloud.end_result) {
      fail("offset: cloud ", i, " has no points, but new_offset asks for some of them");
    }
    clouds.push_back(cloud);
  }
  return clouds;
}

inline void sample(const Call& call, const Tensor& xyz, const Tensor& offset,
                   const Tensor& new_offset, const Tensor& samples) {
  Dim points{"N"}, count{"M"};
  Sample job{};
  job.xyz = finite_points(call, xyz, "xyz", points);
  job.samples = call.get<int>(samples, "samples", {count});
  job.clouds = make_clouds(call, offset, points, new_offset, count, false);
  call.submit(job);
}

// Finds each query's neighbours: with a radius the first points within it, and else the nearest.
inline void search(const Call& call, const Tensor& xyz, const Tensor& new_xyz, const Tensor& offset,
                   const Tensor& new_offset, std::optional<float> radius, const Tensor& indices,
                   const Tensor& distances) {
  if (radius && !(*radius >= 0)) fail("radius: expected a number >= 0, got ", *radius);
  Dim points{"N"}, queries{"M"}, width{"k"};
  Search job{};
  job.xyz = finite_points(call, xyz, "xyz", points);
  job.queries = finite_points(call, new_xyz, "new_xyz", queries);
  job.clouds = make_clouds(call, offset, points, new_offset, queries, radius.has_value());
  job.indices = call.get<int>(indices, "indices", {queries, width});
  job.distances = call.get<float>(distances, "distances", {queries, width});
  job.width = width, job.by_index = radius.has_value(), job.reach = radius ? *radius * *radius : 0;
  call.submit(job);
}

}  // namespace kernelyard::pointops
