// Finds neighbours. The sorted points of the whole batch lie under one tree of boxes, with 32
// children to a node. A warp owns a query and descends nearest first, with a lane for each child.
// The lanes also hold the best 32 points so far, in order. If more are wanted, the warp descends
// again for the next 32.
#include <utility>

#include "points.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kWarps = 4;
constexpr int kLevelBits = 5;  // a node has 2^5 children
constexpr int kMaxLevels = 6;

struct alignas(16) Node {
  Box box;
  int least_index;
};

struct Tree {
  const Point* points;
  Node* levels[kMaxLevels];  // from the leaves up, to a level of at most 32
  int top;
};

// Each warp makes one node, from 32 nodes of the level `below`, or from 32 points if that is null.
__global__ void build_kernel(const Point* points, const Node* below, int count, Node* nodes) {
  const int64_t i = thread_index();
  Node own{{}, INT32_MAX};
  if (i < count && below) own = below[i];
  if (i < count && !below)
    own.box.add(points[i].at, points[i].at), own.least_index = points[i].index;
  const Node all{own.box.over_warp(), -warp_max(-own.least_index)};
  if (i < count && i % kWarp == 0) nodes[i / kWarp] = all;
}

// The fields of Search that the kernel reads, with `clouds` on the device.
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
  // For the open node of each level, the best rank that each child not yet visited could hold.
  __shared__ Rank child_bounds[kMaxLevels][kWarps * kWarp];
  const int64_t query = thread_index() / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (query >= job.count) return;
  const Cloud cloud = job.clouds[first_where(
      0, job.cloud_count, [&](int n) { return job.clouds[n].end_result > query; })];
  const float at[] = {job.xyz[3 * query], job.xyz[3 * query + 1], job.xyz[3 * query + 2]};
  // Whether an item that covers 2^bits points overlaps the query's cloud.
  const auto in_cloud = [&](int64_t item, int bits) {
    return item << bits < cloud.end && (item + 1) << bits > cloud.begin && cloud.begin < cloud.end;
  };
  const auto open_node = [&](int level, int parent) {
    const int child = parent * kWarp + lane;
    Rank bound = kNoRank;
    if (in_cloud(child, kLevelBits * (level + 1))) {
      const Node node = tree.levels[level][child];
      bound = job.rank(distance(at, node.box), node.least_index);
    }
    child_bounds[level][threadIdx.x] = bound;
  };

  Rank last_written = -1;  // the worst rank of the previous descent, which this one continues from
  for (int64_t written = 0; written < job.width; written += kWarp) {
    const int last = lesser<int64_t>(kWarp, job.width - written) - 1;
    Rank own = kNoRank, worst = kNoRank;
    open_node(tree.top, 0);
    for (int level = tree.top, node = 0; level <= tree.top && last_written != kNoRank;) {
      const Rank bound = child_bounds[level][threadIdx.x], best = warp_best(bound);
      if (best >= worst) {  // no child can improve the result, so go back up
        ++level, node /= kWarp;
        continue;
      }
      const int child = node * kWarp + __ffs(__ballot_sync(kAllLanes, bound == best)) - 1;
      if (bound == best) child_bounds[level][threadIdx.x] = kNoRank;
      if (level) {
        open_node(--level, node = child);
        continue;
      }
      // The child is a leaf. Each lane ranks one of its points.
      Rank rank = kNoRank;
      if (const int64_t i = int64_t(child) * kWarp + lane; in_cloud(i, 0)) {
        const Point point = tree.points[i];
        rank = job.rank(distance(at, point.at), point.index);
        if (rank <= last_written) rank = kNoRank;
      }
      // Inserts those points, best first, into the sorted list that the lanes hold in `own`.
      for (Rank next; (next = warp_best(rank)) < worst;) {
        if (rank == next) rank = kNoRank;
        const Rank before = __shfl_up_sync(kAllLanes, own, 1);
        if (own > next) own = lane && before > next ? before : next;
        worst = __shfl_sync(kAllLanes, own, last);
      }
    }
    last_written = worst;
    if (lane > last) continue;
    const int major = own >> 32, minor = own;
    const int64_t place = query * job.width + written + lane;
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
  require_finite(cuda, "xyz", job.xyz, job.points());
  if (job.queries != job.xyz || job.results() > job.points()) {
    require_finite(cuda, "new_xyz", job.queries, job.results());
  }
  if (!job.results() || !job.width) return;
  const Cloud* clouds = upload(cuda, job.clouds);
  const int cloud_count = job.clouds.size();
  const Point* points = sort_points(cuda, job.xyz, job.points(), clouds, cloud_count);
  const Queries queries{job.queries,  job.results(), clouds,      cloud_count,  job.width,
                        job.by_index, job.reach,     job.indices, job.distances};
  launch(cuda, search_kernel, {ceil_div(int64_t(job.results()), kWarps), kWarps * kWarp},
         build_tree(cuda, points, job.points()), queries);
}

}  // namespace kernelyard::pointops
