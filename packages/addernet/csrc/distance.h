// L1 distances between the rows of two matrices, and their gradients, for both back ends.
#pragma once

#include "kernelyard/backend.h"

namespace kernelyard::addernet {

// Two batches of dense matrices, whose rows have the same features.
template <class T>
struct Pairs {
  int64_t batch;
  int rows, other_rows, features;
  const T* own;
  const T* others;

  KY_INLINE int64_t count() const { return batch * rows * other_rows; }
  KY_INLINE int64_t own_offset(int64_t matrix, int row) const {
    return (matrix * rows + row) * features;
  }
  KY_INLINE const T* own_row(int64_t matrix, int row) const {
    return own + own_offset(matrix, row);
  }
  KY_INLINE const T* other_row(int64_t matrix, int row) const {
    return others + (matrix * other_rows + row) * features;
  }
};

// result[matrix][i][j] = the sum over the features of |own[i] - others[j]|
template <class T>
struct Distances : Pairs<T> {
  T* result;
};

// result[matrix][i] = the sum over j of grad(i, j) * sign(own[i] - others[j])
// The gradient of the other side is the same job, with the sides and the strides swapped.
template <class T>
struct DistanceGradient : Pairs<T> {
  const T* grad;
  int64_t matrix_stride, own_stride, other_stride;  // of grad
  T* result;

  KY_INLINE int64_t results() const { return this->batch * this->rows * this->features; }
  KY_INLINE const T* grad_at(int64_t matrix, int row, int other) const {
    return grad + matrix * matrix_stride + row * own_stride + other * other_stride;
  }
};

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const Distances<T>& job);
template <class T>
void run(const Cuda& cuda, const Distances<T>& job);

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const DistanceGradient<T>& job);
template <class T>
void run(const Cuda& cuda, const DistanceGradient<T>& job);

}  // namespace kernelyard::addernet
