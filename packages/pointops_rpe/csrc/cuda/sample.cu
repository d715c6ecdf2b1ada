// Exact farthest-point sampling that takes dozens of samples in one step. A block owns a cloud.
// Each thread owns a leaf, which is a run of neighbouring points, and knows the leaf's box and its
// two points that are farthest from the samples so far.
//
// A leaf's farthest point is a candidate if it beats the runner-up of every leaf, so the candidates
// are the farthest points of the whole cloud. In order, they are the next samples, up to the first
// that an earlier one would bring nearer. The new samples then update only the leaves in reach.
#include "points.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kWarps = 32;
constexpr int kLeaves = kWarps * kWarp;
constexpr int kMinLeafPoints = 4;
constexpr int kLoadsInFlight = 3;  // the points that a lane loads before it uses any

// The farther point has the lower rank, and then the one with the lower index.
__device__ Rank rank_by_distance(float distance, int index) {
  return rank_of(INT32_MAX - __float_as_int(distance), index);
}

__device__ float distance_of(Rank rank) { return __int_as_float(INT32_MAX - int(rank >> 32)); }

// The ranks of the two farthest points of a leaf.
struct Farthest {
  Rank best = kNoRank, second = kNoRank;
  float at[3] = {};  // the coordinates of the best

  __device__ void add(Rank rank, const Point& point) {
    second = lesser(second, greater(rank, best));
    if (rank >= best) return;
    best = rank;
    for (int a = 0; a < 3; ++a) at[a] = point.at[a];
  }

  __device__ Farthest over_warp() const {
    Farthest all;
    all.best = warp_best(best), all.second = warp_best(best == all.best ? second : best);
    const int holder = __ffs(__ballot_sync(kAllLanes, best == all.best)) - 1;
    for (int a = 0; a < 3; ++a) all.at[a] = __shfl_sync(kAllLanes, at[a], holder);
    return all;
  }
};

// The whole warp updates one leaf's distances for the samples whose bits are set in `hits`.
__device__ Farthest update_leaf(const Point* __restrict__ points, float* __restrict__ nearest,
                                int count, const Point* samples, unsigned hits) {
  Farthest farthest;
  for (int first = threadIdx.x % kWarp; first < count; first += kLoadsInFlight * kWarp) {
    Point own[kLoadsInFlight];
    float distances[kLoadsInFlight];
#pragma unroll
    for (int n = 0; n < kLoadsInFlight; ++n) {
      const int i = lesser(first + n * kWarp, count - 1);
      own[n] = points[i], distances[n] = first + n * kWarp < count ? nearest[i] : 0;
    }
    for (unsigned remaining = hits; remaining; remaining &= remaining - 1) {
      const Point sample = samples[__ffs(remaining) - 1];
#pragma unroll
      for (int n = 0; n < kLoadsInFlight; ++n) {
        distances[n] = lesser(distances[n], distance(sample.at, own[n].at));
      }
    }
#pragma unroll
    for (int n = 0; n < kLoadsInFlight; ++n) {
      if (first + n * kWarp >= count) break;
      nearest[first + n * kWarp] = distances[n];
      farthest.add(rank_by_distance(distances[n], own[n].index), own[n]);
    }
  }
  return farthest.over_warp();
}

