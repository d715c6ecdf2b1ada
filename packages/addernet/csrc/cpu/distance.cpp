// L1 distances and their gradient. Both copy a block of one operand into a small dense buffer, and
// then sum tiles of kRows rows by two vectors in registers.
#include "distance.h"

#include "terms.h"
#include "tiles.h"

namespace kernelyard::addernet {
namespace {

constexpr int kVectors = 2;
constexpr int kChunk = 256;  // terms that are summed in registers before they join the result

template <class T>
constexpr int kWidth = kVectors * kLanes<T>;

// Writes factor * sums to the part of a tile that exists, or adds it to what is there.
template <class T>
KY_INLINE void put_tile(const Vec<T> (&sums)[kRows][kVectors], T factor, bool add, T* to,
                        int64_t pitch, int rows, int columns) {
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
      const int lanes = columns - v * kLanes<T>;
      if (i >= rows || lanes <= 0) continue;
      T* at = to + i * pitch + v * kLanes<T>;
      if (lanes >= kLanes<T>) {
        store(at, factor * sums[i][v] + (add ? load(at) : Vec<T>{}));
      } else {
        store_first(at, factor * sums[i][v] + (add ? load_first(at, lanes) : Vec<T>{}), lanes);
      }
    }
  }
}

// The distances of rows [begin, end) to kWidth rows of the other side, which are the lanes.
template <class T>
void sum_distances(const Distances<T>& job, int64_t matrix, int begin, int end, int first_other) {
  const int columns = lesser(kWidth<T>, job.other_rows - first_other);
  const OutputTerm<T> term;
  alignas(kVectorBytes) T others[kChunk][kWidth<T>];
  if (columns < kWidth<T>) std::memset(others, 0, sizeof others);
  for (int first = 0; first == 0 || first < job.features; first += kChunk) {
    const int depth = lesser(kChunk, job.features - first);
    for (int lane = 0; lane < columns; lane += kLanes<T>) {
      for (int k = 0; k < depth; k += kLanes<T>) {
        transpose<T>(
            lesser(kLanes<T>, columns - lane), lesser(kLanes<T>, depth - k),
            [&](int n) { return job.other_row(matrix, first_other + lane + n) + first + k; },
            [&](int n) { return others[k + n] + lane; });
      }
    }
    for (int row = begin; row < end; row += kRows) {
      const T* own[kRows];
      for (int i = 0; i < kRows; ++i)
        own[i] = job.own_row(matrix, lesser(row + i, end - 1)) + first;
      Vec<T> sums[kRows][kVectors] = {};
      for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 2
          for (int v = 0; v < kVectors; ++v) {
            term.add(sums[i][v], splat(own[i][k]), load(others[k] + v * kLanes<T>));
          }
        }
      }
      T* to = job.result + (matrix * job.rows + row) * job.other_rows + first_other;
      put_tile<T>(sums, -1, first > 0, to, job.other_rows, end - row, columns);
    }
  }
}

constexpr int kTaskRows = 64, kTaskFeatures = 256, kOtherChunk = 128;

// Copies up to kWidth values, and fills the rest with zeros.
template <class T>
KY_INLINE void copy_slice(T* to, const T* from, int count) {
  for (int lane = 0; lane < kWidth<T>; lane += kLanes<T>) {
    const int lanes = clamp(count - lane, 0, kLanes<T>);
    const Vec<T> values = lanes == kLanes<T> ? load(from + lane) : load_first(from + lane, lanes);
    store(to + lane, without_negative_zeros(values));
  }
}

// The gradient of kTaskRows rows, for kTaskFeatures features. The lanes are features.
template <class T>
void sum_gradient(const DistanceGradient<T>& job, int64_t matrix, int first_row,
                  int first_feature) {
  const int rows = lesser(kTaskRows, job.rows - first_row);
  const int end_feature = first_feature + lesser(kTaskFeatures, job.features - first_feature);
  alignas(kVectorBytes) T others[kOtherChunk][kWidth<T>], own[kRows][kWidth<T>];
  T grads[kTaskRows / kRows][kOtherChunk][kRows];
  for (int first = 0; first == 0 || first < job.other_rows; first += kOtherChunk) {
    const int depth = lesser(kOtherChunk, job.other_rows - first);
    for (int row = 0; row < rows; row += kRows) {
      const T* from[kRows];
      for (int i = 0; i < kRows; ++i) {
        from[i] = job.grad_at(matrix, first_row + lesser(row + i, rows - 1), first);
      }
      for (int k = 0; k < depth; ++k) {
        for (int i = 0; i < kRows; ++i) grads[row / kRows][k][i] = from[i][k * job.other_stride];
      }
    }
    for (int feature = first_feature; feature < end_feature; feature += kWidth<T>) {
      const int columns = end_feature - feature;
      for (int k = 0; k < depth; ++k) {
        copy_slice(others[k], job.other_row(matrix, first + k) + feature, columns);
      }
      for (int row = 0; row < rows; row += kRows) {
        for (int i = 0; i < kRows; ++i) {
          const int number = first_row + lesser(row + i, rows - 1);
          copy_slice(own[i], job.own_row(matrix, number) + feature, columns);
        }
        Vec<T> sums[kRows][kVectors] = {};
        for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 8
          for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 2
            for (int v = 0; v < kVectors; ++v) {
              const int lane = v * kLanes<T>;
              sums[i][v] += splat(grads[row / kRows][k][i]) *
                            twice_sign<T>(load(others[k] + lane) - load(own[i] + lane));
            }
          }
        }
        T* to = job.result + job.own_offset(matrix, first_row + row) + feature;
        put_tile<T>(sums, -0.5, first > 0, to, job.features, rows - row, columns);
      }
    }
  }
}

}  // namespace

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const Distances<T>& job) {
  constexpr int kRowsAtOnce = 256;  // they stay in the cache while the other side passes
  const int down = ceil_div(job.rows, kRowsAtOnce), across = ceil_div(job.other_rows, kWidth<T>);
  prefer_huge_pages(job.result, job.count());
  // Neighbouring tiles share cache lines of the result, so a thread takes several.
  parallel_ranges(cpu.threads, job.batch * down * across, 4, [&](int64_t first, int64_t last) {
    for (Pixel task(first, down, across); first < last; ++first, task.advance(down, across)) {
      const int begin = task.row * kRowsAtOnce;
      sum_distances(job, task.image, begin, lesser(job.rows, begin + kRowsAtOnce),
                    task.column * kWidth<T>);
    }
  });
}

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const DistanceGradient<T>& job) {
  const int down = ceil_div(job.rows, kTaskRows), across = ceil_div(job.features, kTaskFeatures);
  parallel_for(cpu.threads, job.batch * down * across, [&](int64_t number) {
    const Pixel task(number, down, across);
    sum_gradient(job, task.image, task.row * kTaskRows, task.column * kTaskFeatures);
  });
}

template void run(const Host&, const Distances<float>&);
template void run(const Host&, const Distances<double>&);
template void run(const Host&, const DistanceGradient<float>&);
template void run(const Host&, const DistanceGradient<double>&);

}  // namespace kernelyard::addernet
