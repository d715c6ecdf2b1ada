// Patches seen through a nearest-neighbour field: the definitions, and the kernels' declarations.
#pragma once

#include <cmath>

#include "kernelyard/backend.h"

namespace kernelyard::fastblend {

// The bits of the index flag.
enum IndexArgument { kNnf, kNnfA, kNnfB };

// In unpadded coordinates.
struct alignas(8) Point {
  int row, column;
};

// The geometry of a call. Images are [batch, height + 2 pad, width + 2 pad, channels].
struct Frames {
  int64_t batch;
  int height, width, channels, pad;
  int radius;  // of a patch

  KY_INLINE int patch() const { return 2 * radius + 1; }
  KY_INLINE int padded_height() const { return height + 2 * pad; }
  KY_INLINE int padded_width() const { return width + 2 * pad; }
  KY_INLINE int64_t row_size() const { return int64_t(padded_width()) * channels; }
  KY_INLINE int64_t image_size() const { return padded_height() * row_size(); }
  KY_INLINE int64_t pixels() const { return batch * height * width; }

  // Of a pixel in a field or an error map.
  KY_INLINE int64_t cell(int64_t item, Point at) const {
    return (item * height + at.row) * width + at.column;
  }
  // Of a pixel's first channel in an image.
  KY_INLINE int64_t offset(int64_t item, Point at) const {
    return ((item * padded_height() + at.row + pad) * padded_width() + at.column + pad) * channels;
  }

  KY_INLINE bool in_image(Point at) const {
    return in_range(at.row, height) && in_range(at.column, width);
  }
  KY_INLINE bool in_array(Point at) const {
    return in_range(at.row + pad, padded_height()) && in_range(at.column + pad, padded_width());
  }
  KY_INLINE bool holds_patch(Point centre) const {
    return in_array({centre.row - radius, centre.column - radius}) &&
           in_array({centre.row + radius, centre.column + radius});
  }
};

struct Field {
  const Point* points;  // [batch, height, width]; null stands for the identity
  IndexArgument argument;
  IndexFlag flag;

  KY_INLINE Point unchecked(const Frames& frames, int64_t item, Point at) const {
    return points ? points[frames.cell(item, at)] : at;
  }
  KY_INLINE bool accepts(const Frames& frames, Point match) const {
    if (frames.in_image(match)) return true;
    flag.raise(argument);
    return false;
  }
};

// result[x] = the mean of source[f[x + d] - d] over the offsets d of a patch for which x + d and
// f[x + d] - d are both in the image. The padding of the result is zero.
struct Remap {
  Frames frames;
  const float* source;
  Field field;
  float* result;
  int* bad_fields;  // on the host, or null; see cuda/field_check.cuh
};

// result[x] = the sum over a patch of (a[f_a[x] + d] - b[f_b[x] + d])^2, reading zero outside the
// arrays. A pixel with a bad index gets infinity, so that no search accepts it.
struct PatchError {
  Frames frames;
  const float *a, *b;
  Field field_a, field_b;
  float* result;
  int* bad_fields;  // on the host, or null; see cuda/field_check.cuh

  // One row of one patch, wherever it lies.
  KY_INLINE float row_error(int64_t item, Point in_a, Point in_b, int dy) const {
    float sum = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1  // this is the rare path, and must not cost the usual one registers
#endif
    for (int dx = -frames.radius; dx <= frames.radius; ++dx) {
      const Point at_a{in_a.row + dy, in_a.column + dx}, at_b{in_b.row + dy, in_b.column + dx};
      const float* from_a = frames.in_array(at_a) ? a + frames.offset(item, at_a) : nullptr;
      const float* from_b = frames.in_array(at_b) ? b + frames.offset(item, at_b) : nullptr;
      for (int c = 0; c < frames.channels; ++c) {
        const float difference = (from_a ? from_a[c] : 0.f) - (from_b ? from_b[c] : 0.f);
        sum += difference * difference;
      }
    }
    return sum;
  }
};

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Remap& job);
void run(const Cuda& cuda, const Remap& job);

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const PatchError& job);
void run(const Cuda& cuda, const PatchError& job);

}  // namespace kernelyard::fastblend
