// The checks on fused attention.
#pragma once

#include "../attention.h"
#include "plan.h"

namespace kernelyard::pointops {

// q, k, v and the three tables, or their gradients
using AttentionTensors = std::array<MaybeTensor, 3 + kTerms>;

struct AttentionAxes {
  const Call& call;
  Precision precision = Precision::kFloat32;
  Dim queries{"Nq"}, keys{"Nk"}, heads{"h"}, size{"d"}, axes{"A"};
  Dim table_lengths[kTerms] = {{"L"}, {"L"}, {"L"}};

  AttentionAxes(const Call& call, const Tensor& q) : call(call) {
    if (call.on_gpu() && q.holds<Float16>()) precision = Precision::kFloat16;
    if (call.on_gpu() && q.holds<BFloat16>()) precision = Precision::kBFloat16;
  }

  float* per_query(const Tensor& tensor, const char* name) {
    return call.get<float>(tensor, name, {queries, heads, size});
  }

  void* features(const MaybeTensor& tensor, const char* name, Dim& points) {
    const Shape shape{points, heads, size};
    if (precision == Precision::kFloat16) return call.get<Float16>(tensor.value(), name, shape);
    if (precision == Precision::kBFloat16) return call.get<BFloat16>(tensor.value(), name, shape);
    return call.get<float>(tensor.value(), name, shape);
  }

  Operands operands(const AttentionTensors& t) {
    const auto table = [&](int term, const char* name) {
      return call.get<float>(t[3 + term], name, {table_lengths[term], heads, size, axes});
    };
    return {features(t[0], "q", queries),
            features(t[1], "k", keys),
            features(t[2], "v", keys),
            {table(0, "table_q"), table(1, "table_k"), table(2, "table_v")}};
  }

  // Calls body(job, transpose). No lengths means no tables.
  template <class Body>
  void with_job(const AttentionTensors& tensors, const PlanTensors& plan_tensors,
                const std::vector<int>& lengths, const Tensor& out, const Tensor& normalizer,
                Body body) {
    const Operands in = operands(tensors);
    if (heads < 1 || size < 1 || heads * size > kMaxChannels) {
      fail("q: expected h * d from 1 to ", kMaxChannels, ", got ", heads, " * ", size);
    }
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
          per_query(out, "out"),
          call.get<float>(normalizer, "normalizer", {queries, heads, 2})};
      for (int term = 0; term < kTerms; ++term) {
        job.table_lengths[term] = greater<int64_t>(table_lengths[term], 0);
      }
      body(job, transpose);
    });
  }
};

inline void attend(const Call& call, const AttentionTensors& tensors, const PlanTensors& plan,
                   const std::vector<int>& lengths, const Tensor& out, const Tensor& normalizer) {
  AttentionAxes(call, tensors[0].value())
      .with_job(tensors, plan, lengths, out, normalizer,
                [&](const auto& job, const auto&) { call.submit(job); });
}

inline void attend_backward(const Call& call, const AttentionTensors& tensors,
                            const PlanTensors& plan, const std::vector<int>& lengths,
                            const Tensor& out, const Tensor& normalizer, const Tensor& grad_out,
                            const AttentionTensors& grads) {
  for (size_t i = 0; i < grads.size(); ++i) {
    if (bool(grads[i]) != bool(tensors[i])) fail("grads: expected one for each tensor");
  }
  AttentionAxes axes(call, tensors[0].value());
  axes.with_job(tensors, plan, lengths, out, normalizer, [&](auto job, auto transpose) {
    using Bin = std::decay_t<decltype(*job.plan.bins)>;
    call.submit(AttendBackward<Bin>{job, transpose, axes.per_query(grad_out, "grad_out"),
                                    axes.operands(grads)});
  });
}

}  // namespace kernelyard::pointops
