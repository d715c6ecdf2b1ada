// Settling the ledger. A warp takes 32 sorted pages and sums each Gaussian's run of them. The warp
// in which a run starts adds to the result; those that it runs on into leave a carry, and a second
// kernel adds the carries in order.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include <utility>

#include "kernelyard/reply.cuh"
#include "ledger.cuh"

namespace kernelyard::splats {
namespace {

__global__ void lengths_kernel(Scene scene, int64_t* lengths) {
  const int64_t patch = thread_index();
  if (patch > scene.patches()) return;
  lengths[patch] = patch < scene.patches() ? scene.list(patch).length : 0;
}

__global__ void numbers_kernel(int* numbers, int count) {
  if (thread_index() < count) numbers[thread_index()] = thread_index();
}

template <int kWidth>
__global__ void runs_kernel(RasterizeBackward job, Books books, int first_channel) {
  constexpr unsigned kNobody = ~0u;
  const Ledger& ledger = books.ledger;
  const int64_t at = thread_index();
  constexpr int kSlots = slots_for(kWidth);
  const int lane = threadIdx.x % kWarp;
  const auto gaussian_at = [&](int64_t i) {
    return i >= 0 && i < ledger.pages ? books.sorted_gaussians[i] : kNobody;
  };
  const unsigned gaussian = gaussian_at(at);
  if (__all_sync(kAllLanes, gaussian == kNobody)) return;
  const unsigned starts = __ballot_sync(kAllLanes, gaussian != gaussian_at(at - 1));
  const unsigned starts_so_far = starts << (kWarp - 1 - lane);
  const int before = starts_so_far ? __clz(starts_so_far) : lane;  // lanes, in this run
  const bool last = gaussian != kNobody && (lane == kWarp - 1 || starts >> (lane + 1) & 1);
  const int64_t page = gaussian == kNobody ? 0 : books.sorted_pages[at];
  const auto written = gaussian == kNobody ? Pack<uint8_t, kRegions>{}
                                           : load_pack<kRegions>(ledger.written + page * kRegions);

  constexpr int kAtOnce = slots_for(4);  // their loads are in flight together
  for (int first = 0; first < kSlots; first += kAtOnce) {
    float sums[kAtOnce] = {};
#pragma unroll
    for (int n = 0; n < kRegions * kAtOnce; n += 4) {
      const int region = n / kAtOnce, slot = first + n % kAtOnce;
      const float* line = ledger.sums + (page * kRegions + region) * kSlots;
      const auto four =
          written.at[region] && slot < kSlots ? load_pack<4>(line + slot) : Pack<float, 4>{};
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[n % kAtOnce + i] += four.at[i];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Columns target =
          first + i < kSlots ? job.target(first + i, kWidth, first_channel) : Columns{};
      if (!target.data) continue;
#pragma unroll
      for (int step = 1; step < kWarp; step *= 2) {
        const float earlier = __shfl_up_sync(kAllLanes, sums[i], step);
        if (step <= before) sums[i] += earlier;
      }
      if (last && starts_so_far && sums[i] != 0) add_global(target[gaussian], sums[i]);  // alone
      if (last && !starts_so_far) books.carries[at / kWarp * kSlots + first + i] = sums[i];
    }
  }
}

// A thread for each slot of each carry; the first of a Gaussian's adds them all.
__global__ void carries_kernel(RasterizeBackward job, Books books, int width, int first_channel) {
  const int slots = slots_for(width), slot = thread_index() % slots;
  const int64_t first = thread_index() / slots,
                warps = ceil_div(int64_t(books.ledger.pages), kWarp);
  const Columns target = job.target(slot, width, first_channel);
  if (first == 0 || first >= warps || !target.data) return;
  const unsigned* gaussians = books.sorted_gaussians;
  const unsigned gaussian = gaussians[first * kWarp];
  if (gaussian >= job.scene.gaussians || gaussians[first * kWarp - 1] != gaussian) return;
  if (first > 1 && gaussians[(first - 1) * kWarp - 1] == gaussian) return;

  constexpr int kAhead = 8;  // loads in flight: a Gaussian that fills the screen has many carries
  float sum = 0;
  for (int64_t warp = first, more = true; more; warp += kAhead) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      more = warp + i < warps && gaussians[(warp + i) * kWarp] == gaussian;
      sum += more ? books.carries[(warp + i) * slots + slot] : 0.f;
    }
  }
  *target[gaussian] += sum;
}

