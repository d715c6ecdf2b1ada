// The gradient of blending. A task is a patch, and leaves a record for each Gaussian that it met.
// The records are then added in patch order, so the result does not depend on the threads.
#include <algorithm>
#include <vector>

#include "walk.h"

namespace kernelyard::splats {
namespace {

constexpr int64_t kWaveEntries = 1 << 18;  // bounds the records' memory, but for one longer list

// Returns how many records it left.
template <int kWidth, bool kAbsgrad>
int unblend_patch(const RasterizeBackward job, int number, int first_channel, int* gaussians,
                  Gradients<float, kWidth>* records) {
  const Scene& scene = job.scene;
  const Patch patch = scene.patch(number);
  if (job.is_idle(patch.list)) return 0;
  Unblend<Floats, Ints, kWidth> pixels[kVectors] = {};
  alignas(64) int block_counts[kBlocks] = {};
  for_pixels(scene, patch, [&](int vector, int lane, int64_t pixel) {
    const auto one = job.read<kWidth>(patch, pixel, first_channel);
    auto& lanes = pixels[vector];
    lanes.transmittance[lane] = one.transmittance, lanes.behind[lane] = one.behind;
    lanes.count[lane] = one.count;
    for (int c = 0; c < kWidth; ++c) lanes.grad[c][lane] = one.grad[c];
    block_counts[vector / kBlockVectors] = greater(block_counts[vector / kBlockVectors], one.count);
  });
  const int count = *std::max_element(block_counts, block_counts + kBlocks);
  check_rest(scene, patch.list, count);

  int written = 0;
  for (int left = count; left > 0; left -= kBatch) {
    Visit<kWidth> visits[kBatch];
    const int found =
        prepare(scene, patch, first_channel, left - 1, -1, lesser(kBatch, left), visits);
    for (int i = 0; i < found; ++i) {
      const Visit<kWidth> visit = visits[i];
      unsigned blocks = 0;
      for (int first = 0; first < kBlocks; first += kPixelLanes) {
        blocks |= lane_bits(load(block_counts + first) >= visit.position) << first;
      }
      if (!(blocks &= visit.blocks)) continue;

      Gradients<Floats, kWidth> sums{};
      const auto undo = [&](auto plain) __attribute__((always_inline)) {
        for (; blocks; blocks &= blocks - 1) {
          const int block = __builtin_ctz(blocks);
          for_vectors_in(
              block, visit.splat, [&](int v, Floats dx, Floats dy, Floats power, Floats alpha) {
                auto& lanes = pixels[block * kBlockVectors + v];
                const auto [u, weight] = lanes.template undo<plain>(
                    scene.dialect, visit.splat, visit.color, power, alpha, visit.position);
                sums.add_moments(u, u * dx, u * dx * dx, dy);
                if (kAbsgrad) sums.add_absgrad(visit.splat, u, dx, dy);
                for (int c = 0; c < kWidth; ++c)
                  sums.slot[kColorSlot + c] += weight * lanes.grad[c];
              });
        }
      };
      visit.plain ? undo(std::true_type{}) : undo(std::false_type{});
      Gradients<float, kWidth>& record = records[written];
      for (int slot = 0; slot < sums.kSlots; slot += 4)
        sum_lanes_of_four(sums.slot + slot, record.slot + slot);
      record.finish(scene.dialect, visit.splat);
      gaussians[written++] = visit.gaussian;
    }
  }
  return written;
}

template <int kWidth, bool kAbsgrad>
void run_pass(int threads, const RasterizeBackward& job, int first_channel) {
  constexpr int kSlots = slots_for(kWidth);
  constexpr int kOwnedRun = 64;  // Gaussians; threads own such runs in turn
  const Scene& scene = job.scene;
  Columns targets[kSlots];
  for (int slot = 0; slot < kSlots; ++slot) targets[slot] = job.target(slot, kWidth, first_channel);
  int64_t longest = 0, total = 0;
  for (int patch = 0; patch < scene.patches(); ++patch) {
    const int64_t length = scene.list(patch).length;
    longest = greater(longest, length), total += length;
  }
  const int64_t room = greater(longest, lesser(total, kWaveEntries));
  const Buffer<int> gaussians(room);
  const Buffer<Gradients<float, kWidth>> records(room);
  prefer_huge_pages<Gradients<float, kWidth>>(records, room);
  const unsigned owners = 1u << (31 - __builtin_clz(threads));

  for (int first = 0; first < scene.patches();) {
    std::vector<List> wave;
    for (int64_t used = 0; first + int(wave.size()) < scene.patches(); used += wave.back().length) {
      const int length = scene.list(first + wave.size()).length;
      if (used + length > room) break;
      wave.push_back({int(used), length, false});
    }
    parallel_for(threads, wave.size(), [&](int i) {
      wave[i].length = unblend_patch<kWidth, kAbsgrad>(
          job, first + i, first_channel, gaussians + wave[i].begin, records + wave[i].begin);
    });
    parallel_for(threads, owners, [&](unsigned owner) {
      for (const List& list : wave) {
        for (int i = list.begin; i < list.begin + list.length; ++i) {
          if ((unsigned(gaussians[i]) / kOwnedRun & (owners - 1)) != owner) continue;
#pragma GCC unroll 12
          for (int slot = 0; slot < kSlots; ++slot) {
            if (targets[slot].data) *targets[slot][gaussians[i]] += records[i].slot[slot];
          }
        }
      }
    });
    first += wave.size();
  }
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const RasterizeBackward& job) {
  parallel_ranges(cpu.threads, job.scene.gaussians, 1 << 13, [&](int64_t begin, int64_t end) {
    job.for_results([&](Columns result) { std::fill(result[begin], result[end], 0.f); });
  });
  for_channel_passes(job.scene.channels, [&](auto width, int first_channel) {
    (job.absgrad ? run_pass<width, true> : run_pass<width, false>)(cpu.threads, job, first_channel);
  });
}

template void run(const Host&, const RasterizeBackward&);

}  // namespace kernelyard::splats
