// Segment reductions. A task owns some segments, and goes through each one's rows in order.
#include "../segments.h"

#include <algorithm>
#include <vector>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::pointops {
namespace {

// How many segments of the average length hold some 16,000 values.
int64_t segments_per_task(const Segments& job) {
  const int64_t values = int64_t(job.rows) * job.channels / greater(job.count, 1);
  return ceil_div(int64_t(1) << 14, values + 1);
}

template <class T>
void pick_extremes(const ReduceSegments<T>& job, Segments::Range range, T* out, int* winners) {
  const int64_t channels = job.channels;
  if (range.begin == range.end) {
    std::fill_n(out, channels, T(0));
    std::fill_n(winners, channels, -1);
    return;
  }
  std::copy_n(job.features + range.begin * channels, channels, out);
  std::fill_n(winners, channels, range.begin);
  const Segments rule = job;  // a copy, which the stores below cannot change
  for (int row = range.begin + 1; row < range.end; ++row) {
    const T* values = job.features + row * channels;
    for (int64_t c = 0; c < channels; ++c) {
      const bool wins = rule.beats(values[c], out[c]);
      winners[c] = wins ? row : winners[c];
      out[c] = wins ? values[c] : out[c];
    }
  }
}

// The sums are doubles, since a segment may be a whole cloud.
template <class T>
void add_rows(const ReduceSegments<T>& job, Segments::Range range, T* out, double* sums) {
  const int64_t channels = job.channels;
  std::fill_n(sums, channels, 0.0);
  for (int row = range.begin; row < range.end; ++row) {
    for (int64_t c = 0; c < channels; ++c) sums[c] += job.features[row * channels + c];
  }
  const double divisor = job.divisor(range);
  for (int64_t c = 0; c < channels; ++c) out[c] = T(sums[c] / divisor);
}

}  // namespace

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const ReduceSegments<T>& job) {
  parallel_ranges(cpu.threads, job.count, segments_per_task(job), [&](int64_t begin, int64_t end) {
    std::vector<double> sums(job.channels);
    for (int64_t segment = begin; segment < end; ++segment) {
      const int64_t at = segment * job.channels;
      if (job.picks()) {
        pick_extremes(job, job.range(segment), job.out + at, job.winners + at);
      } else {
        add_rows(job, job.range(segment), job.out + at, sums.data());
      }
    }
  });
}

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const SpreadSegments<T>& job) {
  const int64_t channels = job.channels;
  std::fill_n(job.grad_features, job.rows * channels, T(0));
  parallel_ranges(cpu.threads, job.count, segments_per_task(job), [&](int64_t begin, int64_t end) {
    for (int64_t segment = begin; segment < end; ++segment) {
      const Segments::Range range = job.range(segment);
      const T* grad = job.grad_out + segment * channels;
      const T divisor = job.divisor(range);
      for (int row = range.begin; row < range.end; ++row) {
        T* target = job.grad_features + row * channels;
        if (job.picks()) {
          const int* winners = job.winners + segment * channels;
          for (int64_t c = 0; c < channels; ++c) target[c] = winners[c] == row ? grad[c] : 0;
        } else {
          for (int64_t c = 0; c < channels; ++c) target[c] = grad[c] / divisor;
        }
      }
    }
  });
}

template void run(const Host&, const ReduceSegments<float>&);
template void run(const Host&, const ReduceSegments<double>&);
template void run(const Host&, const SpreadSegments<float>&);
template void run(const Host&, const SpreadSegments<double>&);

}  // namespace kernelyard::pointops
