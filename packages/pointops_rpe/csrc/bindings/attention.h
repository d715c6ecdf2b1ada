// The checks on fused attention.
#pragma once

#include "../attention.h"
#include "plan.h"
#include "precision.h"

namespace kernelyard::pointops {

// q, k and v, and their gradients. Only the former may have gaps between their points.
using Features = std::array<RowTensor, 3>;
using FeatureGradients = std::array<Tensor, 3>;
// table_q, table_k and table_v, or their gradients.
using Tables = std::array<MaybeTensor, kTerms>;

// The axes of one call. The first tensor that has an axis sets its size.
struct AttentionAxes {
  const Call& call;
  Precision precision;
  Dim queries{"Nq"}, keys{"Nk"}, heads{"h"}, size{"d"}, axes{"A"};
  Dim table_lengths[kTerms] = {{"L"}, {"L"}, {"L"}};

  AttentionAxes(const Call& call, const Tensor& q) : call(call), precision(precision_of(call, q)) {}

  float* per_query(const Tensor& tensor, const char* name) {
    return call.get<float>(tensor, name, {queries, heads, size});
  }

  template <class Layout>
  void* per_point(const Layout& tensor, const char* name, Dim& points) {
    return get_floats(call, precision, tensor, name, {points, heads, size});
  }

  template <class Layout>
  Operands operands(const std::array<Layout, 3>& features, const Tables& tables) {
    const auto& [q, k, v] = features;
    const auto table = [&](int term, const char* name) {
      return call.get<float>(tables[term], name, {table_lengths[term], heads, size, axes});
    };
    return {per_point(q, "q", queries),
            per_point(k, "k", keys),
            per_point(v, "v", keys),
            {table(0, "table_q"), table(1, "table_k"), table(2, "table_v")}};
  }

  // Calls body(job, the plan's transpose). `lengths` is empty if there are no tables.
  template <class Body>
  void with_job(const Features& features, const Tables& tables, const PlanTensors& plan_tensors,
                const std::vector<int>& lengths, const Tensor& out, const Tensor& normalizer,
                Body body) {
    const Operands in = operands(features, tables);
    if (heads < 1 || size < 1 || heads * size > kMaxChannels) {
      fail("q: expected h * d from 1 to ", kMaxChannels, ", got ", heads, " * ", size);
    }
    const auto& [q, k, v] = features;
    const PointStrides strides{q.row_stride(), k.row_stride(), v.row_stride()};
    const int64_t rows = std::accumulate(lengths.begin(), lengths.end(), int64_t(0));
    if (int64_t(lengths.size()) != greater<int64_t>(axes, 0) || (rows + 16) * size > kMaxRows) {
      fail("tables: expected a length for each axis, and at most ", kMaxRows, " values a head");
    }
    for (const Dim& given : table_lengths) {
      for (int length : lengths) {
        if (0 <= given && given < length) fail("tables: expected at least ", length, " rows");
      }
    }
    with_plan(call, plan_tensors, queries, keys, lengths, [&](auto plan, auto transpose) {
      Attend<std::decay_t<decltype(*plan.bins)>> job{
          plan,
          int(heads),
          int(size),
          int(rows),
          {},
          precision,
          in,
          strides,
          per_query(out, "out"),
          call.get<float>(normalizer, "normalizer", {queries, heads, 2})};
      for (int term = 0; term < kTerms; ++term) {
        job.table_lengths[term] = greater<int64_t>(table_lengths[term], 0);
      }
      body(job, transpose);
    });
  }
};

inline void attend(const Call& call, const Features& features, const Tables& tables,
                   const PlanTensors& plan, const std::vector<int>& lengths, const Tensor& out,
                   const Tensor& normalizer) {
  AttentionAxes axes(call, features[0]);
  axes.with_job(features, tables, plan, lengths, out, normalizer,
                [&](const auto& job, const auto&) { call.submit(job); });
}

inline void attend_backward(const Call& call, const Features& features, const Tables& tables,
                            const PlanTensors& plan, const std::vector<int>& lengths,
                            const Tensor& out, const Tensor& normalizer, const Tensor& grad_out,
                            const FeatureGradients& grad_features, const Tables& grad_tables) {
  for (int term = 0; term < kTerms; ++term) {
    if (bool(grad_tables[term]) != bool(tables[term])) fail("grads: expected one for each table");
  }
  AttentionAxes axes(call, features[0]);
  axes.with_job(features, tables, plan, lengths, out, normalizer, [&](auto job, auto transpose) {
    using Bin = std::decay_t<decltype(*job.plan.bins)>;
    call.submit(AttendBackward<Bin>{job, transpose, axes.per_query(grad_out, "grad_out"),
                                    axes.operands(grad_features, grad_tables)});
  });
}

}  // namespace kernelyard::pointops
