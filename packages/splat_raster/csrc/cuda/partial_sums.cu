// Reducing the partial sums. A warp takes 32 sorted records and sums each Gaussian's run of them.
// The warp in which a run starts adds to the result; those that it runs on into leave a carry, and
// a second kernel adds the carries in order.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include <utility>

#include "kernelyard/reply.cuh"
#include "partial_sums.cuh"

namespace kernelyard::splats {
namespace {

__global__ void lengths_kernel(Scene scene, int64_t* lengths) {
  const int64_t patch = thread_index();
  if (patch > scene.patches()) return;
  lengths[patch] = patch < scene.patches() ? scene.list(patch).length : 0;
}

__global__ void iota_kernel(int* numbers, int count) {
  if (thread_index() < count) numbers[thread_index()] = thread_index();
}

template <int kWidth>
__global__ void sum_runs_kernel(RasterizeBackward job, PartialSums partials, int first_channel) {
  constexpr unsigned kNoGaussian = ~0u;
  const SumTable& table = partials.table;
  const int64_t at = thread_index();
  constexpr int kSlots = slots_for(kWidth);
  const int lane = threadIdx.x % kWarp;
  const auto gaussian_at = [&](int64_t i) {
    return i >= 0 && i < table.records ? partials.sorted_gaussians[i] : kNoGaussian;
  };
  const unsigned gaussian = gaussian_at(at);
  if (__all_sync(kAllLanes, gaussian == kNoGaussian)) return;
  const unsigned starts = __ballot_sync(kAllLanes, gaussian != gaussian_at(at - 1));
  const unsigned starts_so_far = starts << (kWarp - 1 - lane);
  const int before = starts_so_far ? __clz(starts_so_far) : lane;  // earlier lanes of this run
  const bool last = gaussian != kNoGaussian && (lane == kWarp - 1 || starts >> (lane + 1) & 1);
  const int64_t record = gaussian == kNoGaussian ? 0 : partials.sorted_records[at];
  const auto written = gaussian == kNoGaussian
                           ? Pack<uint8_t, kRegions>{}
                           : load_pack<kRegions>(table.written + record * kRegions);

  constexpr int kAtOnce = slots_for(4);  // their loads are in flight together
  for (int first = 0; first < kSlots; first += kAtOnce) {
    float sums[kAtOnce] = {};
#pragma unroll
    for (int n = 0; n < kRegions * kAtOnce; n += 4) {
      const int region = n / kAtOnce, slot = first + n % kAtOnce;
      const float* line = table.sums + (record * kRegions + region) * kSlots;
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
      if (last && starts_so_far && sums[i] != 0)
        add_global(target[gaussian], sums[i]);  // one writer
      if (last && !starts_so_far) partials.carries[at / kWarp * kSlots + first + i] = sums[i];
    }
  }
}

// A thread for each slot of each carry; that of a Gaussian's first carry adds them all.
__global__ void add_carries_kernel(RasterizeBackward job, PartialSums partials, int width,
                                   int first_channel) {
  const int slots = slots_for(width), slot = thread_index() % slots;
  const int64_t first = thread_index() / slots,
                warps = ceil_div(int64_t(partials.table.records), kWarp);
  const Columns target = job.target(slot, width, first_channel);
  if (first == 0 || first >= warps || !target.data) return;
  const unsigned* gaussians = partials.sorted_gaussians;
  const unsigned gaussian = gaussians[first * kWarp];
  if (gaussian >= job.scene.gaussians || gaussians[first * kWarp - 1] != gaussian) return;
  if (first > 1 && gaussians[(first - 1) * kWarp - 1] == gaussian) return;

  constexpr int kAhead = 8;  // loads in flight: a Gaussian that fills the screen has many carries
  float sum = 0;
  for (int64_t warp = first, more = true; more; warp += kAhead) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      more = warp + i < warps && gaussians[(warp + i) * kWarp] == gaussian;
      sum += more ? partials.carries[(warp + i) * slots + slot] : 0.f;
    }
  }
  *target[gaussian] += sum;
}

// CUB's calls are made twice: first to ask how much storage they need.
template <class Algorithm>
void with_temp_storage(const Cuda& cuda, Algorithm algorithm) {
  size_t bytes = 0;
  check(algorithm(nullptr, bytes));
  check(algorithm(std::get<0>(cuda.scratch<char>(greater(bytes, size_t(1)))), bytes));
}

// Gives each patch its own run of records. A user's lists may overlap, and so need more records
// than there are indices.
void number_records(const Cuda& cuda, const Scene& scene, SumTable& table) {
  const int count = scene.patches() + 1;
  int64_t* firsts = std::get<0>(cuda.scratch<int64_t>(count));
  launch(cuda, lengths_kernel, thread_per(count), scene, firsts);
  with_temp_storage(cuda, [&](void* storage, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(storage, bytes, firsts, firsts, count, stream_of(cuda));
  });
  const int64_t records = is_capturing(cuda) ? int64_t(scene.entries) * scene.across * scene.across
                                             : read_back(cuda, firsts + count - 1);
  if (records > kMaxRows) {
    throw std::invalid_argument("ranges: the lists are too long for a deterministic gradient");
  }
  table.first_records = firsts, table.records = records;
}

void sort_records(const Cuda& cuda, int gaussians, PartialSums& partials) {
  const int records = partials.table.records;
  int bits = 1;  // enough for "all ones" to sort last
  while (gaussians >> bits) ++bits;
  cub::DoubleBuffer<unsigned> keys;
  cub::DoubleBuffer<int> values;
  keys.d_buffers[0] = std::exchange(partials.table.gaussians, nullptr);
  std::tie(keys.d_buffers[1], values.d_buffers[0], values.d_buffers[1]) =
      cuda.scratch<unsigned, int, int>(records, records, records);
  launch(cuda, iota_kernel, thread_per(records), values.Current(), records);
  with_temp_storage(cuda, [&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys, values, records, 0, bits,
                                           stream_of(cuda));
  });
  partials.sorted_gaussians = keys.Current(), partials.sorted_records = values.Current();
}

}  // namespace

PartialSums allocate_partial_sums(const Cuda& cuda, const Scene& scene, int width) {
  PartialSums partials;
  SumTable& table = partials.table;
  table.records = scene.entries;
  if (!scene.own_lists()) number_records(cuda, scene, table);
  const int64_t records = table.records, slots = slots_for(width);
  if (!records) return partials;
  std::tie(table.sums, table.written, table.gaussians, partials.carries) =
      cuda.scratch<float, uint8_t, unsigned, float>(records * kRegions * slots, records * kRegions,
                                                    records, ceil_div(records, kWarp) * slots);
  fill_zero(cuda, table.written, records * kRegions);
  check(cudaMemsetAsync(table.gaussians, 0xff, records * sizeof(unsigned), stream_of(cuda)));
  return partials;
}

void reduce_partial_sums(const Cuda& cuda, const RasterizeBackward& job, PartialSums& partials,
                         int width, int first_channel) {
  const int64_t records = partials.table.records;
  if (!records) return;
  // Every pass visits the same entries.
  if (!partials.sorted_records) sort_records(cuda, job.scene.gaussians, partials);
  for_channel_passes(width, [&](auto constant, int) {
    launch(cuda, sum_runs_kernel<round_up(int(constant), 4)>, thread_per(records), job, partials,
           first_channel);
  });
  launch(cuda, add_carries_kernel, thread_per(ceil_div(records, kWarp) * slots_for(width)), job,
         partials, width, first_channel);
}

}  // namespace kernelyard::splats
