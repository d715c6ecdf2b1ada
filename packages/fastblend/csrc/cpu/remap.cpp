// Remap, as votes: each field entry adds its source patch, row by contiguous row, to the pixels
// around it. A task owns a band of result rows. A run of entries that share a displacement casts
// its votes together, as one wider patch whose columns are weighted by how many entries cover them.
#include <algorithm>
#include <vector>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "patches.h"

namespace kernelyard::fastblend {
namespace {

constexpr int kBandRows = 32;
constexpr int kMaxRun = 32;

// For each length of run, how many of its entries cover each value of the wider patch's row.
class Coverage {
 public:
  Coverage(int patch, int channels, int longest)
      : pitch_(int64_t(patch + longest - 1) * channels), counts_(longest * pitch_) {
    for (int run = 1; run <= longest; ++run) {
      const int columns = patch + run - 1;
      for (int x = 0; x < columns; ++x) {
        const int count = std::min({x + 1, columns - x, run, patch});
        std::fill_n(counts_ + (run - 1) * pitch_ + int64_t(x) * channels, channels, count);
      }
    }
  }

  const float* of(int run) const { return counts_ + (run - 1) * pitch_; }

 private:
  int64_t pitch_;
  Buffer<float> counts_;
};

void remap_band(const Remap job, const Coverage& per_value, const Coverage& per_pixel, int longest,
                int64_t item, int top, int bottom) {
  const Frames& frames = job.frames;
  const int radius = frames.radius, width = frames.width, channels = frames.channels;
  // Votes are counted as differences down each column: up at a patch's top, down after its bottom.
  std::vector<float> votes(size_t(bottom - top + 1) * width);

  for (int row = greater(0, top - radius); row < lesser(frames.height, bottom + radius); ++row) {
    const Point* matches = job.field.points + frames.cell(item, {row, 0});
    for (int column = 0, run; column < width; column += run) {
      const Point match = matches[column];
      run = 1;
      if (!job.field.accepts(frames, match)) continue;
      const int most = std::min({longest, width - column, width - match.column});
      while (run < most && matches[column + run].row == match.row &&
             matches[column + run].column == match.column + run) {
        ++run;
      }
      // The offsets at which both the result and the source are inside.
      const int up = std::max({-radius, top - row, -match.row});
      const int down = std::min({radius + 1, bottom - row, frames.height - match.row});
      const int left = std::max({-radius, -column, -match.column});
      const int right = std::min({radius + run, width - column, width - match.column});
      if (up >= down) continue;

      const float* from = job.source + frames.offset(item, {match.row + up, match.column + left});
      float* to = job.result + frames.offset(item, {row + up, column + left});
      const float* weights = per_value.of(run) + int64_t(left + radius) * channels;
      const int64_t pitch = frames.row_size(), end = (down - up) * pitch;
      for_vectors<float>(int64_t(right - left) * channels, [&](int64_t i, auto read, auto write) {
        const Vec<float> weight = read(weights + i);
        for (int64_t at = i; at < end; at += pitch)
          write(to + at, read(to + at) + weight * read(from + at));
      });
      float* opens = &votes[size_t(row + up - top) * width + column + left];
      float* closes = opens + size_t(down - up) * width;
      for_vectors<float>(right - left, [&](int64_t i, auto read, auto write) {
        const Vec<float> count = read(per_pixel.of(run) + left + radius + i);
        write(opens + i, read(opens + i) + count);
        write(closes + i, read(closes + i) - count);
      });
    }
  }

  for (int row = top; row < bottom; ++row) {
    float* count = &votes[size_t(row - top) * width];
    float* pixel = job.result + frames.offset(item, {row, 0});
    for (int column = 0; column < width; ++column, pixel += channels) {
      count[column + width] += count[column];
      for (int c = 0; c < channels; ++c) pixel[c] /= greater(count[column], 1.f);
    }
  }
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Remap& job) {
  const Frames& frames = job.frames;
  const int longest = frames.channels <= 64 ? kMaxRun : 1;  // keeps the coverage table small
  const Coverage per_value(frames.patch(), frames.channels, longest);
  const Coverage per_pixel(frames.patch(), 1, longest);
  const int64_t bands = ceil_div(frames.padded_height(), kBandRows);
  parallel_for(cpu.threads, frames.batch * bands, [&](int64_t task) {
    const int64_t item = task / bands;
    const int first = task % bands * kBandRows,
              last = lesser(first + kBandRows, frames.padded_height());
    float* image = job.result + item * frames.image_size();
    std::fill(image + first * frames.row_size(), image + last * frames.row_size(), 0.f);
    const int top = greater(0, first - frames.pad),
              bottom = lesser(frames.height, last - frames.pad);
    if (top < bottom && frames.width)
      remap_band(job, per_value, per_pixel, longest, item, top, bottom);
  });
}

template void run(const Host&, const Remap&);

}  // namespace kernelyard::fastblend
