// The checks on fused attention.
#pragma once

#include <array>

#include "../attention.h"
#include "kernelyard/python.h"

namespace kernelyard::pointops {

// q, k, v and the three tables, or their gradients
using AttentionTensors = std::array<MaybeTensor, 6>;
// offsets, columns, bins, order
using PlanTensors = std::array<Tensor, 4>;

struct AttentionAxes {
  const Call& call;
  Dim queries{"Nq"}, keys{"Nk"}, heads{"h"}, size{"d"}, rows{"rows"};

  float* per_query(const Tensor& tensor, const char* name) {
    return call.get<float>(tensor, name, {queries, heads, size});
  }

  Operands operands(const AttentionTensors& t) {
    return {per_query(t[0].value(), "q"),
            call.get<float>(t[1].value(), "k", {keys, heads, size}),
            call.get<float>(t[2].value(), "v", {keys, heads, size}),
            call.get<float>(t[3], "table_q", {heads, rows, size}),
            call.get<float>(t[4], "table_k", {heads, rows, size}),
            call.get<float>(t[5], "table_v", {heads, rows, size})};
  }

  // Calls body(job), with the job of the plan's type of bin. No lengths means no tables.
  template <class Body>
  void with_job(const AttentionTensors& tensors, const PlanTensors& plan,
                const std::vector<int>& lengths, const Tensor& out, const Tensor& normalizer,
                Body body) {
    const Operands in = operands(tensors);
    if (heads < 1 || size < 1 || heads * size > kMaxChannels) {
      fail("q: expected h * d from 1 to ", kMaxChannels, ", got ", heads, " * ", size);
    }
    const int64_t total = std::accumulate(lengths.begin(), lengths.end(), int64_t(0));
    const bool negative = std::any_of(lengths.begin(), lengths.end(), [](int n) { return n < 0; });
    if (lengths.size() > kMaxAxes || negative || total != greater<int64_t>(rows, 0) ||
        total * size > kMaxRows) {
      fail("tables: expected at most ", kMaxAxes, " axes, and ", kMaxRows, " values for each head");
    }
    const auto with_bins = [&](auto zero) {
      using Bin = decltype(zero);
      Dim pairs{"M"}, axes{"A"};
      Attend<Bin> job{{},
                      int(heads),
                      int(size),
                      int(total),
                      in,
                      per_query(out, "out"),
                      call.get<float>(normalizer, "normalizer", {queries, heads, 2})};
      job.plan.offsets = call.get<int>(plan[0], "plan", {queries + 1});
      job.plan.order = call.get<int>(plan[3], "plan", {queries});
      job.plan.columns = call.get<int>(plan[1], "plan", {pairs});
      job.plan.bins = call.get<Bin>(plan[2], "plan", {pairs, axes});
      if (!lengths.empty() && axes != int64_t(lengths.size()))
        fail("plan: expected ", lengths.size(), " axes");
      job.plan.queries = queries, job.plan.keys = keys, job.plan.pairs = pairs;
      job.plan.axes = lengths.size(), job.plan.flag = call.flag();
      std::copy(lengths.begin(), lengths.end(), job.plan.lengths);
      body(job);
    };
    plan[2].holds<uint8_t>() ? with_bins(uint8_t{}) : with_bins(int{});
  }
};

inline void attend(const Call& call, const AttentionTensors& tensors, const PlanTensors& plan,
                   const std::vector<int>& lengths, const Tensor& out, const Tensor& normalizer) {
  AttentionAxes{call}.with_job(tensors, plan, lengths, out, normalizer,
                               [&](const auto& job) { call.submit_on_cpu(job); });
}

inline void attend_backward(const Call& call, const AttentionTensors& tensors,
                            const PlanTensors& plan, const std::vector<int>& lengths,
                            const Tensor& out, const Tensor& normalizer, const Tensor& grad_out,
                            const AttentionTensors& grads) {
  for (size_t i = 0; i < grads.size(); ++i) {
    if (grads[i] && !tensors[i]) fail("grads: a table that was not given has no gradient");
  }
  AttentionAxes axes{call};
  axes.with_job(tensors, plan, lengths, out, normalizer, [&](auto job) {
    using Bin = std::decay_t<decltype(*job.plan.bins)>;
    call.submit_on_cpu(
        AttendBackward<Bin>{job, axes.per_query(grad_out, "grad_out"), axes.operands(grads)});
  });
}

}  // namespace kernelyard::pointops
