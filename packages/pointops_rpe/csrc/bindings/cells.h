// The checks on codes and neighbour tables.
#pragma once

#include "../cells.h"
#include "kernelyard/python.h"

namespace kernelyard::pointops {

inline const Cell* get_cells(const Call& call, const Tensor& cells, Dim& points) {
  return reinterpret_cast<const Cell*>(call.get<int>(cells, "cells", {points, 4}));
}

inline Curves curves_of(const Call& call, const Tensor& cells, int depth,
                        const std::vector<int>& curves) {
  if (!in_range(depth, kMaxDepth + 1)) fail("depth: expected 0 to ", kMaxDepth, ", got ", depth);
  if (curves.size() > kMaxCurves) fail("curves: expected at most ", kMaxCurves);
  Dim points{"N"};
  Curves job{};
  job.cells = get_cells(call, cells, points);
  job.points = points, job.depth = depth, job.curve_count = curves.size();
  std::copy(curves.begin(), curves.end(), job.curves);
  return job;
}

inline void encode_cells(const Call& call, const Tensor& cells, int depth,
                         const std::vector<int>& curves, const Tensor& codes) {
  const Curves job = curves_of(call, cells, depth, curves);
  call.submit(EncodeCells{job, call.get<int64_t>(codes, "codes", {job.curve_count, job.points})});
}

inline void order_cells(const Call& call, const Tensor& cells, int depth,
                        const std::vector<int>& curves, int code_bits, const Tensor& places) {
  const Curves job = curves_of(call, cells, depth, curves);
  if (!in_range(code_bits, 63)) fail("code_bits: expected 0 to 62, got ", code_bits);
  int* values = call.get<int>(places, "places", {job.curve_count, job.points, 4});
  call.submit_on_gpu(OrderCells{job, code_bits, reinterpret_cast<CurvePoint*>(values)});
}

inline void find_neighbour_cells(const Call& call, const Tensor& cells,
                                 std::array<int, 3> kernel_size, std::array<int, 3> dilation,
                                 const Tensor& neighbours, const Tensor& order,
                                 const Tensor& owners) {
  Dim points{"N"}, taps{"taps", kMaxTaps};
  FindNeighbourCells job{};
  job.cells = get_cells(call, cells, points);
  job.points = points;
  job.neighbours = call.get<int>(neighbours, "neighbours", {taps, points});
  for (int axis = 0; axis < 3; ++axis) {
    const int size = kernel_size[axis];
    if (size % 2 != 1 || size > kMaxTaps) fail("kernel_size: expected odd sizes, got ", size);
    job.stencil.size[axis] = size, job.stencil.dilation[axis] = dilation[axis];
  }
  if (taps != job.stencil.taps()) fail("neighbours: expected a row for each tap");
  job.order = call.get<int>(order, "order", {points});
  job.owners = call.get<int>(owners, "owners", {points});
  call.submit(job);
}

}  // namespace kernelyard::pointops
