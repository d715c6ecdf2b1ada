// Exact farthest-point sampling on the whole GPU, which finds its samples out of order.
//
// A point's reach is its distance to the nearest sample so far. If no point within its reach is
// farther from the samples than it is, then nothing can bring it nearer before its turn comes: it
// is a sample, and keeps that reach. So each round takes many such points at once, and brings the
// points within their reach nearer. Sorting the samples by reach then gives their order.
//
// A warp owns a leaf of 32 neighbouring points, and offers its farthest in each round. A block owns
// a group of 32 leaves.
#include <cooperative_groups.h>

#include "points.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kGroupPoints = kWarp * kWarp;
constexpr int kFewHits = 6;  // among 32 winners

// The farther point has the lower rank, and then the one with the lower index.
__device__ Rank rank_by_reach(float reach, int index) {
  return rank_of(INT32_MAX - __float_as_int(reach), index);
}

__device__ float reach_of(Rank rank) { return __int_as_float(INT32_MAX - int(rank >> 32)); }

// The box of a leaf or a group, and the rank of its farthest point that is not yet a sample.
struct alignas(16) Bound {
  Box box;
  Rank best;
};

// A sample of the current round.
struct Winner {
  float at[3];
  Rank rank;
};

// A point's reach once the winner is a sample. If it is the winner, its reach is negated.
__device__ float reach_after(const Winner& winner, const Point& point, float reach) {
  const float gap = distance(winner.at, point.at), limit = reach_of(winner.rank);
  // A point beyond the winner's reach may be an earlier sample, and must keep its own.
  return fminf(reach, point.index == int(winner.rank) ? -limit : gap < limit ? gap : INFINITY);
}

struct Group {
  int cloud;
  int first_of_cloud, end_of_cloud;  // among the groups
};

// What a round has done in one cloud.
struct Progress {
  int winners = 0;
  int settled = 0;      // the samples up to `best`, before which no later one can come
  Rank best = kNoRank;  // of the winners, which is the best of all points that were left
};

// Reaches are squared. All of these are on the device.
struct Sampler {
  const Point* points;
  const Cloud* clouds;
  const Group* groups;
  int group_count;
  float* reaches;       // of each point; a sample's is negated
  Bound* leaf_bounds;   // [groups, 32]
  Bound* group_bounds;  // [groups]
  Winner* winners;      // [groups, 32]; a cloud's list starts at its first group
  Progress* progress;   // [clouds, 2], for even and odd rounds
  int* last_busy_round;
  uint64_t* keys;  // for each point of the batch, its cloud and then its place among the samples

  // Where this lane's point of a leaf is. It may be past the cloud's end.
  __device__ int64_t place_of(const Group& group, int number, int leaf) const {
    return clouds[group.cloud].begin + int64_t(number - group.first_of_cloud) * kGroupPoints +
           leaf * kWarp + threadIdx.x % kWarp;
  }

  // Writes the bounds of a block's leaves and of its group, given each warp's own.
  __device__ void publish(int number, const Bound& own) const {
    __shared__ Rank ranks[kWarp];
    if (threadIdx.x % kWarp == 0) {
      leaf_bounds[int64_t(number) * kWarp + threadIdx.x / kWarp] = own;
      ranks[threadIdx.x / kWarp] = own.best;
    }
    __syncthreads();
    const Rank best = warp_best(ranks[threadIdx.x % kWarp]);
    if (threadIdx.x == 0) group_bounds[number].best = best;
  }

  __device__ void start(int number) const {
    const Group group = groups[number];
    const int64_t place = place_of(group, number, threadIdx.x / kWarp);
    Bound own{{}, kNoRank};
    if (place < clouds[group.cloud].end) {
      const Point point = points[place];
      reaches[place] = INFINITY;
      own.box.add(point.at, point.at), own.best = rank_by_reach(INFINITY, point.index);
    }
    publish(number, {own.box.over_warp(), warp_best(own.best)});
    const Box box = leaf_bounds[int64_t(number) * kWarp + threadIdx.x % kWarp].box.over_warp();
    if (threadIdx.x == 0) {
      group_bounds[number].box = box;
      if (number == group.first_of_cloud) progress[2 * int64_t(group.cloud)] = {};
      if (number == 0) *last_busy_round = -1;
    }
    __syncthreads();
  }

  // A bit for each lane whose bound could hold a point that stops `own` from being a sample.
  __device__ static unsigned threats(const Winner& own, const Bound& bound) {
    const bool near = distance(own.at, bound.box) < reach_of(own.rank);
    return __ballot_sync(kAllLanes, near && bound.best < own.rank);
  }

