// The loss. A task is a few rows; lanes run along a row's interleaved channels, so the window's
// columns are `channels` apart. Each row is blurred downwards first, and then across.
#include "loss.h"

#include <numeric>
#include <vector>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::splats {
namespace {

using V = Vec<float>;
constexpr int kTaskRows = 8;

// kMaps rows of floats, with `margin` zeros at both ends and room to read a vector past them.
template <int kMaps>
class Lines {
 public:
  Lines(int64_t length, int64_t margin)
      : margin_(margin), pitch_(length + 2 * margin + kLanes<float>), data_(kMaps * pitch_) {}

  float* at(int map, int64_t column) { return data_.data() + map * pitch_ + margin_ + column; }

  KY_INLINE void blur(int64_t first, int64_t step, V* sums) {
    for (int map = 0; map < kMaps; ++map) sums[map] = V{};
#pragma GCC unroll 11
    for (int tap = 0; tap < kWindow; ++tap) {
      for (int map = 0; map < kMaps; ++map) {
        sums[map] += window_weight(tap) * load(at(map, first + tap * step));
      }
    }
  }

 private:
  int64_t margin_, pitch_;
  std::vector<float> data_;
};

class Passes {
 public:
  explicit Passes(const ImageLoss& job)
      : job_(job),
        line_(int64_t(job.width) * job.channels),
        inner_(int64_t(job.columns()) * job.channels),
        slopes_(job.gradient ? kSlopes * job.windows() : 0) {}

  // Returns the sum of these rows' SSIMs.
  double compare(int64_t begin, int64_t end) const {
    Lines<kMoments> lines(line_, 0);
    double total = 0;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t top = (row + row / job_.rows() * kWindowSpan) * line_;
      for_vectors<float>(line_, [&](int64_t at, auto read, auto write) {
        V sums[kMoments] = {}, moments[kMoments];
#pragma GCC unroll 11
        for (int tap = 0; tap < kWindow; ++tap) {
          const int64_t from = top + tap * line_ + at;
          moments_of(read(job_.image + from), read(job_.target + from), moments);
          for (int i = 0; i < kMoments; ++i) sums[i] += window_weight(tap) * moments[i];
        }
        for (int i = 0; i < kMoments; ++i) write(lines.at(i, at), sums[i]);
      });
      V sum{};
      for_vectors<float>(inner_, [&](int64_t at, auto read, auto write) {
        V moments[kMoments], slopes[kSlopes];
        lines.blur(at, job_.channels, moments);
        float ssims[kLanes<float>];
        store(ssims, similarity(moments, slopes));
        sum += read(ssims);  // without the lanes past the end
        for (int i = 0; job_.gradient && i < kSlopes; ++i) write(slope(row, i) + at, slopes[i]);
      });
      total += sum_lanes(sum);
    }
    return total;
  }

  // Returns the sum of these rows' distances.
  double differentiate(int64_t begin, int64_t end) const {
    const int64_t margin = int64_t(kWindowSpan) * job_.channels;
    const float per_window = job_.per_window(), per_value = job_.per_value();
    Lines<kSlopes> lines(inner_, margin);
    double total = 0;
    for (int64_t row = begin; row < end; ++row) {
      if (job_.gradient) blur_slopes(row / job_.height, row % job_.height, lines);
      V sum{};
      for_vectors<float>(line_, [&](int64_t at, auto read, auto write) {
        const int64_t place = row * line_ + at;
        const V x = read(job_.image + place), y = read(job_.target + place);
        sum += magnitude(x - y);
        if (!job_.gradient) return;
        V slopes[kSlopes];
        lines.blur(at - margin, job_.channels, slopes);
        write(job_.gradient + place, loss_gradient(x, y, slopes, per_window, per_value));
      });
      total += sum_lanes(sum);
    }
    return total;
  }

 private:
  float* slope(int64_t row, int which) const { return slopes_ + (row * kSlopes + which) * inner_; }

  void blur_slopes(int64_t image, int y, Lines<kSlopes>& lines) const {
    const int first = greater(0, y + 1 - job_.rows()), last = lesser(y, kWindowSpan);
    for_vectors<float>(inner_, [&](int64_t at, auto read, auto write) {
      V sums[kSlopes] = {};
      for (int tap = first; tap <= last; ++tap) {
        for (int i = 0; i < kSlopes; ++i) {
          sums[i] += window_weight(tap) * read(slope(image * job_.rows() + y - tap, i) + at);
        }
      }
      for (int i = 0; i < kSlopes; ++i) write(lines.at(i, at), sums[i]);
    });
  }

  const ImageLoss& job_;
  const int64_t line_, inner_;  // the floats in a row of pixels, and of windows
  Buffer<float> slopes_;
};

// Adds the tasks' results up in an order that does not depend on the number of threads.
template <class Body>
double sum_over_rows(int threads, int64_t rows, Body&& body) {
  std::vector<double> sums(ceil_div(rows, kTaskRows));
  parallel_ranges(threads, rows, kTaskRows,
                  [&](int64_t begin, int64_t end) { sums[begin / kTaskRows] = body(begin, end); });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const ImageLoss& job) {
  const Passes passes(job);
  const double ssims = sum_over_rows(cpu.threads, job.images * job.rows(),
                                     [&](auto... rows) { return passes.compare(rows...); });
  const double distances = sum_over_rows(cpu.threads, job.images * job.height, [&](auto... rows) {
    return passes.differentiate(rows...);
  });
  *job.loss = job.ssim_weight - job.per_window() * ssims + job.per_value() * distances;
}

template void run(const Host&, const ImageLoss&);

}  // namespace kernelyard::splats
