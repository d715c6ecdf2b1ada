// The steps of PatchMatch on the CPU. A task is a few rows of pixels. In 8 bits, a row of a patch
// is compared as a vector or two, and a segment of a row of pixels tries each move together.
#include "matching.h"

#include <algorithm>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::fastblend {
namespace {

constexpr int kTaskPixels = 1 << 13;
constexpr int kSegment = 128;  // pixels of a row

// For each 32-bit lane, the squared distance between its four bytes in `a` and those in `b`.
KY_INLINE Vec<int> squared_distances(Vec<int> a, Vec<int> b) {
  const Vec<uint8_t> x = Vec<uint8_t>(a), y = Vec<uint8_t>(b);
  const auto differences = Vec<uint16_t>(greater(x, y) - lesser(x, y));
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
  return add_squares(differences & 0xff) + add_squares(differences >> 8);
}

// Adds up sums whose lanes lie as the words of a row of Pixels do.
template <class Pixel>
KY_INLINE Errors errors_in(Vec<int> sums) {
  if constexpr (std::is_same_v<Pixel, Texel>) {
    // Even lanes hold the guide's sums and odd lanes the style's, so one 64-bit sum gives both.
    const uint64_t both = sum_lanes(Vec<uint64_t>(sums));
    return {float(uint32_t(both)), float(uint32_t(both >> 32))};
  } else {
    VectorOf<uint32_t, sizeof(WideTexel)>::type pixels[kVectorBytes / sizeof(WideTexel)], total{};
    std::memcpy(pixels, &sums, sizeof sums);
    for (const auto pixel : pixels) total += pixel;
    return {float(total[0] + total[1] + total[2]), float(total[3])};
  }
}

// Compares two 8-bit patches, and stops once their weighted error has reached the bound. kPatch is
// their size if that is known when compiling, or else 0.
template <class Pixel, int kPatch>
struct PackedComparison {
  static constexpr int kPixelBytes = sizeof(Pixel);
  static constexpr int kRowsBetweenChecks = 5;
  const int any_patch;  // the size, if kPatch is 0
  const int64_t pitch;  // the bytes in a row of an image

  KY_INLINE Errors operator()(const uint8_t* a, const uint8_t* b, float weight, float bound) const {
    const int patch = kPatch ? kPatch : any_patch;
    Vec<int> sums{};
    for (int y = 0;;) {
      for (const int stop = lesser(patch, y + kRowsBetweenChecks); y < stop; ++y) {
        const int* row_a = reinterpret_cast<const int*>(a + y * pitch);
        const int* row_b = reinterpret_cast<const int*>(b + y * pitch);
        for_vectors<int>(sizeof(Pixel) / sizeof(int) * patch, [&](int64_t at, auto read, auto) {
          sums += squared_distances(read(row_a + at), read(row_b + at));
        });
      }
      const Errors errors = errors_in<Pixel>(sums);
      if (y == patch || fmaf(weight, errors.guide, errors.style) >= bound) return errors;
    }
  }
};

// Calls body(item, row) for every row, the border's included. Each task makes its own copy of
// `body`, so that the compiler knows that no store changes what it captured.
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

// Writes Improve::candidate for `count` pixels from `start` on into `next`. Random moves, and
// neighbours' away from the edges, are made a vector at a time: a Spot is one 32-bit lane.
KY_INLINE void propose_segment(const Improve<uint8_t>& job, Move move, int64_t item, Point start,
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

// Does what Improve::improve_one does, but a move at a time for a whole segment. The pixels whose
// candidates are new are listed first, then compared, then updated. No branch then waits for a
// comparison's result, so the processor runs several at once.
template <class Compare>
KY_INLINE void improve_segment(const Improve<uint8_t>& job, int64_t item, Point start, int count,
                               const Compare& compare) {
  constexpr int64_t kPixelBytes = Compare::kPixelBytes;
  const Level& level = job.level;
  const int64_t cell = level.cell(item, start), pitch = level.row_size();
  const uint8_t* source = job.source + level.corner(item, 0, 0);
  const uint8_t* target = job.target + level.corner(item, start.row, start.column);
  Spot initial[kSegment], best[kSegment] = {}, next[kSegment];
  float best_error[kSegment];
  int listed[kSegment];
  for (int i = 0; i < count; ++i) {
    initial[i] = best[i] = next[i] =
        level.clamped(job.field[cell + i].row, job.field[cell + i].column);
    best_error[i] = job.rescore ? INFINITY : job.errors[cell + i];
    listed[i] = i;
  }
  // Turn -1 rescores the matches that the pixels have.
  for (int n = -job.rescore; n < job.move_count; ++n) {
    int listed_count = count;
    if (n >= 0) {
      propose_segment(job, job.moves[n], item, start, count, best, next);
      const bool always = job.moves[n].kind == Move::kGiven;
      listed_count = 0;
      for (int i = 0; i < count; ++i) {
        listed[listed_count] = i;
        const bool moved = !(next[i] == initial[i]), untried = !(next[i] == best[i]);
        listed_count += (moved & untried) | always;
      }
    }
    float errors[kSegment];
    for (int at = 0; at < listed_count; ++at) {
      const int i = listed[at];
      const uint8_t* source_patch = source + next[i].row * pitch + next[i].column * kPixelBytes;
      const Errors sums =
          compare(source_patch, target + i * kPixelBytes, job.guide_weight, best_error[i]);
      errors[at] = fmaf(job.guide_weight, sums.guide, sums.style);
    }
    for (int at = 0; at < listed_count; ++at) {
      const int i = listed[at];
      const Spot choices[] = {best[i], next[i]};
      best[i] = choices[errors[at] < best_error[i]];
      best_error[i] = lesser(errors[at], best_error[i]);
    }
  }
  std::copy_n(best, count, job.result + cell);
  std::copy_n(best_error, count, job.errors + cell);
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
    const auto by_segments = [&](auto compare) {
      for_rows(cpu.threads, level, level.batch, 0, [job, compare](int64_t item, int row) {
        for (int column = 0; column < job.level.width; column += kSegment) {
          improve_segment(job, item, {row, column}, lesser(kSegment, job.level.width - column),
                          compare);
        }
      });
    };
    const auto improve = [&](auto pixel) {
      using Pixel = decltype(pixel);
      const PackedComparison<Pixel, 0> any_size{level.patch(), level.row_size()};
      if (job.pairwise || !job.errors) return by_pixels(any_size);
      if (level.patch() == 5) {
        by_segments(PackedComparison<Pixel, 5>{5, level.row_size()});
      } else {
        by_segments(any_size);
      }
    };
    level.is_wide() ? improve(WideTexel{}) : improve(Texel{});
  }
}

template void run(const Host&, const EachPixel<Start>&);
template void run(const Host&, const EachPixel<Shrink<uint8_t>>&);
template void run(const Host&, const EachPixel<Shrink<float>>&);
template void run(const Host&, const EachPixel<Vote<uint8_t>>&);
template void run(const Host&, const EachPixel<Vote<float>>&);
template void run(const Host&, const EachPixel<Blend<Texel>>&);
template void run(const Host&, const EachPixel<Blend<Texel, true>>&);
template void run(const Host&, const EachPixel<Blend<WideTexel>>&);
template void run(const Host&, const EachPixel<Blend<WideTexel, true>>&);
template void run(const Host&, const EachPixel<Blend<float>>&);
template void run(const Host&, const Improve<uint8_t>&);
template void run(const Host&, const Improve<float>&);

}  // namespace kernelyard::fastblend
