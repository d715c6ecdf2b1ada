// The checks on the operators that work pair by pair: the dot product, and the weighted sum.
#pragma once

#include "../pairs.h"
#include "kernelyard/python.h"

namespace kernelyard::pointops {

// The axes of one call. The first tensor that has an axis sets its size, and the rest must agree.
template <class T>
struct Axes {
  const Call& call;
  Dim pairs{"M", INT64_MAX}, rows{"N"}, columns{"Nk"}, heads{"h"}, size{"d"}, length{"L"};

  template <class Given>
  T* points(const Given& tensor, const char* name, Dim& count) {
    T* data = call.get<T>(tensor, name, {count, heads, size});
    if (heads < 1 || size < 1 || heads * size > kMaxChannels) {
      fail(name, ": expected h * d from 1 to ", kMaxChannels, ", got ", heads, " * ", size);
    }
    return data;
  }

  template <class Given>
  T* per_pair(const Given& tensor, const char* name) {
    return call.get<T>(tensor, name, {pairs, heads});
  }

  template <class Given>
  T* table(const Given& tensor, const char* name) {
    return call.get<T>(tensor, name, {length, heads, size, kAxes});
  }

  PointIndex index(const Tensor& tensor, const char* name, Dim& count, IndexArgument argument) {
    return {call.get<int>(tensor, name, {pairs}), int(count), argument};
  }

  Pairs join(PointIndex row, PointIndex column, const Tensor& rel_idx) {
    const int* bins = call.get<int>(rel_idx, "rel_idx", {pairs, kAxes});
    return {pairs, row, column, bins, int(length), int(heads), int(size), call.flag(), false};
  }
};

template <class T>
struct DotOperands : Axes<T> {
  const T* q;
  Message<T> message;
  Pairs joined;

  DotOperands(const Call& call, const Tensor& q_, const Tensor& index, const Tensor& table,
              const Tensor& rel_idx)
      : Axes<T>{call} {
    q = this->points(q_, "q", this->rows);
    message = {this->table(table, "table"), nullptr};
    joined = this->join(this->index(index, "index", this->rows, kIndex), {}, rel_idx);
  }
};

inline void dot_forward(const Call& call, const Tensor& q, const Tensor& index, const Tensor& table,
                        const Tensor& rel_idx, const Tensor& output) {
  with_float_type(q, "q", [&](auto zero) {
    using T = decltype(zero);
    DotOperands<T> in(call, q, index, table, rel_idx);
    call.submit(Dot<T>{in.joined, in.q, in.message, in.per_pair(output, "output")});
  });
}

inline void dot_backward(const Call& call, const Tensor& grad_out, const Tensor& q,
                         const Tensor& index, const Tensor& table, const Tensor& rel_idx,
                         const MaybeTensor& grad_q, const MaybeTensor& grad_table,
                         bool deterministic) {
  with_float_type(q, "q", [&](auto zero) {
    using T = decltype(zero);
    DotOperands<T> in(call, q, index, table, rel_idx);
    in.joined.deterministic = deterministic;
    const T* grad = in.per_pair(grad_out, "grad_out");
    if (grad_q) {
      call.submit(Aggregate<T>{in.joined, grad, in.message, in.points(grad_q, "grad_q", in.rows)});
    }
    if (grad_table) {
      call.submit(TableGradient<T>{in.joined, grad, in.q, in.table(grad_table, "grad_table")});
    }
  });
}

template <class T>
struct ValueOperands : Axes<T> {
  const T* attn;
  T* per_query;  // the output, or its gradient
  Message<T> message;
  Pairs joined;

  ValueOperands(const Call& call, const Tensor& attn_, const Tensor& v, const Tensor& index0,
                const Tensor& index1, const Tensor& table, const Tensor& rel_idx,
                const Tensor& per_query_, const char* name)
      : Axes<T>{call} {
    message.values = this->points(v, "v", this->columns);
    message.table = this->table(table, "table");
    attn = this->per_pair(attn_, "attn");
    per_query = this->points(per_query_, name, this->rows);
    const PointIndex queries = this->index(index0, "index0", this->rows, kIndex0);
    joined = this->join(queries, this->index(index1, "index1", this->columns, kIndex1), rel_idx);
  }
};

inline void value_forward(const Call& call, const Tensor& attn, const Tensor& v,
                          const Tensor& index0, const Tensor& index1, const Tensor& table,
                          const Tensor& rel_idx, const Tensor& output, bool deterministic) {
  with_float_type(v, "v", [&](auto zero) {
    using T = decltype(zero);
    ValueOperands<T> in(call, attn, v, index0, index1, table, rel_idx, output, "output");
    in.joined.deterministic = deterministic;
    call.submit(Aggregate<T>{in.joined, in.attn, in.message, in.per_query});
  });
}

inline void value_backward(const Call& call, const Tensor& grad_out, const Tensor& attn,
                           const Tensor& v, const Tensor& index0, const Tensor& index1,
                           const Tensor& table, const Tensor& rel_idx, const MaybeTensor& grad_attn,
                           const MaybeTensor& grad_v, const MaybeTensor& grad_table,
                           bool deterministic) {
  with_float_type(v, "v", [&](auto zero) {
    using T = decltype(zero);
    ValueOperands<T> in(call, attn, v, index0, index1, table, rel_idx, grad_out, "grad_out");
    in.joined.deterministic = deterministic;
    const T* grad = in.per_query;
    if (grad_attn) {
      call.submit(Dot<T>{in.joined, grad, in.message, in.per_pair(grad_attn, "grad_attn")});
    }
    if (grad_v) {
      T* result = in.points(grad_v, "grad_v", in.columns);
      call.submit(Aggregate<T>{in.joined.transposed(), in.attn, {nullptr, grad}, result});
    }
    if (grad_table) {
      call.submit(TableGradient<T>{in.joined, in.attn, grad, in.table(grad_table, "grad_table")});
    }
  });
}

}  // namespace kernelyard::pointops
