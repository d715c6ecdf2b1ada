// The table's gradient. Each thread sums a range of the pairs into a packed table of its own.
#include <algorithm>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "pairs.h"

namespace kernelyard::pointops {
namespace {

// A thread's float32 table is emptied into the float64 total this often, to bound rounding.
constexpr int64_t kFlushPairs = 1 << 16;

template <class T>
void add_pairs(const TableGradient<T>& job, int64_t begin, int64_t end, T* table) {
  const Pairs pairs = job.pairs;
  for (int64_t m = begin; m < end; ++m) {
    const Pair pair = pairs[m];
    if (pair.row < 0) continue;
    const T* features = job.features + int64_t(pair.row) * pairs.channels();
    T* bins[kAxes];
    for (int axis = 0; axis < kAxes; ++axis)
      bins[axis] = table + pairs.packed_row(axis, pair.bin[axis]);
    for (int head = 0, first = 0; head < pairs.heads; ++head, first += pairs.head_size) {
      const T weight = job.weights[m * pairs.heads + head];
      for_vectors<T>(pairs.head_size, [&](int64_t at, auto read, auto write) {
        at += first;
        const Vec<T> term = weight * read(features + at);
        for (T* bin : bins) write(bin + at, read(bin + at) + term);
      });
    }
  }
}

}  // namespace

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const TableGradient<T>& job) {
  const Pairs& pairs = job.pairs;
  const int64_t size = pairs.table_size();
  // A thread's own table must be cleared and summed, which pays only if the thread has many more
  // pairs than the table has bins.
  const int64_t min_pairs = 16 * (int64_t(pairs.table_length) + 16);
  const int64_t parts = clamp<int64_t>(pairs.count / min_pairs, 1, cpu.threads);
  Buffer<double> totals(parts * size);
  parallel_parts(cpu.threads, pairs.count, parts, [&](int64_t part, int64_t begin, int64_t end) {
    double* total = totals + part * size;
    std::fill_n(total, size, 0.0);
    Buffer<T> table(size);
    for (const int64_t step = greater(kFlushPairs, min_pairs); begin < end; begin += step) {
      std::fill_n(&table[0], size, T(0));
      add_pairs<T>(job, begin, lesser(end, begin + step), table);
      for (int64_t at = 0; at < size; ++at) total[at] += table[at];
    }
  });
  // Sums the threads' tables, and unpacks them to the caller's layout.
  parallel_ranges(cpu.threads, size, 4096, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      double sum = 0;
      for (int64_t part = 0; part < parts; ++part)
        sum += totals[part * size + pairs.packed_position(at)];
      job.result[at] = sum;
    }
  });
}

template void run(const Host&, const TableGradient<float>&);
template void run(const Host&, const TableGradient<double>&);

}  // namespace kernelyard::pointops
