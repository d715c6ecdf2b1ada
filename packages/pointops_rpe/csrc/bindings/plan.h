// The checks on plans.
#pragma once

#include <pybind11/functional.h>

#include <array>

#include "../plan.h"
#include "geometry.h"

namespace kernelyard::pointops {

// offsets, columns, bins, order, and on a GPU the transpose
using PlanTensors = std::vector<Tensor>;

// Calls body(plan, transpose), with the type of bin that the tensors have.
template <class Body>
void with_plan(const Call& call, const PlanTensors& tensors, int queries, int keys, Body&& body) {
  if (tensors.size() < 4u + call.on_gpu()) fail("plan: expected one that was made for its device");
  const auto with_bins = [&](auto zero) {
    using Bin = decltype(zero);
    Dim pairs{"M"}, axes{"A", kMaxAxes};
    Plan<Bin> plan{}, transpose{};
    plan.offsets = call.get<int>(tensors[0], "plan", {queries + 1});
    plan.columns = call.get<int>(tensors[1], "plan", {pairs});
    plan.bins = call.get<Bin>(tensors[2], "plan", {pairs, axes});
    plan.order = call.get<int>(tensors[3], "plan", {queries});
    plan.queries = queries, plan.keys = keys, plan.pairs = pairs, plan.axes = axes;
    plan.flag = call.flag();
    if (pairs && !(queries && keys)) fail("plan: expected no pairs, since there are no points");
    if (call.on_gpu()) {
      transpose = plan.transposed(call.get<int>(tensors[4], "plan", {plan.transpose_words()}));
    }
    body(plan, transpose);
  };
  tensors[2].holds<uint8_t>() ? with_bins(uint8_t{}) : with_bins(int{});
}

inline void arrange(const Call& call, const PlanTensors& tensors, int queries, int keys) {
  with_plan(call, tensors, queries, keys, [&](auto plan, auto transpose) {
    call.submit_on_gpu(Arrange<std::decay_t<decltype(*plan.bins)>>{plan, transpose});
  });
}

// `reserve` is given the number of pairs, and returns new columns and bins.
inline void pair_windows(const Call& call, const Tensor& xyz, const Tensor& offset,
                         const MaybeTensor& sparse, float window, bool shifted, bool plain,
                         float step, int length, const Tensor& offsets,
                         const std::function<std::array<Tensor, 2>(int)>& reserve) {
  const auto with_bins = [&](auto zero) {
    using Bin = decltype(zero);
    Dim points{"N"}, clouds{"B"}, sparse_count{"S"};
    PairWindows<Bin> job{};
    job.xyz = call.get<float>(xyz, "xyz", {points, 3}), job.points = points;
    const int* ends = cloud_ends(call, offset, "offset", clouds, points);
    job.ends.assign(ends, ends + clouds);
    job.sparse = call.get<int>(sparse, "sparse_idx", {sparse_count});
    job.sparse_count = sparse ? sparse_count.size : 0;
    job.window = window, job.shifted = shifted, job.plain = plain;
    job.step = step, job.length = length;
    job.offsets = call.get<int>(offsets, "offsets", {points + 1});
    job.reserve = [&](int pairs) {
      const auto [columns, bins] = reserve(pairs);
      return std::pair(call.get<int>(columns, "columns", {pairs}),
                       call.get<Bin>(bins, "bins", {pairs, kAxes}));
    };
    call.submit_on_gpu(job);
  };
  length <= 256 ? with_bins(uint8_t{}) : with_bins(int{});
}

}  // namespace kernelyard::pointops