// `nearest` holds the squared distance from each point to its nearest sample.
__global__ void __launch_bounds__(kLeaves)
    sample_kernel(const Point* points, float* nearest, const Cloud* clouds, int* samples) {
  __shared__ Point candidates[kLeaves], chosen[kLeaves];
  __shared__ Rank ranks[kLeaves], runners_up[kWarps];
  __shared__ int candidate_count, first_blocked;
  const Cloud cloud = clouds[blockIdx.x];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int leaf_size =
      greater<int>(kMinLeafPoints, ceil_div(int64_t(cloud.end) - cloud.begin, kLeaves));
  const auto start_of = [&](int leaf) {
    return int(lesser<int64_t>(cloud.begin + int64_t(leaf) * leaf_size, cloud.end));
  };
  if (cloud.first_result == cloud.end_result) return;

  Box box;
  Farthest farthest;
  for (int i = start_of(threadIdx.x), end = start_of(threadIdx.x + 1); i < end; ++i) {
    const Point point = points[i];
    nearest[i] = INFINITY;
    box.add(point.at, point.at), farthest.add(rank_by_distance(INFINITY, point.index), point);
  }
  const Box warp_box = box.over_warp();
  if (threadIdx.x == 0) candidate_count = 0;

  int done = cloud.first_result;
  while (done < cloud.end_result) {
    // 1. Collect the candidates.
    if (const Rank rank = warp_best(farthest.second); lane == 0) runners_up[warp] = rank;
    __syncthreads();
    if (farthest.best < warp_best(runners_up[lane])) {
      const int place = atomicAdd(&candidate_count, 1);
      candidates[place] = {{farthest.at[0], farthest.at[1], farthest.at[2]}, int(farthest.best)};
      ranks[place] = farthest.best;
    }
    if (threadIdx.x == 0) first_blocked = cloud.end_result - done;
    __syncthreads();

    // 2. Sort them into `chosen`, and find the first that one ahead of it would bring nearer.
    const int count = candidate_count;
    for (int i = warp; i < count; i += kWarps) {
      const Point own = candidates[i];
      const float reach = distance_of(ranks[i]);
      int place = 0;
      bool blocked = reach == 0;
      for (int first = 0; first < count; first += kWarp) {
        const bool ahead = first + lane < count && ranks[first + lane] < ranks[i];
        place += __popc(__ballot_sync(kAllLanes, ahead));
        blocked |= ahead && distance(candidates[first + lane].at, own.at) < reach;
      }
      if (blocked) atomicMin(&first_blocked, place);
      if (lane == 0) chosen[place] = own;
    }
    __syncthreads();

    // 3. Write the samples before that one, and update the leaves that they reach.
    const int taken = lesser(count, first_blocked);
    if (!taken) break;
    if (threadIdx.x == 0) candidate_count = 0;
    if (int(threadIdx.x) < taken) samples[done + threadIdx.x] = chosen[threadIdx.x].index;
    done += taken;
    for (int first = 0; first < taken; first += kWarp) {
      const float reach = distance_of(farthest.best);
      const float warp_reach = __int_as_float(warp_max(__float_as_int(reach)));
      const bool near =
          first + lane < taken && distance(chosen[first + lane].at, warp_box) < warp_reach;
      unsigned hits = 0;
      for (unsigned remaining = __ballot_sync(kAllLanes, near); remaining;
           remaining &= remaining - 1) {
        if (distance(chosen[first + __ffs(remaining) - 1].at, box) < reach)
          hits |= remaining & -remaining;
      }
      for (unsigned remaining = __ballot_sync(kAllLanes, hits); remaining;
           remaining &= remaining - 1) {
        const int owner = __ffs(remaining) - 1, begin = start_of(warp * kWarp + owner);
        const Farthest updated =
            update_leaf(points + begin, nearest + begin, start_of(warp * kWarp + owner + 1) - begin,
                        chosen + first, __shfl_sync(kAllLanes, hits, owner));
        if (lane == owner) farthest = updated;
      }
    }
  }
  // If more samples are wanted, every point is at distance 0, and the lowest index wins the tie.
  for (int64_t i = done + int64_t(threadIdx.x); i < cloud.end_result; i += kLeaves) {
    samples[i] = cloud.begin;
  }
}

}  // namespace

void run(const Cuda& cuda, const Sample& job) {
  const Box extent = checked_extent(cuda, "xyz", job.xyz, job.points());
  if (!job.results()) return;
  const Cloud* clouds = upload(cuda, job.clouds);
  const Point* points = sort_points(cuda, job.xyz, job.points(), extent, clouds, job.clouds.size());
  const auto [nearest] = cuda.scratch<float>(job.points());
  launch(cuda, sample_kernel, {int64_t(job.clouds.size()), kLeaves}, points, nearest, clouds,
         job.samples);
}

}  // namespace kernelyard::pointops
