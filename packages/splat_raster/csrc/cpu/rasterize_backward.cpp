// The gradient of blending. A task is a tile, and leaves a record for each Gaussian that it met.
// The records are then added in tile order, so the result does not depend on the threads.
#include <algorithm>
#include <vector>

#include "walk.h"

namespace kernelyard::splats {
namespace {

template <int kWidth, bool kAbsgrad>
struct Record {
  int gaussian;
  Gradients<float, kWidth, kAbsgrad> gradients;
};

template <int kWidth, bool kAbsgrad>
auto unblend_tile(const RasterizeBackward& job, int number, int first_channel) {
  const Scene scene = job.scene;
  const Tile tile = scene.tile(number);
  std::vector<Record<kWidth, kAbsgrad>> records;
  Unblend<Floats, Ints, kWidth> pixels[kVectors];
  alignas(64) int block_counts[kBlocks] = {};
  for_pixels(scene, tile, [&](int vector, int lane, int64_t pixel) {
    const auto one = job.read<kWidth>(tile, pixel, first_channel);
    auto& lanes = pixels[vector];
    lanes.transmittance[lane] = one.transmittance, lanes.behind[lane] = one.behind;
    lanes.count[lane] = one.count;
    for (int c = 0; c < kWidth; ++c) lanes.grad[c][lane] = one.grad[c];
    block_counts[vector / kBlockVectors] = greater(block_counts[vector / kBlockVectors], one.count);
  });
  const int count = *std::max_element(block_counts, block_counts + kBlocks);
  check_rest(scene, tile, count);

  for (int position = count - 1; position >= 0; --position) {
    prefetch(scene, tile, position - kPrefetchDistance);
    const int gaussian = tile.list[position];
    if (!scene.accepts(gaussian)) continue;
    const Entry<kWidth> entry = scene.read<kWidth>(gaussian, first_channel);
    const Splat splat = entry.splat.prepared(scene.dialect, tile.left, tile.top);
    unsigned blocks = 0;
    for (int first = 0; first < kBlocks; first += kPixelLanes) {
      blocks |= lane_bits(load(block_counts + first) > position) << first;
    }
    blocks &= blocks_reached(splat);
    if (!blocks) continue;

    Gradients<Floats, kWidth, kAbsgrad> sums{};
    for_vectors_in(blocks, splat,
                   [&](int vector, Floats dx, Floats dy, Floats exponent, Floats falloff) {
                     pixels[vector].undo(scene.dialect, splat, entry.color, dx, dy, exponent,
                                         falloff, position + 1, sums);
                   });
    Record<kWidth, kAbsgrad> record{gaussian, {}};
    for (int slot = 0; slot < sums.kSlots; ++slot)
      record.gradients.slot[slot] = sum_lanes(sums.slot[slot]);
    record.gradients.finish(scene.dialect, splat);
    records.push_back(record);
  }
  return records;
}

template <int kWidth, bool kAbsgrad>
void run_pass(int threads, const RasterizeBackward& job, int first_channel) {
  constexpr int kSlots = Gradients<float, kWidth, kAbsgrad>::kSlots;
  std::vector<std::vector<Record<kWidth, kAbsgrad>>> tiles(job.scene.screen.tiles());
  parallel_for(threads, tiles.size(), [&](int tile) {
    tiles[tile] = unblend_tile<kWidth, kAbsgrad>(job, tile, first_channel);
  });

  RasterizeBackward::Target targets[kSlots];
  for (int slot = 0; slot < kSlots; ++slot) targets[slot] = job.target(slot, kWidth, first_channel);
  // Each thread owns a range of the Gaussians.
  parallel_parts(threads, job.scene.gaussians, threads, [&](int, int64_t begin, int64_t end) {
    if (first_channel == 0) {
      job.for_results(
          [&](float* data, int size) { std::fill(data + begin * size, data + end * size, 0.f); });
    }
    for (const auto& records : tiles) {
      for (const auto& [gaussian, gradients] : records) {
        if (!in_range(gaussian - begin, end - begin)) continue;
        for (int slot = 0; slot < kSlots; ++slot) {
          const auto [base, stride] = targets[slot];
          if (base) base[int64_t(gaussian) * stride] += gradients.slot[slot];
        }
      }
    }
  });
}

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const RasterizeBackward& job) {
  for_channel_passes(job.scene.channels, [&](auto width, int first_channel) {
    (job.absgrad ? run_pass<width, true> : run_pass<width, false>)(cpu.threads, job, first_channel);
  });
}

template void run(const Host&, const RasterizeBackward&);

}  // namespace kernelyard::splats
