// Projection for inference. A thread takes a Gaussian at a time, and writes nothing for one that is
// culled. A block counts its Gaussians' tiles in shared memory, and then claims its places in each
// list with one atomic.
#include "inference.cuh"

namespace kernelyard::splats::inference {
namespace {

constexpr int kUsualDegree = 3, kUsualFloats = floats_for(kUsualDegree);

// kWholeRows says that a row is kUsualFloats in one tensor, and so can be read in wide loads.
template <bool kWholeRows>
__device__ __forceinline__ Float3 color_of(const Stage& stage, int64_t row, Float3 line) {
  const Columns head = stage.given.colors.head, rest = stage.given.colors.rest;
  const int degree = kWholeRows ? kUsualDegree : stage.rules.degree;
  const float* first = head.data + row * head.stride;
  if (degree == kPlainColors) return Float3::at(first);
  const LineOfSight sight(degree, line);
  Float3 sum{};
  if constexpr (kWholeRows) {
    float coefficients[kUsualFloats];
#pragma unroll
    for (int i = 0; i < kUsualFloats; i += 4) {
      const float4 four = __ldg(reinterpret_cast<const float4*>(first + i));
      memcpy(coefficients + i, &four, sizeof four);
    }
    sum = sight.color(coefficients);
  } else {
    const float* second = rest.data + row * rest.stride - head.stride;
    for_harmonics(degree, sight.direction, [&](int k, float factor, float value, Float3) {
      sum += Float3::at((3 * k < head.stride ? first : second) + 3 * k) * (factor * value);
    });
  }
  const auto finish = [](float value) { return value < -0.5f ? 0 : value + 0.5f; };  // NaN stays
  return {finish(sum.x), finish(sum.y), finish(sum.z)};
}

__device__ __forceinline__ Record record_of(const Projected& projected, Float3 color) {
  constexpr float kFlattest = 1e-30f;  // rounding can leave a long splat's conic indefinite
  const Splat splat = Splats::Given{projected.mean, projected.shape}.splat(Dialect{});
  const float per_ux = rsqrtf(greater(splat.xx, kFlattest)), uy = 0.5f * splat.xy * per_ux;
  return {splat.x,
          splat.y,
          reciprocal(per_ux),
          uy,
          sqrtf(greater(splat.yy - uy * uy, kFlattest)),
          projected.color_and_depth.at[3],
          __floats2half2_rn(splat.level - kOctavesDown, color.z / kWeightScale),
          __floats2half2_rn(color.x / kWeightScale, color.y / kWeightScale)};
}

__device__ __forceinline__ Key key_of(float depth, int row) {
  const uint32_t bits = __float_as_uint(depth + 0.f);  // -0 ties with 0
  return make_key(bits >> 31 ? ~bits : bits | 1u << 31, row);
}

template <bool kWholeRows>
__global__ void __launch_bounds__(Shares::kThreads, Shares::kBlocksPerMultiprocessor)
    project_and_count_kernel(Stage stage, int image, Shares shares, Record* records) {
  extern __shared__ int counts[];
  __shared__ int visible_count;
  __shared__ Float3 eye;
  stage.screen.tile = kTile, stage.clip_matrices = nullptr;  // as they are, but now constants
  const int tiles = stage.screen.columns * stage.screen.rows, lane = threadIdx.x % kWarp;
  for (int tile = threadIdx.x; tile < tiles; tile += Shares::kThreads) counts[tile] = 0;
  if (threadIdx.x == 0) visible_count = 0, eye = stage.pose(image).inverse().position;
  __syncthreads();

  const int set = image / stage.cameras;
  const int64_t first_color = int64_t(stage.colors_per_camera ? image : set) * stage.count;
  // Large Gaussians often come together, so neighbouring runs of 32 go to different blocks.
  for (unsigned first = (threadIdx.x / kWarp * gridDim.x + blockIdx.x) * kWarp; first < stage.count;
       first += gridDim.x * Shares::kThreads) {
    const int row = lesser<unsigned>(first + lane, stage.count - 1);
    const Gaussian gaussian = stage.gaussian(int64_t(set) * stage.count + row);
    const Projected splat = Project{stage}.place(gaussian, image);
    const Footprint box = Footprint::around(stage.screen, splat.mean.x, splat.mean.y, splat.radii.x,
                                            splat.radii.y, false);
    const bool is_visible = first + lane < stage.count && box.size();
    const unsigned visible_lanes = __ballot_sync(kAllLanes, is_visible);
    if (!visible_lanes) continue;
    int place = lane ? 0 : atomicAdd(&visible_count, __popc(visible_lanes));
    place = __shfl_sync(kAllLanes, place, 0) + __popc(visible_lanes & ((1u << lane) - 1));

    Visible own{};
    if (is_visible) {
      own = {key_of(splat.color_and_depth.at[3], row),
             {uint16_t(box.left), uint16_t(box.top), uint16_t(box.columns), uint16_t(box.rows)}};
      shares.visible[int64_t(blockIdx.x) * shares.rows + place] = own;
      const Float3 color = color_of<kWholeRows>(stage, first_color + row, gaussian.mean - eye);
      store_wide(records + row, record_of(splat, color));
    }
    for_tiles(own, stage.screen.columns, [&](int tile, Key) { atomicAdd(counts + tile, 1); });
  }
  __syncthreads();

  if (threadIdx.x == 0) shares.visible_counts[blockIdx.x] = visible_count;
#pragma unroll 4
  for (int tile = threadIdx.x; tile < tiles; tile += Shares::kThreads) {
    const int count = counts[tile];
    shares.offsets[blockIdx.x * tiles + tile] = count ? atomicAdd(shares.lengths + tile, count) : 0;
  }
}

}  // namespace

void project(const Cuda& cuda, const Stage& stage, int image, const Shares& shares,
             Record* records) {
  const int tiles = stage.screen.columns * stage.screen.rows;
  const bool whole_rows =
      stage.rules.degree == kUsualDegree && stage.given.colors.head.stride == kUsualFloats;
  fill_zero(cuda, shares.lengths, tiles);
  launch(cuda, whole_rows ? project_and_count_kernel<true> : project_and_count_kernel<false>,
         shares.grid(tiles), stage, image, shares, records);
}

}  // namespace kernelyard::splats::inference