// CUB's calls are made twice: first to ask how much room they need.
template <class Algorithm>
void with_room(const Cuda& cuda, Algorithm algorithm) {
  size_t bytes = 0;
  check(algorithm(nullptr, bytes));
  check(algorithm(std::get<0>(cuda.scratch<char>(greater(bytes, size_t(1)))), bytes));
}

// Foreign lists may overlap, and so need more pages than there are indices.
void number_pages(const Cuda& cuda, const Scene& scene, Ledger& ledger) {
  const int count = scene.patches() + 1;
  int64_t* firsts = std::get<0>(cuda.scratch<int64_t>(count));
  launch(cuda, lengths_kernel, thread_per(count), scene, firsts);
  with_room(cuda, [&](void* room, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(room, bytes, firsts, firsts, count, stream_of(cuda));
  });
  const int64_t pages = is_capturing(cuda) ? int64_t(scene.entries) * scene.across * scene.across
                                           : read_back(cuda, firsts + count - 1);
  if (pages > kMaxRows) {
    throw std::invalid_argument("ranges: the lists are too long for a deterministic gradient");
  }
  ledger.first_pages = firsts, ledger.pages = pages;
}

void sort_pages(const Cuda& cuda, int gaussians, Books& books) {
  const int pages = books.ledger.pages;
  int bits = 1;  // enough for "all ones" to sort last
  while (gaussians >> bits) ++bits;
  cub::DoubleBuffer<unsigned> keys;
  cub::DoubleBuffer<int> values;
  keys.d_buffers[0] = std::exchange(books.ledger.gaussians, nullptr);
  std::tie(keys.d_buffers[1], values.d_buffers[0], values.d_buffers[1]) =
      cuda.scratch<unsigned, int, int>(pages, pages, pages);
  launch(cuda, numbers_kernel, thread_per(pages), values.Current(), pages);
  with_room(cuda, [&](void* room, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(room, bytes, keys, values, pages, 0, bits,
                                           stream_of(cuda));
  });
  books.sorted_gaussians = keys.Current(), books.sorted_pages = values.Current();
}

}  // namespace

Books open_books(const Cuda& cuda, const Scene& scene, int width) {
  Books books;
  Ledger& ledger = books.ledger;
  ledger.pages = scene.entries;
  if (!scene.own_lists()) number_pages(cuda, scene, ledger);
  const int64_t pages = ledger.pages, slots = slots_for(width);
  if (!pages) return books;
  std::tie(ledger.sums, ledger.written, ledger.gaussians, books.carries) =
      cuda.scratch<float, uint8_t, unsigned, float>(pages * kRegions * slots, pages * kRegions,
                                                    pages, ceil_div(pages, kWarp) * slots);
  fill_zero(cuda, ledger.written, pages * kRegions);
  check(cudaMemsetAsync(ledger.gaussians, 0xff, pages * sizeof(unsigned), stream_of(cuda)));
  return books;
}

void settle(const Cuda& cuda, const RasterizeBackward& job, Books& books, int width,
            int first_channel) {
  const int64_t pages = books.ledger.pages;
  if (!pages) return;
  // Every pass visits the same entries.
  if (!books.sorted_pages) sort_pages(cuda, job.scene.gaussians, books);
  for_channel_passes(width, [&](auto constant, int) {
    launch(cuda, runs_kernel<round_up(int(constant), 4)>, thread_per(pages), job, books,
           first_channel);
  });
  launch(cuda, carries_kernel, thread_per(ceil_div(pages, kWarp) * slots_for(width)), job, books,
         width, first_channel);
}

}  // namespace kernelyard::splats
