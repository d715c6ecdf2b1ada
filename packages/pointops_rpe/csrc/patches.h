// Attention within patches: runs of points along a curve. A pair's score is scale * <q, k>, plus
// for each axis the table's entry for the query's cell less the key's, clamped to the table's
// reach.
#pragma once

#include "attention.h"
#include "cells.h"

namespace kernelyard::pointops {

constexpr float kLog2OfE = 1.4426950408889634f;  // scores are kept in base 2
constexpr int kMaxReach = 48;  // as far as the histograms of a block fit in a T4's shared memory
constexpr int kMaxPatchSize = 1 << 16;

// The queries from `first_query` up to `end` attend to the keys from `first_key` up to `end`. The
// patches' queries cover the curve once. A cloud's last patch may borrow keys from the one before.
struct Patch {
  int first_key, first_query, end;

  KY_INLINE int keys() const { return end - first_key; }
  KY_INLINE int queries() const { return end - first_query; }
  KY_INLINE bool borrows() const { return first_key < first_query; }
};

struct PatchAttention {
  const void* qkv;          // [points, 3, heads, head_size]
  const CurvePoint* curve;  // [points]
  const Patch* patches;     // [patch_count]
  const float* table;       // [3, 2 * reach + 1, heads], or null
  int points, patch_count, patch_size, heads, head_size, reach;
  float scale;
  Precision precision;
  void* out;          // [points, heads, head_size]
  float* normalizer;  // [heads, places]: the base-2 logarithm of each softmax's divisor

  KY_INLINE int rows_per_axis() const { return 2 * reach + 1; }

  // A patch that lies within the curve and the size, whatever was stored. Past the last it is
  // empty.
  KY_INLINE Patch patch(int number) const {
    if (number >= patch_count) return {points, points, points};
    const int end = clamp(patches[number].end, 0, points);
    const int first_key = clamp(patches[number].first_key, greater(end - patch_size, 0), end);
    return {first_key, clamp(patches[number].first_query, first_key, end), end};
  }

  // Where a point's q (part 0), k (1) or v (2) starts in qkv, and where its result does in out.
  KY_INLINE int64_t in_qkv(int index, int part, int head) const {
    return (int64_t(index) * (3 * heads) + part * heads + head) * head_size;
  }
  KY_INLINE int64_t in_out(int index, int head) const {
    return (int64_t(index) * heads + head) * head_size;
  }
};

struct PatchAttentionBackward : PatchAttention {
  const void* grad_out;
  void* grad_qkv;
  float* grad_table;  // null if it is not wanted
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const PatchAttention& job);
template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const PatchAttentionBackward& job);
void run(const Cuda& cuda, const PatchAttention& job);
void run(const Cuda& cuda, const PatchAttentionBackward& job);

}  // namespace kernelyard::pointops
