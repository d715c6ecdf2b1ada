// The steps of Lucas and Kanade's optical flow, and the blur that gives it its window.
//
// Pictures are float planes, [batch, channels, height, width]. A flow has two planes: where each
// pixel was in the picture before, across and then down, as a fraction of the width and height.
#pragma once

#include <cmath>

#include "kernelyard/backend.h"

namespace kernelyard::fastblend {

constexpr int kMaxBlurRadius = 64;
constexpr int kEquationPlanes = 5;  // a symmetric 2 x 2 matrix, and a right-hand side

struct Planes {
  int64_t batch;
  int height, width;

  KY_INLINE int64_t area() const { return int64_t(height) * width; }
};

// Averages each of `batch` planes along one axis. Near an edge the weights that remain add up to 1.
struct Blur {
  Planes planes;
  int radius;
  bool tent;  // whether the weights fall linearly from the centre, or are all equal
  bool down;  // whether the axis runs down the plane, or across it
  const float* source;
  float* result;

  KY_INLINE float weight(int step) const { return tent ? radius + 1 - greater(step, -step) : 1; }

  KY_INLINE void operator()(int64_t plane, int row, int column) const {
    const int64_t cell = plane * planes.area() + row * planes.width + column;
    const int at = down ? row : column, length = down ? planes.height : planes.width;
    const int stride = down ? planes.width : 1;
    const float* centre = source + cell;
    // The usual windows, away from the edges, get loops of a fixed length and constant weights.
    if (at >= radius && at + radius < length) {
      if (radius == 1 && !tent) return whole_window<1, false>(centre, stride, result[cell]);
      if (radius == 2 && !tent) return whole_window<2, false>(centre, stride, result[cell]);
      if (radius == 4 && !tent) return whole_window<4, false>(centre, stride, result[cell]);
      if (radius == 2 && tent) return whole_window<2, true>(centre, stride, result[cell]);
      if (radius == 4 && tent) return whole_window<4, true>(centre, stride, result[cell]);
      if (radius == 8 && tent) return whole_window<8, true>(centre, stride, result[cell]);
      if (radius == 14 && tent) return whole_window<14, true>(centre, stride, result[cell]);
    }
    float sum = 0, total = 0;
    for (int step = -radius; step <= radius; ++step) {
      if (!in_range(at + step, length)) continue;
      sum += weight(step) * centre[step * stride], total += weight(step);
    }
    result[cell] = sum / total;
  }

 private:
  template <int kRadius, bool kTent>
  static KY_INLINE void whole_window(const float* centre, int stride, float& mean) {
    float sum = 0;
    for (int step = -kRadius; step <= kRadius; ++step) {
      sum += (kTent ? kRadius + 1 - greater(step, -step) : 1) * centre[step * stride];
    }
    mean = sum * (1.f / (kTent ? (kRadius + 1) * (kRadius + 1) : 2 * kRadius + 1));
  }
};

// Writes each pixel's least-squares equations for its flow, linearised about the present flow.
// Blurring them and solving is one step of Lucas and Kanade's method.
struct Linearise {
  Planes planes;
  int channels;
  const float *before, *after, *flow;
  float stiffness;  // the pull towards the present flow, as a squared gradient
  float tolerance;  // the difference between the pictures at which a pixel counts half
  float* equations;

  KY_INLINE void operator()(int64_t item, int row, int column) const {
    const int width = planes.width, height = planes.height, cell = row * width + column;
    const int64_t area = planes.area();
    const float u = flow[2 * item * area + cell] * width;
    const float v = flow[(2 * item + 1) * area + cell] * height;
    const float x = column + u, y = row + v;
    float xx = 0, xy = 0, yy = 0, xt = 0, yt = 0, squares = 0;
    // A pixel that comes from outside the picture says nothing. A NaN fails this test too.
    if (x >= -0.5f && y >= -0.5f && x <= width - 0.5f && y <= height - 0.5f) {
      const Between across(x, width, 1), down(y, height, width);
      const int left = column > 0, right = column < width - 1;
      const int up = row > 0 ? width : 0, below = row < height - 1 ? width : 0;
      for (int c = 0; c < channels; ++c) {
        const float* was = before + (item * channels + c) * area;
        const float* is = after + (item * channels + c) * area + cell;
        const float moved = down.mix(across.read(was + down.first), across.read(was + down.second));
        const float difference = moved - *is;
        const float dx = (is[right] - is[-left]) / 2, dy = (is[below] - is[-up]) / 2;
        const float t = dx * u + dy * v - difference;
        xx += dx * dx, xy += dx * dy, yy += dy * dy, xt += dx * t, yt += dy * t;
        squares += difference * difference;
      }
    }
    const float weight = 1 / (channels + squares / (tolerance * tolerance));
    float* to = equations + kEquationPlanes * item * area + cell;
    to[0] = weight * xx + stiffness;
    to[area] = weight * xy;
    to[2 * area] = weight * yy + stiffness;
    to[3 * area] = weight * xt + stiffness * u;
    to[4 * area] = weight * yt + stiffness * v;
  }

 private:
  // The offsets of the two samples around a position on one axis, and the second's share.
  struct Between {
    int first, second;
    float share;

    KY_INLINE Between(float position, int length, int stride) {
      const int index = position;  // which is 0 in the half pixel before the first sample
      first = lesser(index, length - 1) * stride, second = lesser(index + 1, length - 1) * stride;
      share = greater(position - index, 0.f);
    }
    KY_INLINE float mix(float a, float b) const { return a + share * (b - a); }
    KY_INLINE float read(const float* line) const { return mix(line[first], line[second]); }
  };
};

// Solves each pixel's equations for its flow.
struct Solve {
  Planes planes;
  const float* equations;
  float* flow;

  KY_INLINE void operator()(int64_t item, int row, int column) const {
    const int64_t area = planes.area(), cell = row * planes.width + column;
    const float* from = equations + kEquationPlanes * item * area + cell;
    const float xx = from[0], xy = from[area], yy = from[2 * area];
    const float xt = from[3 * area], yt = from[4 * area], determinant = xx * yy - xy * xy;
    flow[2 * item * area + cell] = (yy * xt - xy * yt) / (determinant * planes.width);
    flow[(2 * item + 1) * area + cell] = (xx * yt - xy * xt) / (determinant * planes.height);
  }
};

// Asks a back end to call job(item, row, column) for every pixel of job.planes.
template <class Job>
struct OverPlanes {
  Job job;
};

template <Isa kIsa, class Job>
void run(const Cpu<kIsa>& cpu, const OverPlanes<Job>& over);
template <class Job>
void run(const Cuda& cuda, const OverPlanes<Job>& over);

}  // namespace kernelyard::fastblend
