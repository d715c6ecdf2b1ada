// The checks on segment reductions.
#pragma once

#include "../segments.h"
#include "kernelyard/python.h"

namespace kernelyard::pointops {

// Calls body(segments, the features or their gradient, the result or its gradient).
template <class Body>
void with_segments(const Call& call, const Tensor& per_row, const Tensor& bounds, int reduction,
                   const Tensor& per_segment, const Tensor& winners, Body&& body) {
  if (!in_range(reduction, 4)) fail("reduction: expected a number from 0 to 3, got ", reduction);
  with_float_type(per_row, "features", [&](auto zero) {
    using T = decltype(zero);
    Dim rows{"N"}, channels{"C"}, count{"S"};
    T* row_values = call.get<T>(per_row, "features", {rows, channels});
    T* segment_values = call.get<T>(per_segment, "out", {count, channels});
    Segments job{};
    job.bounds = call.get<int>(bounds, "bounds", {count + 1});
    job.count = count, job.rows = rows, job.channels = channels;
    job.reduction = Reduction(reduction);
    if (job.picks()) job.winners = call.get<int>(winners, "winners", {count, channels});
    job.flag = call.flag();
    body(job, row_values, segment_values);
  });
}

inline void reduce_segments(const Call& call, const Tensor& features, const Tensor& bounds,
                            int reduction, const Tensor& out, const Tensor& winners) {
  with_segments(call, features, bounds, reduction, out, winners,
                [&](const Segments& job, auto* rows, auto* results) {
                  call.submit(ReduceSegments<std::decay_t<decltype(*rows)>>{job, rows, results});
                });
}

inline void spread_segments(const Call& call, const Tensor& grad_out, const Tensor& bounds,
                            int reduction, const Tensor& winners, const Tensor& grad_features) {
  with_segments(call, grad_features, bounds, reduction, grad_out, winners,
                [&](const Segments& job, auto* rows, auto* results) {
                  call.submit(SpreadSegments<std::decay_t<decltype(*rows)>>{job, results, rows});
                });
}

}  // namespace kernelyard::pointops
