// A balanced k-d tree over one cloud, with leaves that are searched a vector at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernelyard/simd.h"

namespace kernelyard::pointops {
namespace {

using Floats = Vec<float>;

// Squares a value, and keeps the compiler from fusing that with the sum that follows. Only some
// SIMD levels could fuse them, and those would round differently.
template <class V>
KY_INLINE V square(V value) {
  value *= value;
#if defined(__x86_64__)
  asm("" : "+v"(value));
#else
  asm("" : "+m"(value));
#endif
  return value;
}

class Tree {
 public:
  static constexpr int kLeafPoints = 32;

  // The bounds of a node's points, and the least of their indices.
  struct Box {
    float low[3], high[3];
    int least_index;

    // The squared distance to the box. Rounding keeps order, so no point inside is found nearer.
    KY_INLINE float distance(const float* p) const {
      const auto squared_gap = [&](int a) { return square(p[a] - clamp(p[a], low[a], high[a])); };
      return squared_gap(0) + squared_gap(1) + squared_gap(2);
    }
  };

  // A leaf's `count` points, by rising index. The last point is repeated to fill the arrays.
  struct alignas(64) Leaf {
    float at[3][kLeafPoints];
    int indices[kLeafPoints];
    int count;

    // The squared distances to one vector of points, starting at `first`.
    KY_INLINE Floats distances(const float* p, int first) const {
      const auto squared_gap = [&](int a) { return square(p[a] - load(at[a] + first)); };
      return squared_gap(0) + squared_gap(1) + squared_gap(2);
    }
  };

  // Node 1 is the root, and n has the children 2n and 2n + 1. The cloud may not be empty.
  Tree(const float* xyz, int begin, int end) {
    std::vector<Point> points(end - begin);
    for (int i = begin; i < end; ++i) {
      const float* p = xyz + 3 * int64_t(i);
      points[i - begin] = {{p[0], p[1], p[2]}, i};
    }
    size_t leaves = 1;
    while (leaves * kLeafPoints < points.size()) leaves *= 2;
    boxes_.resize(2 * leaves);
    leaves_.resize(leaves);
    build(1, points.data(), points.data() + points.size());
  }

  int leaves() const { return leaves_.size(); }
  bool is_leaf(int node) const { return node >= leaves(); }
  const Box& box(int node) const { return boxes_[node]; }
  const Leaf& leaf(int node) const { return leaves_[node - leaves()]; }

 private:
  struct Point {
    float at[3];
    int index;
  };

  void build(int node, Point* begin, Point* end) {
    Box box{{INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}, INT32_MAX};
    for (const Point* p = begin; p < end; ++p) {
      for (int a = 0; a < 3; ++a) {
        box.low[a] = lesser(box.low[a], p->at[a]);
        box.high[a] = greater(box.high[a], p->at[a]);
      }
      box.least_index = lesser(box.least_index, p->index);
    }
    boxes_[node] = box;
    if (is_leaf(node)) {
      std::sort(begin, end, [](const Point& a, const Point& b) { return a.index < b.index; });
      Leaf& leaf = leaves_[node - leaves()];
      leaf.count = end - begin;
      for (int i = 0; i < kLeafPoints; ++i) {
        const Point& p = begin[lesser(i, leaf.count - 1)];
        for (int a = 0; a < 3; ++a) leaf.at[a][i] = p.at[a];
        leaf.indices[i] = p.index;
      }
      return;
    }
    // Splits at the median of the longest side.
    int axis = 0;
    for (int a = 1; a < 3; ++a) {
      if (box.high[a] - box.low[a] > box.high[axis] - box.low[axis]) axis = a;
    }
    Point* middle = begin + (end - begin) / 2;
    std::nth_element(begin, middle, end, [axis](const Point& a, const Point& b) {
      return a.at[axis] < b.at[axis] || (a.at[axis] == b.at[axis] && a.index < b.index);
    });
    build(2 * node, begin, middle);
    build(2 * node + 1, middle, end);
  }

  std::vector<Box> boxes_;
  std::vector<Leaf> leaves_;
};

}  // namespace
}  // namespace kernelyard::pointops
