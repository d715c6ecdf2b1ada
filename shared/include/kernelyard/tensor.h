// A borrowed tensor, and the checks that turn it into a pointer a kernel may trust.
#pragma once

#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <string>
#include <type_traits>

#include "kernelyard/common.h"
#include "kernelyard/errors.h"

namespace kernelyard {

// Names for the types that host code only passes on.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

template <class T>
constexpr DLDataType dtype_of() {
  constexpr bool kFloat = std::is_same_v<T, Float16> || std::is_floating_point_v<T>;
  constexpr uint8_t kCode = std::is_same_v<T, BFloat16> ? kDLBfloat
                            : kFloat                    ? kDLFloat
                            : std::is_signed_v<T>       ? kDLInt
                                                        : kDLUInt;
  return {kCode, 8 * sizeof(T), 1};
}

inline std::string dtype_name(DLDataType dtype) {
  if (dtype.code == kDLBool) return "bool";
  constexpr const char* kKinds[] = {"int", "uint", "float", "opaque", "bfloat", "complex"};
  return (dtype.code < kDLBool ? kKinds[dtype.code] : "float") + std::to_string(dtype.bits);
}

constexpr int64_t kAlignment = 16;  // in bytes; that of the kernels' widest loads

// A tensor that a kernel reads as one dense, aligned array.
struct Tensor : DLTensor {
  template <class T>
  bool holds() const {
    constexpr DLDataType kWanted = dtype_of<T>();
    return dtype.code == kWanted.code && dtype.bits == kWanted.bits && dtype.lanes == 1;
  }

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(data) + byte_offset; }

  // Whether the axes from `first_axis` on leave no gaps. The stride of an axis of size 1 is free.
  bool dense_from(int first_axis) const {
    bool dense = true;
    int64_t step = 1;
    for (int axis = ndim - 1; strides && axis >= first_axis; step *= shape[axis--]) {
      if (shape[axis] == 0) return true;
      dense &= shape[axis] == 1 || strides[axis] == step;
    }
    return dense;
  }

  bool has_kernel_layout() const { return dense_from(0) && address() % kAlignment == 0; }
};

// A tensor whose rows, the slices along its first axis, are dense but may lie apart, as those of
// one part of a packed tensor do. Each row is as well aligned as it would be in a dense tensor.
struct RowTensor : Tensor {
  // The bytes from one row to the next. Call it once the row's size has been checked.
  unsigned row_stride() const { return dense_from(0) ? row_bytes() : strides[0] * element_bytes(); }

  bool has_kernel_layout() const {
    const int64_t alignment = std::gcd(kAlignment, row_bytes());
    if (address() % alignment) return false;
    if (dense_from(0)) return true;
    const int64_t stride = strides[0] * element_bytes();
    return dense_from(1) && 0 <= stride && stride <= INT32_MAX && stride % alignment == 0;
  }

 private:
  int64_t element_bytes() const { return dtype.bits / 8; }

  int64_t row_bytes() const {
    int64_t* inner = shape + lesser(ndim, 1);
    return std::accumulate(inner, shape + ndim, element_bytes(), std::multiplies());
  }
};

// A named axis. The first tensor that has it sets its size, and the rest must agree.
struct Dim {
  const char* name;
  int64_t limit = kMaxRows;
  int64_t size = -1;

  operator int64_t() const { return size; }
};

// Any number of leading axes, set by the first tensor that has them.
struct Batch {
  int ndim = -1;
  const int64_t* shape = nullptr;

  int64_t size() const {
    return std::accumulate(shape, shape + ndim, int64_t(1), std::multiplies());
  }
};

// One axis of an expected shape: a Dim or a fixed size.
struct Extent {
  Dim* dim = nullptr;
  int64_t fixed = 0;

  Extent(Dim& named) : dim(&named) {}
  Extent(int64_t size) : fixed(size) {}

  bool accepts(int64_t size) const {
    return dim ? dim->size < 0 || dim->size == size : fixed == size;
  }

  std::string text() const {
    if (!dim) return std::to_string(fixed);
    return dim->name + (dim->size < 0 ? "" : "=" + std::to_string(dim->size));
  }
};

using Shape = std::initializer_list<Extent>;

[[noreturn]] inline void fail_shape(const Tensor& tensor, const char* name, const Batch& batch,
                                    Shape expected) {
  std::string wanted = batch.ndim < 0 ? "..." : "", got;
  const auto append = [](std::string& list, const std::string& item) {
    list += (list.empty() ? "" : ", ") + item;
  };
  for (int axis = 0; axis < batch.ndim; ++axis) append(wanted, std::to_string(batch.shape[axis]));
  for (const Extent& extent : expected) append(wanted, extent.text());
  for (int axis = 0; axis < tensor.ndim; ++axis) append(got, std::to_string(tensor.shape[axis]));
  fail(name, ": expected shape [", wanted, "], got [", got, "]");
}

inline void bind_shape(const Tensor& tensor, const char* name, Batch& batch, Shape expected) {
  const int leading = tensor.ndim - int(expected.size());
  const auto accepts = [](const Extent& extent, int64_t size) { return extent.accepts(size); };
  if (leading < 0 ||
      (batch.ndim >= 0 &&
       !std::equal(batch.shape, batch.shape + batch.ndim, tensor.shape, tensor.shape + leading)) ||
      !std::equal(expected.begin(), expected.end(), tensor.shape + leading, accepts)) {
    fail_shape(tensor, name, batch, expected);
  }
  batch = {leading, tensor.shape};
  const int64_t* size = tensor.shape + leading;
  for (const Extent& extent : expected) {
    if (Dim* dim = extent.dim; dim && (dim->size = *size) > dim->limit) {
      fail(name, ": ", dim->name, " may be at most ", dim->limit, ", got ", dim->size);
    }
    ++size;
  }
}

// Calls body(T{}) with T the tensor's type, float or double.
template <class Body>
void with_float_type(const Tensor& tensor, const char* name, Body&& body) {
  if (tensor.holds<float>()) return body(float{});
  if (tensor.holds<double>()) return body(double{});
  fail<DtypeError>(name, ": expected dtype float32 or float64, got ", dtype_name(tensor.dtype));
}

}  // namespace kernelyard