  // Whether group `number` has a point that is within the reach of `own`, and ranks before it.
  __device__ bool beats(const Group& group, int number, const Winner& own) const {
    unsigned leaves = threats(own, leaf_bounds[int64_t(number) * kWarp + threadIdx.x % kWarp]);
    for (; leaves; leaves &= leaves - 1) {
      const int64_t place = place_of(group, number, __ffs(leaves) - 1);
      bool better = false;
      if (place < clouds[group.cloud].end) {
        const Point point = points[place];
        const float reach = reaches[place];
        better = reach > 0 && rank_by_reach(reach, point.index) < own.rank &&
                 distance(own.at, point.at) < reach_of(own.rank);
      }
      if (__any_sync(kAllLanes, better)) return true;
    }
    return false;
  }

  // Each warp lists its leaf's farthest point, if that is a sample.
  __device__ void choose(int number, int round) const {
    const Group group = groups[number];
    const Cloud cloud = clouds[group.cloud];
    const int lane = threadIdx.x % kWarp, leaf = threadIdx.x / kWarp;
    Progress* both = progress + 2 * int64_t(group.cloud);
    if (round) {
      const Progress last = both[(round - 1) % 2];
      if (!last.winners || last.settled >= cloud.end_result - cloud.first_result) return;
    }
    Winner own{{}, leaf_bounds[int64_t(number) * kWarp + leaf].best};
    if (reach_of(own.rank) == 0) return;
    const Point point = points[lesser<int64_t>(place_of(group, number, leaf), cloud.end - 1)];
    const int holder = __ffs(__ballot_sync(kAllLanes, point.index == int(own.rank))) - 1;
    for (int a = 0; a < 3; ++a) own.at[a] = __shfl_sync(kAllLanes, point.at[a], holder);

    if (beats(group, number, own)) return;  // its own group is the likeliest to
    for (int first = group.first_of_cloud; first < group.end_of_cloud; first += kWarp) {
      const bool other = first + lane < group.end_of_cloud && first + lane != number;
      unsigned near = threats(own, other ? group_bounds[first + lane] : Bound{{}, kNoRank});
      for (; near; near &= near - 1) {
        if (beats(group, first + __ffs(near) - 1, own)) return;
      }
    }
    if (lane) return;
    Progress& now = both[round % 2];
    winners[int64_t(group.first_of_cloud) * kWarp + atomicAdd(&now.winners, 1)] = own;
    atomicMin(reinterpret_cast<long long*>(&now.best), own.rank);
    *last_busy_round = round;
  }

  // Brings a group's points nearer. The block finds the winners that reach the group, and each warp
  // then those that reach its leaf.
  __device__ void update(int number, int round) const {
    __shared__ Winner near[kGroupPoints];
    __shared__ int near_count;
    const Group group = groups[number];
    const int lane = threadIdx.x % kWarp, leaf = threadIdx.x / kWarp;
    Progress* both = progress + 2 * int64_t(group.cloud);
    Progress& now = both[round % 2];
    if (number == group.first_of_cloud && threadIdx.x == 0) both[(round + 1) % 2] = {};
    const int count = now.winners;
    if (!count) return;

    const Winner* listed = winners + int64_t(group.first_of_cloud) * kWarp;
    const auto reaches_box = [&](const Winner& winner, const Box& box) {
      return distance(winner.at, box) < reach_of(winner.rank);
    };
    const int64_t place = place_of(group, number, leaf);
    const bool present = place < clouds[group.cloud].end;
    const Point point = present ? points[place] : Point{{}, -1};
    float reach = present ? reaches[place] : 0;
    const Box leaf_box = leaf_bounds[int64_t(number) * kWarp + leaf].box;
    const Box group_box = group_bounds[number].box;
    for (int first = 0; first < count; first += kGroupPoints) {
      if (threadIdx.x == 0) near_count = 0;
      __syncthreads();
      if (const int i = first + threadIdx.x; i < count && reaches_box(listed[i], group_box)) {
        near[atomicAdd(&near_count, 1)] = listed[i];
      }
      __syncthreads();
      for (int at = 0; at < near_count; at += kWarp) {
        const bool hit = at + lane < near_count && reaches_box(near[at + lane], leaf_box);
        unsigned hits = __ballot_sync(kAllLanes, hit);
        // A leaf at a jump of the Morton curve has a box that most winners reach. Going through
        // them all without a branch is then quicker than picking them out.
        if (__popc(hits) > kFewHits && at + kWarp <= near_count) {
#pragma unroll 8
          for (int i = 0; i < kWarp; ++i) reach = reach_after(near[at + i], point, reach);
        } else {
          for (; hits; hits &= hits - 1)
            reach = reach_after(near[at + __ffs(hits) - 1], point, reach);
        }
      }
      __syncthreads();
    }
    if (present) reaches[place] = reach;
    publish(number, {leaf_box, warp_best(reach > 0 ? rank_by_reach(reach, point.index) : kNoRank)});
    const int settled =
        __syncthreads_count(reach < 0 && rank_by_reach(-reach, point.index) <= now.best);
    if (threadIdx.x == 0 && settled) atomicAdd(&now.settled, settled);
  }

