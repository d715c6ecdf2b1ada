// Binning, by stable counting sorts: three over the depth's bits, then one over the tiles.
#include <algorithm>
#include <utility>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "tiles.h"

namespace kernelyard::splats {
namespace {

constexpr int64_t kGrain = 1 << 12, kSortGrain = 1 << 16;
constexpr int kDigitBits = 11;

// A counting sort's counters: a row of them for each part of the input.
class Cursors {
 public:
  Cursors(int threads, int64_t items, int64_t grain, int buckets)
      : threads_(threads),
        parts_(clamp<int64_t>(items / grain, 1, threads)),
        items_(items),
        buckets_(buckets),
        stride_(round_up(int64_t(buckets) + 1, 16)),
        counters_(parts_ * stride_) {}

  // Calls body(counters, begin, end) for each part, first with its counters at zero.
  template <class Body>
  void sweep(Body body) {
    parallel_parts(threads_, items_, parts_, [&](int part, int64_t begin, int64_t end) {
      if (fresh_) std::fill_n(counters_ + part * stride_, stride_, 0);
      body(counters_ + part * stride_, begin, end);
    });
    fresh_ = false;
  }

  // Turns the counts into each part's first place in each bucket.
  void allot() {
    for (int bucket = 0, place = 0; bucket < buckets_; ++bucket) {
      for (int part = 0; part < parts_; ++part) {
        place += std::exchange(counters_[part * stride_ + bucket], place);
      }
    }
  }

  // Once all have been placed.
  int end_of(int bucket) const { return counters_[(parts_ - 1) * stride_ + bucket]; }

 private:
  int threads_, parts_;
  int64_t items_, buckets_, stride_;
  Buffer<int> counters_;
  bool fresh_ = true;
};

struct Keyed {
  uint32_t key;
  int row;
};

// Leaves the rows that have a box in `sorted`, nearest first, and returns how many they are.
int sort_by_depth(int threads, const Boxes& boxes, Keyed* sorted) {
  const Buffer<Keyed> spare(boxes.count);
  Keyed *from = spare, *to = sorted;
  parallel_ranges(threads, boxes.count, kGrain, [&](int begin, int end) {
    for (int row = begin; row < end; ++row) {
      const Candidate candidate = boxes.candidate(row);
      from[row] = {candidate.key, candidate.box.size() ? row : -1};
    }
  });
  int count = boxes.count;
  static_assert(ceil_div(32, kDigitBits) % 2, "the last pass must end in `sorted`");
  for (int shift = 0; shift < 32; shift += kDigitBits, std::swap(from, to)) {
    constexpr int kDigits = 1 << kDigitBits;
    Cursors cursors(threads, count, kSortGrain, kDigits);
    const auto sweep = [&](auto visit) {
      cursors.sweep([&](int* counters, int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          if (from[i].row >= 0) visit(from[i], counters[from[i].key >> shift & (kDigits - 1)]++);
        }
      });
    };
    sweep([](Keyed, int) {});
    cursors.allot();
    sweep([&](Keyed item, int place) { to[place] = item; });
    count = cursors.end_of(kDigits - 1);
  }
  return count;
}

// The run of tiles that a Gaussian enters in one row of its box, counted from the box's left.
// Counting and filling call one copy of this, so that they cannot round differently.
#ifdef __clang__
__attribute__((noinline, noduplicate))
#else
__attribute__((noinline, noclone))
#endif
std::pair<int, int> span_of(const Boxes& boxes, const Candidate& candidate, int y) {
  constexpr int kStep = kLanes<float>;
  alignas(64) static constexpr float kSteps[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                 8, 9, 10, 11, 12, 13, 14, 15};
  const Footprint& box = candidate.box;
  const auto hits_at = [&](int x) {
    const Vec<float> columns = load(kSteps) + float(box.left + x);
    const unsigned hits =
        lane_bits(boxes.enters(candidate.reach, columns, splat<float>(box.top + y)));
    return hits & ((1u << lesser(kStep, box.columns - x)) - 1);
  };
  int left = 0, right = (box.columns - 1) / kStep * kStep;
  unsigned hits = hits_at(left);
  while (!hits && left < right) hits = hits_at(left += kStep);
  if (!hits) return {};
  unsigned last_hits = 0;
  while (right > left && !(last_hits = hits_at(right))) right -= kStep;
  return {left + __builtin_ctz(hits), right + 32 - __builtin_clz(last_hits ? last_hits : hits)};
}

// Calls body(first, past) for the tiles of each of those runs.
template <class Body>
KY_INLINE void for_spans(const Boxes& boxes, const Candidate& candidate, Body body) {
  for (int y = 0, first = candidate.first_tile; y < candidate.box.rows;
       ++y, first += boxes.screen.columns) {
    const auto [left, right] = span_of(boxes, candidate, y);
    body(first + left, first + right);
  }
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const BinTiles& job) {
  const Boxes& boxes = job.boxes;
  const int tiles = boxes.screen.tiles();
  const Buffer<Keyed> rows(boxes.count);
  const int count = sort_by_depth(cpu.threads, boxes, rows);

  // A run of tiles is counted at its two ends, so even a hopeless count is quick.
  const Buffer<Candidate> candidates(count);
  Cursors cursors(cpu.threads, count, kGrain / 4, tiles);
  std::atomic<int64_t> total{0};
  cursors.sweep([&](int* counters, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) candidates[i] = boxes.candidate(rows[i].row);
    int64_t sum = 0;
    for (int64_t i = begin; i < end && sum <= kMaxRows; ++i) {
      for_spans(boxes, candidates[i], [&](int first, int past) {
        ++counters[first], --counters[past], sum += past - first;
      });
    }
    for (int tile = 1; tile < tiles; ++tile) counters[tile] += counters[tile - 1];
    total += sum;
  });
  *job.entries = total;
  const int64_t capacity = job.capacity == BinTiles::kExact ? total.load() : job.capacity;
  require_listable(capacity);
  int* indices = job.reserve(capacity);
  const bool fits = total <= capacity;
  std::fill(indices + (fits ? total.load() : 0), indices + capacity, 0);
  if (fits) {
    cursors.allot();
    cursors.sweep([&](int* counters, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        for_spans(boxes, candidates[i], [&, row = rows[i].row](int first, int past) {
          for (int tile = first; tile < past; ++tile) {
            if (const int place = counters[tile]++; place < capacity) indices[place] = row;
          }
        });
      }
    });
  } else {
    boxes.flag.raise(kCapacity);
  }
  for (int64_t tile = 0; tile < tiles; ++tile) {
    job.ranges[2 * tile] = fits && tile ? cursors.end_of(tile - 1) : 0;
    job.ranges[2 * tile + 1] = fits ? cursors.end_of(tile) : capacity + 1;
  }
}

template void run(const Host&, const BinTiles&);

}  // namespace kernelyard::splats
