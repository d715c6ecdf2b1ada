// The steps of PatchMatch, a few rows to a task. A row of an 8-bit patch is a vector or two.
#include "matching.h"

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"

namespace kernelyard::fastblend {
namespace {

constexpr int kTaskPixels = 1 << 13;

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

// Calls body(item, at). Each task has its own copy of it, which no store can alias.
template <class Body>
void for_pixels(int threads, const Level& level, int64_t items, int border, const Body& body) {
  const int height = level.height + 2 * border, width = level.width + 2 * border;
  parallel_ranges(threads, items * height, ceil_div(kTaskPixels, width),
                  [&](int64_t begin, int64_t end) {
                    const Body own = body;
                    for (int64_t line = begin; line < end; ++line) {
                      const int64_t item = line / height;
                      const int row = line % height - border;
                      for (int column = -border; column < width - border; ++column)
                        own(item, Point{row, column});
                    }
                  });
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
  const auto with = [&](auto compare) {
    for_pixels(cpu.threads, level, job.tasks(), 0,
               [job, compare](int64_t task, Point at) { job(task, at, compare); });
  };
  if constexpr (std::is_same_v<T, float>) {
    with(PlainComparison<T>{level});
  } else if (level.patch() == 5) {
    with(PackedComparison<5>{5, level.row_size()});
  } else {
    with(PackedComparison<0>{level.patch(), level.row_size()});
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