  // A stable sort of these keys puts each cloud's samples first, in their order.
  __device__ void write_keys(int number) const {
    const Group group = groups[number];
    const int64_t place = place_of(group, number, threadIdx.x / kWarp);
    if (place >= clouds[group.cloud].end) return;
    const Rank rank = reaches[place] < 0 ? rank_by_reach(-reaches[place], 0) : kNoRank;
    keys[points[place].index] = uint64_t(group.cloud) << 31 | rank >> 32;
  }
};

// All blocks run at once, and wait for each other between the halves of a round.
__global__ void __launch_bounds__(kGroupPoints) rounds_kernel(const __grid_constant__ Sampler job) {
  const auto for_groups = [&](auto&& step) {
    for (int number = blockIdx.x; number < job.group_count; number += gridDim.x) step(number);
  };
  const auto grid = cooperative_groups::this_grid();
  for_groups([&](int number) { job.start(number); });
  for (int round = 0;; ++round) {
    grid.sync();
    for_groups([&](int number) { job.choose(number, round); });
    grid.sync();
    if (*job.last_busy_round != round) break;
    for_groups([&](int number) { job.update(number, round); });
  }
  for_groups([&](int number) { job.write_keys(number); });
}

__global__ void samples_kernel(const Cloud* clouds, int cloud_count, Sorted<uint64_t> sorted,
                               int count, int* samples) {
  const int64_t i = thread_index();
  if (i >= count) return;
  const Cloud cloud =
      clouds[first_where(0, cloud_count, [&](int n) { return clouds[n].end_result > i; })];
  const int64_t place = cloud.begin + i - cloud.first_result;
  // Once the samples run out, every point is at distance 0, and the lowest index wins the tie.
  const bool found = place < cloud.end && (sorted.keys[place] & INT32_MAX) != INT32_MAX;
  samples[i] = found ? sorted.sources[place] : cloud.begin;
}

std::vector<Group> groups_of(const std::vector<Cloud>& clouds) {
  std::vector<Group> groups;
  for (int number = 0; number < int(clouds.size()); ++number) {
    const int count = ceil_div(int64_t(clouds[number].end) - clouds[number].begin, kGroupPoints);
    const int first = groups.size();
    groups.insert(groups.end(), count, {number, first, first + count});
  }
  return groups;
}

}  // namespace

void run(const Cuda& cuda, const Sample& job) {
  require_finite(cuda, "xyz", job.xyz, job.points());
  if (!job.results()) return;
  const std::vector<Group> groups = groups_of(job.clouds);
  const int cloud_count = job.clouds.size();
  const int64_t leaves = groups.size() * kWarp;
  Sampler sampler{};
  sampler.clouds = upload(cuda, job.clouds);
  sampler.groups = upload(cuda, groups), sampler.group_count = groups.size();
  sampler.points = sort_points(cuda, job.xyz, job.points(), sampler.clouds, cloud_count);
  std::tie(sampler.reaches, sampler.leaf_bounds, sampler.group_bounds, sampler.winners,
           sampler.progress, sampler.last_busy_round, sampler.keys) =
      cuda.scratch<float, Bound, Bound, Winner, Progress, int, uint64_t>(
          job.points(), leaves, groups.size(), leaves, 2 * job.clouds.size(), 1, job.points());
  void* arguments[] = {&sampler};
  check(cudaLaunchCooperativeKernel(rounds_kernel,
                                    lesser(sampler.group_count, multiprocessors(cuda)),
                                    kGroupPoints, arguments, 0, stream_of(cuda)));
  launch(cuda, samples_kernel, thread_per(job.results()), sampler.clouds, cloud_count,
         sort_keys(cuda, sampler.keys, job.points(), 31 + bits_below(cloud_count)), job.results(),
         job.samples);
}

}  // namespace kernelyard::pointops
