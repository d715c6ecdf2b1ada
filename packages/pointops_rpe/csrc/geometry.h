// Sampling and searching in batches of point clouds. A squared distance is (dx^2 + dy^2) + dz^2,
// with every step rounded to float32, and ties go to the lowest index.
#pragma once

#include <vector>

#include "kernelyard/backend.h"
#include "kernelyard/errors.h"

namespace kernelyard::pointops {

// The largest coordinate allowed. Beyond it, squared distances would overflow float32.
constexpr float kFarthest = 1e18f;

// Throws for the coordinate at position `at` of a flat [N, 3] array.
[[noreturn]] inline void refuse_coordinate(const char* name, float value, int64_t at) {
  fail(name, ": expected finite coordinates within ", kFarthest, ", got ", value, " in row ",
       at / 3);
}

// The range of a cloud's points in the batch, and the range of its results: samples or queries.
struct Cloud {
  int begin, end, first_result, end_result;
};

// A batch of clouds, one after another.
struct Clouds {
  const float* xyz;  // [points, 3]
  std::vector<Cloud> clouds;

  int points() const { return clouds.empty() ? 0 : clouds.back().end; }
  int results() const { return clouds.empty() ? 0 : clouds.back().end_result; }
};

// Takes each cloud's first point, and then always the one that is farthest from those chosen.
struct Sample : Clouds {
  int* samples;  // [results]
};

// Finds, for each query, `width` points of its cloud: the nearest or, with `by_index`, the first of
// those within a radius. Places that are left over get -1 in both results.
struct Search : Clouds {
  const float* queries;  // [results, 3]
  int width;
  bool by_index;
  float reach;       // the squared radius
  int* indices;      // [results, width]
  float* distances;  // [results, width], squared
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Sample& job);
template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Search& job);
void run(const Cuda& cuda, const Sample& job);
void run(const Cuda& cuda, const Search& job);

}  // namespace kernelyard::pointops
