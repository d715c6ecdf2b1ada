// The checks on the three patch kernels.
#pragma once

#include "../patches.h"
#include "kernelyard/python.h"

namespace kernelyard::fastblend {

constexpr int64_t kMaxSide = 1 << 24, kMaxChannels = 1 << 16, kMaxPatch = 255;

// The axes of one call. The first field sets them, so it is read before any image.
class Axes {
 public:
  Axes(const Call& call, int64_t patch_size, int64_t pad_size)
      : call_(call), radius_((patch_size - 1) / 2), pad_(pad_size), flag_(call.flag()) {
    if (patch_size < 1 || patch_size > kMaxPatch) {
      fail("patch_size: expected 1 to ", kMaxPatch, ", got ", patch_size);
    }
    if (pad_size < 0 || pad_size > kMaxSide) {
      fail("pad_size: expected 0 to ", kMaxSide, ", got ", pad_size);
    }
  }

  Field field(const Tensor& tensor, const char* name, IndexArgument argument) {
    const int* pairs = call_.get<int>(tensor, name, {batch_, height_, width_, 2});
    return {reinterpret_cast<const Point*>(pairs), argument, flag_};
  }

  float* image(const Tensor& tensor, const char* name) {
    Dim rows{"H+2*pad_size", kMaxRows, height_ + 2 * pad_};
    Dim columns{"W+2*pad_size", kMaxRows, width_ + 2 * pad_};
    return call_.get<float>(tensor, name, {batch_, rows, columns, channels_});
  }

  float* errors(const Tensor& tensor) {
    return call_.get<float>(tensor, "error", {batch_, height_, width_});
  }

  Frames frames() const {
    return {batch_, int(height_), int(width_), int(channels_), pad_, radius_};
  }

 private:
  const Call& call_;
  const int radius_, pad_;
  const IndexFlag flag_;
  Dim batch_{"B"}, height_{"H", kMaxSide}, width_{"W", kMaxSide}, channels_{"C", kMaxChannels};
};

// These three return the bits of the fields that hold a bad index, if `check` asks for them.

inline int remap(const Call& unchecked, const Tensor& source, const Tensor& nnf, int64_t patch_size,
                 int64_t pad_size, const Tensor& output, bool check) {
  return unchecked.checking_first(check, [&](const Call& call, int* bad_fields) {
    Axes axes(call, patch_size, pad_size);
    Remap job{};
    job.field = axes.field(nnf, "nnf", kNnf);
    job.source = axes.image(source, "source");
    job.result = axes.image(output, "output");
    job.frames = axes.frames();
    job.bad_fields = bad_fields;
    call.submit(job);
  });
}

inline int patch_error(const Call& unchecked, const Tensor& source, const Tensor& nnf,
                       const Tensor& target, int64_t patch_size, int64_t pad_size,
                       const Tensor& error, bool check) {
  return unchecked.checking_first(check, [&](const Call& call, int* bad_fields) {
    Axes axes(call, patch_size, pad_size);
    PatchError job{};
    job.field_a = axes.field(nnf, "nnf", kNnf);  // the target is seen through the identity
    job.a = axes.image(source, "source");
    job.b = axes.image(target, "target");
    job.result = axes.errors(error);
    job.frames = axes.frames();
    job.bad_fields = bad_fields;
    call.submit(job);
  });
}

inline int pairwise_patch_error(const Call& unchecked, const Tensor& source_a, const Tensor& nnf_a,
                                const Tensor& source_b, const Tensor& nnf_b, int64_t patch_size,
                                int64_t pad_size, const Tensor& error, bool check) {
  return unchecked.checking_first(check, [&](const Call& call, int* bad_fields) {
    Axes axes(call, patch_size, pad_size);
    PatchError job{};
    job.field_a = axes.field(nnf_a, "nnf_a", kNnfA);
    job.field_b = axes.field(nnf_b, "nnf_b", kNnfB);
    job.a = axes.image(source_a, "source_a");
    job.b = axes.image(source_b, "source_b");
    job.result = axes.errors(error);
    job.frames = axes.frames();
    job.bad_fields = bad_fields;
    call.submit(job);
  });
}

}  // namespace kernelyard::fastblend
