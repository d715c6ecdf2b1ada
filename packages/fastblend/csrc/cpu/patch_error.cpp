// Patch errors. Vector lanes run along a patch's row, which is contiguous. A task walks down a band
// of rows; where a pixel continues the match above it, it reuses all of that patch's rows but one.
#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "patches.h"

namespace kernelyard::fastblend {
namespace {

constexpr int kBandRows = 32, kBandColumns = 64;

// What a column remembers of the pixel above.
struct Match {
  Point a{-2, 0}, b{-2, 0};

  bool continues(const Match& above) const {
    return a.row == above.a.row + 1 && a.column == above.a.column && b.row == above.b.row + 1 &&
           b.column == above.b.column;
  }
};

void band_errors(const PatchError job, int64_t item, Point corner) {
  const Frames& frames = job.frames;
  const int patch = frames.patch(), radius = frames.radius;
  const int rows = lesser(kBandRows, frames.height - corner.row);
  const int columns = lesser(kBandColumns, frames.width - corner.column);
  Buffer<Vec<float>> rings(columns * patch);  // each column's row sums, lanes not yet added
  Match matches[kBandColumns];

  for (int y = 0; y < rows; ++y) {
    const int top_slot = y % patch;
    for (int x = 0; x < columns; ++x) {
      const Point at{corner.row + y, corner.column + x};
      const Match match{job.field_a.unchecked(frames, item, at),
                        job.field_b.unchecked(frames, item, at)};
      float& result = job.result[frames.cell(item, at)];
      if (!job.field_a.accepts(frames, match.a) || !job.field_b.accepts(frames, match.b)) {
        result = INFINITY;
        matches[x] = {};
        continue;
      }
      const int first = match.continues(matches[x]) ? radius : -radius;
      matches[x] = match;
      const bool whole = frames.holds_patch(match.a) && frames.holds_patch(match.b);
      const int64_t in_a = frames.offset(item, {match.a.row, match.a.column - radius});
      const int64_t in_b = frames.offset(item, {match.b.row, match.b.column - radius});
      Vec<float>* ring = rings + x * patch;
      for (int dy = first; dy <= radius; ++dy) {
        Vec<float> sum{};
        if (whole) {
          const float* a = job.a + in_a + dy * frames.row_size();
          const float* b = job.b + in_b + dy * frames.row_size();
          for_vectors<float>(patch * frames.channels, [&](int64_t i, auto read, auto) {
            const Vec<float> difference = read(a + i) - read(b + i);
            sum += difference * difference;
          });
        } else {
          sum += Vec<float>{job.row_error(item, match.a, match.b, dy)};
        }
        const int slot = top_slot + dy + radius;
        ring[slot < patch ? slot : slot - patch] = sum;
      }
      Vec<float> total{};
      for (int slot = 0; slot < patch; ++slot) total += ring[slot];
      result = sum_lanes(total);
    }
  }
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const PatchError& job) {
  const int64_t down = ceil_div(job.frames.height, kBandRows);
  const int64_t across = ceil_div(job.frames.width, kBandColumns);
  parallel_for(cpu.threads, job.frames.batch * down * across, [&](int64_t task) {
    const Point corner{int(task / across % down * kBandRows), int(task % across * kBandColumns)};
    band_errors(job, task / (across * down), corner);
  });
}

template void run(const Host&, const PatchError&);

}  // namespace kernelyard::fastblend
