// Neighbours. The sorted points of the whole batch lie under one tree of boxes, 32 children to a
// node. A warp has a query, and descends nearest first with a lane to each child. The lanes also
// hold the best 32 so far, in order; for more than that, the warp descends again for the next 32.
#include <utility>

#include "points.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kWarps = 4;
constexpr int kLevelBits = 5, kMaxLevels = 6;

struct alignas(16) Node {
  Box box;
  int least_index;
};

struct Tree {
  const Point* points;
  Node* levels[kMaxLevels];  // from the leaves up, to a level of at most 32
  int top;
};

// A warp makes a node of points, or of the nodes below.
__global__ void build_kernel(const Point* points, const Node* below, int count, Node* nodes) {
  const int64_t i = thread_index();
  Node own{{}, INT32_MAX};
  if (i < count && below) own = below[i];
  if (i < count && !below)
    own.box.add(points[i].at, points[i].at), own.least_index = points[i].index;
  const Node all{own.box.of_warp(), -warp_max(-own.least_index)};
  if (i < count && i % kWarp == 0) nodes[i / kWarp] = all;
}

struct Queries {
  const float* xyz;
  int count;
  const Cloud* clouds;
  int cloud_count, width;
  bool by_index;
  float reach;
  int* indices;
  float* distances;

  __device__ Rank rank(float distance, int index) const {
    if (!by_index) return rank_of(__float_as_int(distance), index);
    return distance < reach ? rank_of(index, __float_as_int(distance)) : kNoRank;
  }
};

__global__ void __launch_bounds__(kWarps* kWarp)
    search_kernel(const __grid_constant__ Tree tree, const Queries job) {
  __shared__ Rank waiting[kMaxLevels][kWarps * kWarp];  // the best that each open child could hold
  const int64_t query = thread_index() / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (query >= job.count) return;
  const Cloud cloud = job.clouds[first_where(
      0, job.cloud_count, [&](int n) { return job.clouds[n].end_result > query; })];
  const float at[] = {job.xyz[3 * query], job.xyz[3 * query + 1], job.xyz[3 * query + 2]};
  const auto in_cloud = [&](int64_t item, int bits) {
    return item << bits < cloud.end && (item + 1) << bits > cloud.begin && cloud.begin < cloud.end;
  };
  const auto open = [&](int level, int parent) {
    const int child = parent * kWarp + lane;
    Rank bound = kNoRank;
    if (in_cloud(child, kLevelBits * (level + 1))) {
      const Node node = tree.levels[level][child];
      bound = job.rank(distance(at, node.box), node.least_index);
    }
    waiting[level][threadIdx.x] = bound;
  };

  Rank taken = -1;  // the last of the descent before
  for (int64_t first = 0; first < job.width; first += kWarp) {
    const int last = lesser<int64_t>(kWarp, job.width - first) - 1;
    Rank own = kNoRank, worst = kNoRank;
    open(tree.top, 0);
    for (int level = tree.top, node = 0; level <= tree.top && taken != kNoRank;) {
      const Rank bound = waiting[level][threadIdx.x], best = warp_best(bound);
      if (best >= worst) {
        ++level, node /= kWarp;
        continue;
      }
      const int child = node * kWarp + __ffs(__ballot_sync(kAllLanes, bound == best)) - 1;
      if (bound == best) waiting[level][threadIdx.x] = kNoRank;
      if (level) {
        open(--level, node = child);
        continue;
      }
      Rank rank = kNoRank;
      if (const int64_t i = int64_t(child) * kWarp + lane; in_cloud(i, 0)) {
        const Point point = tree.points[i];
        rank = job.rank(distance(at, point.at), point.index);
        if (rank <= taken) rank = kNoRank;
      }
      for (Rank next; (next = warp_best(rank)) < worst;) {
        if (rank == next) rank = kNoRank;
        const Rank before = __shfl_up_sync(kAllLanes, own, 1);
        if (own > next) own = lane && before > next ? before : next;
        worst = __shfl_sync(kAllLanes, own, last);
      }
    }
    taken = worst;
    if (lane > last) continue;
    const int major = own >> 32, minor = own;
    const int64_t place = query * job.width + first + lane;
    job.indices[place] = own == kNoRank ? -1 : job.by_index ? major : minor;
    job.distances[place] = own == kNoRank ? -1 : __int_as_float(job.by_index ? minor : major);
  }
}

Tree build_tree(const Cuda& cuda, const Point* points, int count) {
  Tree tree{points, {}, -1};
  Node* next = std::get<0>(cuda.scratch<Node>(count / (kWarp - 1) + kMaxLevels));
  do {
    const Node* below = tree.top < 0 ? nullptr : tree.levels[tree.top];
    launch(cuda, build_kernel, thread_per(count), points, below, count, next);
    count = ceil_div(int64_t(count), kWarp);
    tree.levels[++tree.top] = std::exchange(next, next + count);
  } while (count > kWarp);
  return tree;
}

}  // namespace

void run(const Cuda& cuda, const Search& job) {
  const Box extent = checked_extent(cuda, "xyz", job.xyz, job.points());
  if (job.queries != job.xyz || job.results() > job.points()) {
    checked_extent(cuda, "new_xyz", job.queries, job.results());
  }
  if (!job.results() || !job.width) return;
  const Cloud* clouds = upload(cuda, job.clouds);
  const int cloud_count = job.clouds.size();
  const Point* points = sort_points(cuda, job.xyz, job.points(), extent, clouds, cloud_count);
  const Queries queries{job.queries,  job.results(), clouds,      cloud_count,  job.width,
                        job.by_index, job.reach,     job.indices, job.distances};
  launch(cuda, search_kernel, {ceil_div(int64_t(job.results()), kWarps), kWarps * kWarp},
         build_tree(cuda, points, job.points()), queries);
}

}  // namespace kernelyard::pointops
