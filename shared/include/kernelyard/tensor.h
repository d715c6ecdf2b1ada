// A borrowed tensor, and the checks that turn it into a pointer a kernel may trust.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "kernelyard/common.h"

namespace kernelyard {

// Names for the types that host code only passes on.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

// DLPack's DLTensor, field for field. Its layout is a frozen ABI.
struct Tensor {
  enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kPinned = 3 };
  enum TypeCode : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBFloat = 4, kComplex = 5, kBool = 6 };

  void* data;
  DeviceType device_type;
  int32_t device_id;
  int32_t ndim;
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;

  template <class T>
  static constexpr TypeCode code_of() {
    if (std::is_same_v<T, BFloat16>) return kBFloat;
    if (std::is_same_v<T, Float16> || std::is_floating_point_v<T>) return kFloat;
    return std::is_signed_v<T> ? kInt : kUInt;
  }

  template <class T>
  bool holds() const {
    return code == code_of<T>() && bits == 8 * sizeof(T) && lanes == 1;
  }

  bool contiguous() const {
    bool packed = true;
    int64_t step = 1;
    for (int axis = ndim - 1; strides && axis >= 0; step *= shape[axis--]) {
      if (shape[axis] == 0) return true;
      packed &= shape[axis] == 1 || strides[axis] == step;
    }
    return packed;
  }

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(data) + byte_offset; }

  bool usable() const { return contiguous() && address() % 16 == 0; }
};

// Reaches Python as TypeError; std::invalid_argument reaches it as ValueError.
struct DtypeError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Error = std::invalid_argument, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

inline std::string dtype_name(Tensor::TypeCode code, int bits) {
  if (code == Tensor::kBool) return "bool";
  constexpr const char* kKinds[] = {"int", "uint", "float", "opaque", "bfloat", "complex"};
  return (code < Tensor::kBool ? kKinds[code] : "float") + std::to_string(bits);
}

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
  fail<DtypeError>(name, ": expected dtype float32 or float64, got ",
                   dtype_name(tensor.code, tensor.bits));
}

}  // namespace kernelyard
