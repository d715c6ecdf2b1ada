// All three passes of 3x3 layers with one channel and one filter to a group. Memory bounds them, so
// a thread loads the whole span of its unit (see stencil.cuh) at once, through the cache.
#include "gather.cuh"
#include "stencil.cuh"
#include "weight_gradient.cuh"

namespace kernelyard::addernet {
namespace {

constexpr int kRows = 8, kResidentWarps = 16;

// The units of a plane are bands by columns, and an image has a plane for each group.
struct Units {
  Divisor bands, columns, groups;
};

template <class Shape>
Units units_of(const Layer& layer) {
  return {Shape::Y::units(layer.y), Shape::X::units(layer.x), layer.groups};
}

// Calls meet(row, column, tap, value) for each of a unit's pixels and each source value it meets.
template <class Shape, class Meet>
__device__ __forceinline__ void walk_unit(const Layer& layer, Pixel32 unit, const float* source,
                                          int rows, int columns, Meet meet) {
  using X = typename Shape::X;
  using Y = typename Shape::Y;
  const int top = Y::origin(layer.y) + unit.row * Y::kAdvance;
  const int left = X::origin(layer.x) + unit.column * X::kAdvance;
  float values[Y::kSpan][X::kSpan];
  source = offset_pointer(source, (unit.image * rows + top) * columns + left);
#pragma unroll
  for (int y = 0; y < Y::kSpan; ++y, source += columns) {
#pragma unroll
    for (int x = 0; x < X::kSpan; ++x) {
      values[y][x] = in_range(top + y, rows) & in_range(left + x, columns) ? __ldg(source + x) : 0;
    }
  }
#pragma unroll
  for (int slot = 0; slot < X::kSpan; ++slot) {
    Shape::walk(slot, [&](int y, int x, int tap, int at) { meet(y, x, tap, values[at][slot]); });
  }
}

// Calls use(row, column, element) for each of a unit's pixels that exists.
template <class Shape, class T, class Use>
__device__ __forceinline__ void each_pixel(const Layer& layer, Pixel32 unit, T* tensor, Use use) {
  const int rows = Shape::Y::results(layer.y), columns = Shape::X::results(layer.x);
  const int top = unit.row * kRows, left = unit.column * Shape::kColumns;
  tensor = offset_pointer(tensor, (unit.image * rows + top) * columns + left);
#pragma unroll
  for (int y = 0; y < kRows; ++y, tensor += columns) {
#pragma unroll
    for (int x = 0; x < Shape::kColumns; ++x) {
      if (top + y < rows && (!x || left + x < columns)) use(y, x, tensor[x]);
    }
  }
}

template <class Shape, class Job>
__global__ void gather_kernel(Job job, Units units) {
  const Layer& layer = job.layer;
  const Pixel32 unit(thread_index(), units.bands, units.columns);  // each plane counts as an image
  if (unit.image >= layer.batch * layer.groups) return;
  const int group = units.groups.remainder(unit.image);
  float weights[kTaps], sums[kRows][Shape::kColumns] = {}, inputs[kRows][Shape::kColumns] = {};
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) weights[tap] = job.weight[group * kTaps + tap];
  if constexpr (Job::kIsBackward) {
    each_pixel<Shape>(layer, unit, job.input, [&](int y, int x, float at) { inputs[y][x] = at; });
  }
  walk_unit<Shape>(layer, unit, job.source, job.source_size(layer.y), job.source_size(layer.x),
                   [&](int y, int x, int tap, float value) {
                     sums[y][x] += exact_term<Job>(value, weights[tap], inputs[y][x]);
                   });
  const float bias = job.bias_at(group, 0);
  each_pixel<Shape>(layer, unit, job.result,
                    [&](int y, int x, float& to) { to = sums[y][x] + bias; });
}

// The weight gradient. A block is one warp, which sums one split of one group's units.
template <class Shape>
__global__ void weight_kernel(WeightGradient<float> job, Units units, Partials<float> partials) {
  const Layer& layer = job.layer;
  const int group = units.groups.remainder(blockIdx.x), split = units.groups.quotient(blockIdx.x);
  const int64_t count = layer.batch * units.bands.value * units.columns.value;
  const int end = count * (split + 1) / partials.splits;
  float sums[kTaps + 1] = {};
  for (int number = count * split / partials.splits + threadIdx.x; number < end; number += kWarp) {
    Pixel32 unit(number, units.bands, units.columns);
    unit.image = unit.image * layer.groups + group;
    float grads[kRows] = {};
    each_pixel<Shape>(layer, unit, job.grad_output, [&](int y, int, float at) { grads[y] = at; });
    const int rows = layer.y.output - unit.row * kRows;
    walk_unit<Shape>(layer, unit, job.input, layer.y.input, layer.x.input,
                     [&](int y, int, int tap, float value) {
                       if (y < rows) sums[tap] += grads[y] * value;  // zero times NaN is not zero
                     });
#pragma unroll
    for (int y = 0; y < kRows; ++y) sums[kTaps] += grads[y];
  }
#pragma unroll
  for (int i = 0; i <= kTaps; ++i) {
    const float sum = warp_sum(sums[i]);
    if (threadIdx.x == 0) partials.row(layer, split, group, 0)[i] = sum;
  }
}

// Calls launch_for(Stencil) if the layer is depthwise and a stencil fits it.
template <bool kBackward, class Launch>
bool with_stencil(const Layer& layer, Launch launch_for) {
  const int stride =
      layer.channels == 1 && layer.filters == 1 ? stencil_stride(layer, kBackward) : 0;
  if (stride == 1) launch_for(Stencil<kBackward, 1, kRows>());
  if (stride == 2) launch_for(Stencil<kBackward, 2, kRows>());
  return stride;
}

}  // namespace

template <class Job>
bool try_depthwise(const Cuda& cuda, const Job& job) {
  const Layer& layer = job.layer;
  return with_stencil<Job::kIsBackward>(layer, [&](auto shape) {
    const Units units = units_of<decltype(shape)>(layer);
    const int64_t count = layer.batch * layer.groups * units.bands.value * units.columns.value;
    launch(cuda, gather_kernel<decltype(shape), Job>, thread_per(count), job, units);
  });
}

bool try_depthwise(const Cuda& cuda, const WeightGradient<float>& job) {
  const Layer& layer = job.layer;
  return with_stencil<false>(layer, [&](auto shape) {
    in_splits<float>(cuda, job, layer.groups, kResidentWarps, [&](const Partials<float>& partials) {
      launch(cuda, weight_kernel<decltype(shape)>, {int64_t(layer.groups) * partials.splits, kWarp},
             job, units_of<decltype(shape)>(layer), partials);
    });
  });
}

template bool try_depthwise(const Cuda&, const Output&);
template bool try_depthwise(const Cuda&, const InputGradient&);
template bool try_depthwise(const Cuda&, const SignGradient&);

}  // namespace kernelyard::addernet
