// The steps of PatchMatch, a few rows to a task. A row of an 8-bit patch is a vector or two.
#include "matching.h"

#include <algorithm>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::fastblend {
namespace {

constexpr int kTaskPixels = 1 << 13, kStretch = 128;

// Each word gets the squared distance between its four bytes.
KY_INLINE Vec<int> squared_distances(Vec<int> a, Vec<int> b) {
  const Vec<uint8_t> x = Vec<uint8_t>(a), y = Vec<uint8_t>(b);
  const auto gaps = Vec<uint16_t>(greater(x, y) - lesser(x, y));
  const auto add_squares = [](Vec<uint16_t> pairs) {
#if defined(__AVX512F__)
    return Vec<int>(_mm512_madd_epi16(__m512i(pairs), __m512i(pairs)));
#elif defined(__AVX2__)
    return Vec<int>(_mm256_madd_epi16(__m256i(pairs), __m256i(pairs)));
#elif defined(__x86_64__)
    return Vec<int>(_mm_madd_epi16(__m128i(pairs), __m128i(pairs)));
#else
    const auto squares = Vec<unsigned>(pairs * pairs);
    return Vec<int>((squares & 0xffff) + (squares >> 16));
#endif
  };
  return add_squares(gaps & 0xff) + add_squares(gaps >> 8);
}

// kPatch is the usual size as a constant, or 0 for any.
template <int kPatch>
struct PackedComparison {
  static constexpr int kRowsBetweenChecks = 5;
  const int any_patch;
  const int64_t pitch;

  KY_INLINE Errors operator()(const uint8_t* a, const uint8_t* b, float weight, float bound) const {
    const int patch = kPatch ? kPatch : any_patch;
    Vec<int> sums{};
    for (int y = 0;;) {
      for (const int stop = lesser(patch, y + kRowsBetweenChecks); y < stop; ++y) {
        const int* one = reinterpret_cast<const int*>(a + y * pitch);
        const int* other = reinterpret_cast<const int*>(b + y * pitch);
        for_vectors<int>(2 * patch, [&](int64_t at, auto read, auto) {
          sums += squared_distances(read(one + at), read(other + at));
        });
      }
      const uint64_t both = sum_lanes(Vec<uint64_t>(sums));
      const Errors errors{float(uint32_t(both)), float(uint32_t(both >> 32))};
      if (y == patch || fmaf(weight, errors.guide, errors.style) >= bound) return errors;
    }
  }
};

// Calls body(item, row). Each task has its own copy of it, which no store can alias.
template <class Body>
void for_rows(int threads, const Level& level, int64_t items, int border, const Body& body) {
  const int height = level.height + 2 * border, rows = ceil_div(kTaskPixels, level.width);
  parallel_ranges(threads, items * height, rows, [&](int64_t begin, int64_t end) {
    const Body own = body;
    for (int64_t line = begin; line < end; ++line) own(line / height, int(line % height) - border);
  });
}

template <class Body>
void for_pixels(int threads, const Level& level, int64_t items, int border, const Body& body) {
  for_rows(threads, level, items, border, [=, width = level.width](int64_t item, int row) {
    for (int column = -border; column < width + border; ++column) body(item, Point{row, column});
  });
}

// Improve::candidate for a stretch of a row: the usual moves a vector at a time.
KY_INLINE void propose_stretch(const Improve<uint8_t>& job, Move move, int64_t item, Point start,
                               int count, const Spot* best, Spot* next) {
  using Words = Vec<uint32_t>;
  const Level& level = job.level;
  const auto words = [](const Spot* spots) {
    return load(reinterpret_cast<const uint32_t*>(spots));
  };
  const auto moved = [&](Words spots, auto rows, auto columns) {
    const auto within = [](Vec<int> at, int size) {
      return clamp(at, Vec<int>{}, splat(size - 1));
    };
    return Words(within((Vec<int>(spots << 16) >> 16) + rows, level.height) |
                 within((Vec<int>(spots) >> 16) + columns, level.width) << 16);
  };
  Words lanes;
  for (int lane = 0; lane < kLanes<int>; ++lane) lanes[lane] = lane;
  for (int i = 0; i < count; i += kLanes<int>) {
    const int column = start.column + i, from = column - move.b;
    uint32_t* to = reinterpret_cast<uint32_t*>(next + i);
    if (move.kind == Move::kRandom) {
      const Words bits = random_bits(move.b, start.row, lanes + column);
      const auto step = [&](Words half) {
        return Vec<int>(half * (2 * move.a + 1) >> 16) - move.a;
      };
      store(to, moved(words(best + i), step(bits >> 16), step(bits & 0xffff)));
    } else if (move.kind == Move::kNeighbour && from >= 0 && from + kLanes<int> <= level.width) {
      const int row = clamp(start.row - move.a, 0, level.height - 1);
      store(to, moved(words(job.field + level.cell(item, {row, from})), move.a, move.b));
    } else {
      for (int j = i; j < lesser(count, i + kLanes<int>); ++j) {
        next[j] = job.candidate(move, item, {start.row, start.column + j}, best[j]);
      }
    }
  }
}

// What Improve::improve_one does, but a move at a time along a stretch of a row. Its new candidates
// are listed first, so that no branch hangs on a comparison and several run at once.
template <class Compare>
KY_INLINE void improve_stretch(const Improve<uint8_t>& job, int64_t item, Point start, int count,
                               const Compare& compare) {
  const Level& level = job.level;
  const int64_t cell = level.cell(item, start), pitch = level.row_size();
  const uint8_t* source = job.source + level.corner(item, 0, 0);
  const uint8_t* target = job.target + level.corner(item, start.row, start.column);
  Spot first[kStretch], best[kStretch] = {}, next[kStretch];
  float least[kStretch];
  int listed[kStretch];
  for (int i = 0; i < count; ++i) {
    first[i] = best[i] = next[i] =
        level.clamped(job.field[cell + i].row, job.field[cell + i].column);
    least[i] = job.rescore ? INFINITY : job.errors[cell + i], listed[i] = i;
  }
  for (int n = -job.rescore; n < job.move_count; ++n) {
    int length = count;
    if (n >= 0) {
      propose_stretch(job, job.moves[n], item, start, count, best, next);
      const bool always = job.moves[n].kind == Move::kGiven;
      length = 0;
      for (int i = 0; i < count; ++i) {
        listed[length] = i, length += (!(next[i] == first[i]) & !(next[i] == best[i])) | always;
      }
    }
    float errors[kStretch];
    for (int at = 0; at < length; ++at) {
      const int i = listed[at];
      const uint8_t* other = source + next[i].row * pitch + next[i].column * sizeof(Texel);
      const Errors sums = compare(other, target + i * sizeof(Texel), job.guide_weight, least[i]);
      errors[at] = fmaf(job.guide_weight, sums.guide, sums.style);
    }
    for (int at = 0; at < length; ++at) {
      const int i = listed[at];
      const Spot choices[] = {best[i], next[i]};
      best[i] = choices[errors[at] < least[i]], least[i] = lesser(errors[at], least[i]);
    }
  }
  std::copy_n(best, count, job.result + cell), std::copy_n(least, count, job.errors + cell);
}

}  // namespace

