// Binning, by stable counting sorts: three over the depth's bits, then one over the tiles.
#include <algorithm>
#include <utility>
#include <vector>

#include "kernelyard/parallel.h"
#include "kernelyard/simd.h"
#include "tiles.h"

namespace kernelyard::splats {
namespace {

constexpr int64_t kGrain = 1 << 13;
constexpr int kDigitBits = 11;

struct Keyed {
  uint32_t key;
  int row;
};

// buckets_of(i, emit) calls emit(bucket) for each bucket that item i enters, and place(i, position)
// is then told where each of those entries goes. Returns the position at which each bucket ends.
template <class BucketsOf, class Place>
std::vector<int> distribute(int threads, int64_t items, int buckets, BucketsOf buckets_of,
                            Place place) {
  const int parts = clamp<int64_t>(items / kGrain, 1, threads);
  std::vector<std::vector<int>> cursors(parts, std::vector<int>(buckets));
  const auto sweep = [&](auto visit) {
    parallel_parts(threads, items, parts, [&](int part, int64_t begin, int64_t end) {
      int* cursor = cursors[part].data();
      for (int64_t i = begin; i < end; ++i)
        buckets_of(i, [&](int bucket) { visit(i, cursor[bucket]++); });
    });
  };
  sweep([](int64_t, int) {});
  for (int bucket = 0, position = 0; bucket < buckets; ++bucket) {
    for (std::vector<int>& cursor : cursors) position += std::exchange(cursor[bucket], position);
  }
  sweep(place);
  return std::move(cursors.back());
}

// The rows that enter any list, nearest first.
std::vector<Keyed> sort_by_depth(int threads, const Boxes& boxes) {
  std::vector<Keyed> rows(boxes.count());
  parallel_ranges(threads, boxes.count(), kGrain, [&](int begin, int end) {
    for (int row = begin; row < end; ++row) rows[row] = {boxes.sort_key(row), row};
  });
  const auto culled = [](Keyed item) { return item.key == Boxes::kCulled; };
  rows.erase(std::remove_if(rows.begin(), rows.end(), culled), rows.end());
  std::vector<Keyed> sorted(rows.size());
  for (int shift = 0; shift < 32; shift += kDigitBits, rows.swap(sorted)) {
    distribute(
        threads, rows.size(), 1 << kDigitBits,
        [&](int64_t i, auto emit) { emit(rows[i].key >> shift & ((1 << kDigitBits) - 1)); },
        [&](int64_t i, int position) { sorted[position] = rows[i]; });
  }
  return rows;
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const CountEntries& job) {
  std::atomic<int64_t> total{0};
  parallel_ranges(cpu.threads, job.boxes.count(), kGrain, [&](int begin, int end) {
    int64_t sum = 0;
    for (int row = begin; row < end; ++row) sum += job.boxes.entries(row);
    total += sum;
  });
  *job.total = total;
}

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const BinTiles& job) {
  const Screen& screen = job.boxes.screen;
  const std::vector<Keyed> rows = sort_by_depth(cpu.threads, job.boxes);
  std::vector<Footprint> footprints(rows.size());
  parallel_ranges(cpu.threads, rows.size(), kGrain, [&](int begin, int end) {
    for (int i = begin; i < end; ++i) footprints[i] = job.boxes.footprint(rows[i].row);
  });

  // The first `whole` rows fit. The next one, if there is one, gets the room that is left.
  int64_t whole = 0;
  int room = job.capacity;
  while (whole < int64_t(rows.size()) && footprints[whole].size() <= room)
    room -= footprints[whole++].size();
  const bool overflows = whole < int64_t(rows.size());
  if (overflows) job.flag.raise(kCapacity);

  const std::vector<int> ends = distribute(
      cpu.threads, whole + overflows, screen.tiles(),
      [&](int64_t i, auto emit) {
        const Footprint& footprint = footprints[i];
        int left = i < whole ? footprint.size() : room;
        for (int first = footprint.first_tile; left > 0;
             first += screen.columns(), left -= footprint.columns) {
          for (int x = 0; x < lesser(left, footprint.columns); ++x) emit(first + x);
        }
      },
      [&](int64_t i, int position) { job.indices[position] = rows[i].row; });
  int end = 0;
  for (int64_t tile = 0; tile < screen.tiles(); ++tile) {
    job.ranges[2 * tile] = end;
    job.ranges[2 * tile + 1] = end = ends[tile];
  }
  std::fill(job.indices + end, job.indices + job.capacity, 0);
}

template void run(const Host&, const CountEntries&);
template void run(const Host&, const BinTiles&);

}  // namespace kernelyard::splats
