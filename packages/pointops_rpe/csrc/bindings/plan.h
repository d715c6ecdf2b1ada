// The checks on plans.
#pragma once

#include <array>

#include "../plan.h"
#include "geometry.h"

namespace kernelyard::pointops {

using PlanTensors = std::vector<Tensor>;

// A plan as the CPU reads it, from its offsets, columns, bins and, if given, order of queries.
template <class Bin>
Plan<Bin> plain_plan(const Call& call, const PlanTensors& tensors, int queries, int keys) {
  Dim pairs{"M"}, axes{"A", kMaxAxes};
  Plan<Bin> plan{};
  plan.offsets = call.get<int>(tensors.at(0), "plan", {queries + 1});
  plan.columns = call.get<int>(tensors.at(1), "plan", {pairs});
  plan.bins = call.get<Bin>(tensors.at(2), "plan", {pairs, axes});
  if (tensors.size() > 3) plan.order = call.get<int>(tensors[3], "plan", {queries});
  plan.queries = queries, plan.keys = keys, plan.pairs = pairs, plan.axes = axes;
  return plan;
}

// A plan as a GPU reads it, and its transpose. The first tensor has the pairs' records for both,
// and the second has each one's offsets and order.
template <class Bin>
std::array<Plan<Bin>, 2> recorded_plans(const Call& call, const PlanTensors& tensors, int queries,
                                        int keys, int axes) {
  Dim pairs{"M"}, words{"words", 1 + kMaxAxes};
  int* records = call.get<int>(tensors.at(0), "plan", {2, pairs, words});
  int* rows = call.get<int>(tensors.at(1), "plan", {2 * (int64_t(queries) + keys + 1)});
  const int needed = 1 + ceil_div(axes * sizeof(Bin), sizeof(int));
  if (axes ? words != needed : words < needed) fail("plan: expected ", axes, " axes");
  if (pairs && !(queries && keys)) fail("plan: expected no pairs, since there are no points");
  std::array<Plan<Bin>, 2> plans{};
  for (Plan<Bin>& plan : plans) {
    plan.queries = queries, plan.keys = keys, plan.pairs = pairs, plan.axes = axes;
    plan.columns = records, plan.words = words;
    plan.offsets = rows, plan.order = rows + queries + 1;
    records += pairs * words, rows = plan.order + queries, std::swap(queries, keys);
  }
  return plans;
}

// Calls body(plan, transpose). Only a GPU's plan has a transpose. If `lengths` is empty there are
// no tables, and no bin is read.
template <class Body>
void with_plan(const Call& call, const PlanTensors& tensors, int queries, int keys,
               const std::vector<int>& lengths, Body&& body) {
  if (tensors.size() != (call.on_gpu() ? 2 : 4) || lengths.size() > kMaxAxes) {
    fail("plan: expected device ", call.on_gpu() ? "cuda" : "cpu", ", and at most 9 axes");
  }
  const int axes = lengths.size();
  const auto with_bins = [&](auto zero) {
    using Bin = decltype(zero);
    auto plans = call.on_gpu()
                     ? recorded_plans<Bin>(call, tensors, queries, keys, axes)
                     : std::array<Plan<Bin>, 2>{plain_plan<Bin>(call, tensors, queries, keys)};
    if (axes && plans[0].axes != axes) fail("plan: expected ", axes, " axes");
    for (int length : lengths) {
      if (length < (plans[0].pairs > 0)) fail("plan: expected a row for each axis, got ", length);
    }
    for (Plan<Bin>& plan : plans) {
      plan.axes = axes, plan.flag = call.flag();
      std::copy(lengths.begin(), lengths.end(), plan.lengths);
    }
    body(plans[0], plans[1]);
  };
  const auto is_short = [](int length) { return length <= kByteBins; };
  const bool bytes = call.on_gpu() ? std::all_of(lengths.begin(), lengths.end(), is_short)
                                   : tensors[2].holds<uint8_t>();
  bytes ? with_bins(uint8_t{}) : with_bins(int{});
}

inline void arrange(const Call& call, const PlanTensors& given, int queries, int keys,
                    const PlanTensors& results) {
  const auto with_bins = [&](auto zero) {
    using Bin = decltype(zero);
    const Plan<Bin> plain = plain_plan<Bin>(call, given, queries, keys);
    const auto [plan, transpose] = recorded_plans<Bin>(call, results, queries, keys, plain.axes);
    if (plan.pairs != plain.pairs) fail("plan: expected ", plain.pairs, " records");
    call.submit_on_gpu(Arrange<Bin>{plain, plan, transpose});
  };
  given.at(2).holds<uint8_t>() ? with_bins(uint8_t{}) : with_bins(int{});
}

// `reserve` is given the number of pairs, and returns new columns and bins.
inline void pair_windows(const Call& call, const Tensor& xyz, const Tensor& offset,
                         const MaybeTensor& sparse, float window, bool shifted, bool plain,
                         float step, int length, const Tensor& offsets,
                         Allocator<std::array<Tensor, 2>> reserve) {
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
  length <= kByteBins ? with_bins(uint8_t{}) : with_bins(int{});
}

}  // namespace kernelyard::pointops
