// Dot and Aggregate of pairs.h, on the CPU. Vector lanes are the channels of one head.
#include <algorithm>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "pairs.h"

namespace kernelyard::pointops {
namespace {

constexpr int64_t kTaskValues = 1 << 16;  // the pairs times channels that are worth a thread

// Reads the pairs' messages, from the values and from a packed copy of the table.
template <class T>
class Messages {
 public:
  Messages(const Pairs& pairs, const Message<T>& message)
      : pairs_(pairs), message_(message), packed_(message.table ? pairs.table_size() : 0) {
    for (int64_t at = 0; message.table && at < pairs.table_size(); ++at) {
      packed_[pairs.packed_position(at)] = message.table[at];
    }
  }

  // Returns a function that loads one vector of the pair's message, given its first channel and the
  // `read` of for_vectors.
  KY_INLINE auto of(const Pair& pair) const {
    const T* bins[kAxes] = {};
    for (int axis = 0; message_.table && axis < kAxes; ++axis) {
      bins[axis] = packed_ + pairs_.packed_row(axis, pair.bin[axis]);
    }
    const T* value = message_.values;
    if (value) value += int64_t(pair.column) * pairs_.channels();
    return [=](int64_t at, auto read) {
      const Vec<T> sum = value ? read(value + at) : Vec<T>{};
      return bins[0] ? sum + read(bins[0] + at) + (read(bins[1] + at) + read(bins[2] + at)) : sum;
    };
  }

 private:
  const Pairs pairs_;
  const Message<T> message_;
  Buffer<T> packed_;
};

}  // namespace

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const Dot<T>& job) {
  const Messages<T> messages(job.pairs, job.message);
  const int64_t grain = ceil_div(kTaskValues, job.pairs.channels());
  parallel_ranges(cpu.threads, job.pairs.count, grain, [&](int64_t begin, int64_t end) {
    const Pairs pairs = job.pairs;
    for (int64_t m = begin; m < end; ++m) {
      const Pair pair = pairs[m];
      T* result = job.result + m * pairs.heads;
      if (pair.row < 0) {
        std::fill_n(result, pairs.heads, T(0));
        continue;
      }
      const auto message = messages.of(pair);
      const T* features = job.features + int64_t(pair.row) * pairs.channels();
      for (int head = 0, first = 0; head < pairs.heads; ++head, first += pairs.head_size) {
        Vec<T> sum{};
        for_vectors<T>(pairs.head_size, [&](int64_t at, auto read, auto) {
          sum += read(features + first + at) * message(first + at, read);
        });
        result[head] = sum_lanes(sum);
      }
    }
  });
}

// Each thread owns a range of rows and picks their pairs out of the whole list. That costs every
// thread a pass over one index, but needs no atomics and keeps each row's sum in pair order.
template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const Aggregate<T>& job) {
  const Messages<T> messages(job.pairs, job.message);
  const int64_t channels = job.pairs.channels();
  const int parts = job.pairs.count * channels > kTaskValues ? cpu.threads : 1;
  parallel_parts(cpu.threads, job.pairs.rows.size, parts, [&](int part, int begin, int end) {
    const Pairs pairs = job.pairs;
    std::fill(job.result + begin * channels, job.result + end * channels, T(0));
    for (int64_t m = 0; m < pairs.count; ++m) {
      const int row = pairs.rows.points[m];
      // No thread owns a row that is out of range, so the first thread reports it.
      const bool must_report = part == 0 && !in_range(row, pairs.rows.size);
      if (!in_range(unsigned(row) - begin, end - begin) && !must_report) continue;
      const Pair pair = pairs[m];
      if (pair.row < 0) continue;
      const auto message = messages.of(pair);
      T* result = job.result + pair.row * channels;
      for (int head = 0, first = 0; head < pairs.heads; ++head, first += pairs.head_size) {
        const T weight = job.weights[m * pairs.heads + head];
        for_vectors<T>(pairs.head_size, [&](int64_t at, auto read, auto write) {
          at += first;
          write(result + at, read(result + at) + weight * message(at, read));
        });
      }
    }
  });
}

template void run(const Host&, const Dot<float>&);
template void run(const Host&, const Dot<double>&);
template void run(const Host&, const Aggregate<float>&);
template void run(const Host&, const Aggregate<double>&);

}  // namespace kernelyard::pointops