template <Isa kIsa, class Job>
void run(const Cpu<kIsa>& cpu, const EachPixel<Job>& each) {
  for_pixels(cpu.threads, each.job.level, each.job.level.batch, each.job.border(),
             [job = each.job](int64_t item, Point at) { job(item, at); });
}

template <Isa kIsa, class T>
void run(const Cpu<kIsa>& cpu, const Improve<T>& job) {
  const Level& level = job.level;
  const auto by_pixels = [&](auto compare) {
    for_pixels(cpu.threads, level, job.tasks(), 0,
               [job, compare](int64_t task, Point at) { job(task, at, compare); });
  };
  if constexpr (std::is_same_v<T, float>) {
    by_pixels(PlainComparison<T>{level});
  } else {
    const auto by_stretches = [&](auto compare) {
      for_rows(cpu.threads, level, level.batch, 0, [job, compare](int64_t item, int row) {
        for (int column = 0; column < job.level.width; column += kStretch) {
          improve_stretch(job, item, {row, column}, lesser(kStretch, job.level.width - column),
                          compare);
        }
      });
    };
    const PackedComparison<0> any{level.patch(), level.row_size()};
    if (job.pairwise || !job.errors) return by_pixels(any);
    level.patch() == 5 ? by_stretches(PackedComparison<5>{5, level.row_size()}) : by_stretches(any);
  }
}

template void run(const Host&, const EachPixel<Start>&);
template void run(const Host&, const EachPixel<Shrink<uint8_t>>&);
template void run(const Host&, const EachPixel<Shrink<float>>&);
template void run(const Host&, const EachPixel<Vote<uint8_t>>&);
template void run(const Host&, const EachPixel<Vote<float>>&);
template void run(const Host&, const EachPixel<Blend<uint8_t>>&);
template void run(const Host&, const EachPixel<Blend<float>>&);
template void run(const Host&, const Improve<uint8_t>&);
template void run(const Host&, const Improve<float>&);

}  // namespace kernelyard::fastblend
