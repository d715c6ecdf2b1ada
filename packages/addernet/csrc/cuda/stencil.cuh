// A 3x3 window at stride 1 or 2, known when compiling. Each image is cut into bands of rows, and a
// thread owns a unit: one column of a band, or two in a strided input gradient. Lanes take
// neighbouring units, so that loads and stores coalesce, and run on into the next band and image.
#pragma once

#include "adder.h"
#include "offsets.cuh"

namespace kernelyard::addernet {

constexpr int kSide = 3, kTaps = kSide * kSide;

// How many bands an image has. Padding adds nothing to an input gradient, so with a stride and a
// padding of 1, a band leaves out the rows that it knows to be padding.
enum class Bands {
  kAny,
  kOne,  // it has no row above or below it
  kTwo,  // the lower band is worked upside down, so that neither has a row above it
};

// Along one axis: how a unit's results meet its kSpan source positions.
template <bool kBackward, int kStride, int kResults_, Bands kBands = Bands::kAny>
struct StencilAxis {
  static_assert(kBands == Bands::kAny || (kBackward && kStride == 1));
  static constexpr int kSkipsFirst = kBands != Bands::kAny, kSkipsLast = kBands == Bands::kOne;
  static constexpr int kResults = kResults_;
  static constexpr int kAdvance = kBackward ? kResults / kStride : kResults * kStride;
  static constexpr int kSpan = kBackward
                                   ? kAdvance + (kSide - 1) / kStride - kSkipsFirst - kSkipsLast
                                   : kAdvance - kStride + kSide;

  // The position in the span that a result reads for a tap, or a negative number if it reads none.
  KY_INLINE static constexpr int source(int result, int tap) {
    if (!kBackward) return result * kStride + tap;
    if (const int at = result + kSide - 1 - kSkipsFirst - tap; kStride == 1)
      return at < kSpan ? at : -1;
    return (result + 1 - tap) % kStride ? -1 : (result + 1 - tap) / kStride;
  }

  // The inverse, for an input gradient. It may lie outside the unit.
  KY_INLINE static constexpr int result(int source, int tap) {
    return source * kStride + tap - (kStride == 1 ? kSide - 1 - kSkipsFirst : 1);
  }

  // Where the first unit's span begins.
  KY_INLINE static int origin(const Axis& axis) {
    if (kSkipsFirst) return 0;
    return !kBackward ? -axis.padding : kStride == 1 ? axis.padding - kSide + 1 : 0;
  }
  KY_INLINE static int results(const Axis& axis) { return kBackward ? axis.input : axis.output; }
  static int units(const Axis& axis) { return ceil_div(results(axis), kResults); }
};

template <bool kBackward, int kStride, int kRows_, Bands kBands = Bands::kAny>
struct Stencil {
  static constexpr bool kMirrors = kBands == Bands::kTwo;
  static constexpr int kRows = kRows_, kColumns = kBackward ? kStride : 1;
  using Y = StencilAxis<kBackward, kStride, kRows, kBands>;
  using X = StencilAxis<kBackward, kStride, kColumns>;

  // Calls meet(column, tap) for each tap with which a column of results meets one of the span.
  template <class Meet>
  __device__ __forceinline__ static void walk_taps(int source_column, Meet meet) {
#pragma unroll
    for (int i = 0; i < kTaps * kColumns; ++i) {
      const int tap = i % kTaps, column = i / kTaps;
      if (X::source(column, tap % kSide) == source_column) meet(column, tap);
    }
  }

  // Calls meet(row, column, tap, source row) for each result that meets a column of the span.
  template <class Meet>
  __device__ __forceinline__ static void walk(int source_column, Meet meet) {
    walk_taps(source_column, [&](int column, int tap) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (const int at = Y::source(row, tap / kSide); at >= 0) meet(row, column, tap, at);
      }
    });
  }
};

// The layer's stride if a stencil fits it, or else 0.
inline int stencil_stride(const Layer& layer, bool backward) {
  const Axis &y = layer.y, &x = layer.x;
  if (y.kernel != kSide || x.kernel != kSide || y.dilation > 1 || x.dilation > 1) return 0;
  if (y.stride != x.stride || y.stride > 2 || !offsets_fit(layer)) return 0;
  return backward && y.stride == 2 && (y.padding != 1 || x.padding != 1) ? 0 : y.stride;
}

}  // namespace kernelyard::addernet
