// The checks on patch attention.
#pragma once

#include "../patches.h"
#include "precision.h"

namespace kernelyard::pointops {

// Writes the patches of clouds that end at `ends`. `bounds` is on the host.
inline void cut_patches(const Call& call, const Tensor& bounds, const std::vector<int>& ends,
                        int patch_size) {
  if (call.on_gpu() || patch_size < 1)
    fail("bounds: expected them on the CPU, and a positive size");
  Dim count{"patches"};
  auto* patches = reinterpret_cast<Patch*>(call.get<int>(bounds, "bounds", {count, 3}));
  int64_t written = 0, begin = 0;
  for (const int cloud_end : ends) {
    for (int64_t first = begin; first < cloud_end; first += patch_size) {
      const int64_t end = lesser<int64_t>(first + patch_size, cloud_end);
      if (written == count) fail("bounds: expected a row for each patch");
      patches[written++] = {int(greater(end - patch_size, begin)), int(first), int(end)};
    }
    begin = cloud_end;
  }
}

// A job with its points, its patches and its table's reach.
inline PatchAttention patch_geometry(const Call& call, const Tensor& curve, const Tensor& bounds,
                                     int patch_size, Dim& points, int table_rows) {
  if (table_rows % 6 != 3) fail("table: expected 3 (2P + 1) rows, got ", table_rows);
  if (patch_size < 1 || patch_size > kMaxPatchSize) {
    fail("patch_size: expected an integer from 1 to ", kMaxPatchSize, ", got ", patch_size);
  }
  Dim patches{"patches"};
  PatchAttention job{};
  job.curve = reinterpret_cast<CurvePoint*>(call.get<int>(curve, "patches", {points, 4}));
  job.patches = reinterpret_cast<Patch*>(call.get<int>(bounds, "patches", {patches, 3}));
  job.points = points, job.patch_count = patches, job.patch_size = patch_size;
  job.reach = table_rows / 6;
  return job;
}

inline PatchAttention patch_job(const Call& call, const Tensor& qkv, const MaybeTensor& table,
                                const Tensor& curve, const Tensor& bounds, int patch_size,
                                float scale, const Tensor& out, const Tensor& normalizer) {
  Dim points{"N"}, heads{"H", 1 << 16}, size{"d"}, rows{"3 (2P + 1)", 3 * (2 * kMaxReach + 1)};
  const Precision precision = precision_of(call, qkv);
  const void* features = get_floats(call, precision, qkv, "qkv", {points, 3, heads, size});
  if (size != 16 && size != 32) fail("qkv: expected heads of 16 or 32, got ", size.size);
  const float* biases = call.get<float>(table, "table", {rows, heads});
  PatchAttention job = patch_geometry(call, curve, bounds, patch_size, points, table ? rows : 3);
  job.qkv = features, job.table = biases, job.precision = precision;
  job.heads = heads, job.head_size = size, job.scale = scale;
  job.out = get_floats(call, precision, out, "out", {points, heads, size});
  job.normalizer = call.get<float>(normalizer, "normalizer", {heads, points});
  return job;
}

inline void attend_patches(const Call& call, const Tensor& qkv, const MaybeTensor& table,
                           const Tensor& curve, const Tensor& bounds, int patch_size, float scale,
                           const Tensor& out, const Tensor& normalizer) {
  call.submit(patch_job(call, qkv, table, curve, bounds, patch_size, scale, out, normalizer));
}

inline void attend_patches_backward(const Call& call, const Tensor& qkv, const MaybeTensor& table,
                                    const Tensor& curve, const Tensor& bounds, int patch_size,
                                    float scale, const Tensor& out, const Tensor& normalizer,
                                    const Tensor& grad_out, const Tensor& grad_qkv,
                                    const MaybeTensor& grad_table) {
  const PatchAttention job =
      patch_job(call, qkv, table, curve, bounds, patch_size, scale, out, normalizer);
  if (grad_table && !table) fail("grad_table: there is no table");
  const int points = job.points, heads = job.heads, size = job.head_size;
  call.submit(PatchAttentionBackward{
      job, get_floats(call, job.precision, grad_out, "grad_out", {points, heads, size}),
      get_floats(call, job.precision, grad_qkv, "grad_qkv", {points, 3, heads, size}),
      call.get<float>(grad_table, "grad_table", {3 * job.rows_per_axis(), heads})});
}

}  // namespace kernelyard::pointops
