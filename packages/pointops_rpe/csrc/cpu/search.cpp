// Finds neighbours by descending a k-d tree for each query. A heap keeps the best points so far,
// and a node is skipped if no point in it could beat the worst of those.
#include <optional>

#include "geometry.h"
#include "kernelyard/parallel.h"
#include "tree.h"

namespace kernelyard::pointops {
namespace {

constexpr int kTaskQueries = 512;

class Searcher {
 public:
  Searcher(const Search& job, const Tree& tree) : job_(job), tree_(tree) {}

  // Writes the neighbours of one query, best first.
  void find(int64_t query) {
    point_ = job_.queries + 3 * query;
    worst_ = UINT64_MAX;
    heap_.clear();
    visit(1, tree_.box(1).distance(point_));
    std::sort(heap_.begin(), heap_.end());
    for (size_t i = 0; i < heap_.size(); ++i) {
      const uint32_t high = heap_[i] >> 32, low = heap_[i];
      job_.indices[query * job_.width + i] = job_.by_index ? high : low;
      std::memcpy(job_.distances + query * job_.width + i, job_.by_index ? &low : &high,
                  sizeof(float));
    }
  }

 private:
  // Packs a distance and an index into one number, of which the lower is the better neighbour. The
  // half that decides comes first. The bits of a float that is not negative sort as it does.
  uint64_t rank(float distance, int index) const {
    uint32_t bits;
    std::memcpy(&bits, &distance, sizeof bits);
    return job_.by_index ? uint64_t(index) << 32 | bits : uint64_t(bits) << 32 | index;
  }

  bool could_keep(float distance, int index) const {
    return (!job_.by_index || distance < job_.reach) && rank(distance, index) < worst_;
  }

  // `distance` is from the query to the node's box. The more promising child is visited first.
  void visit(int node, float distance) {
    if (!could_keep(distance, tree_.box(node).least_index)) return;
    if (tree_.is_leaf(node)) return visit_leaf(tree_.leaf(node));
    const Tree::Box &a = tree_.box(2 * node), &b = tree_.box(2 * node + 1);
    const float distances[] = {a.distance(point_), b.distance(point_)};
    const int first = rank(distances[1], b.least_index) < rank(distances[0], a.least_index);
    visit(2 * node + first, distances[first]);
    visit(2 * node + !first, distances[!first]);
  }

  void visit_leaf(const Tree::Leaf& leaf) {
    // Points beyond `limit` are ruled out a vector at a time, and the rest are tried one by one.
    float limit = job_.by_index ? job_.reach : INFINITY;
    if (const uint32_t bits = worst_ >> 32; !job_.by_index && worst_ != UINT64_MAX) {
      std::memcpy(&limit, &bits, sizeof limit);
    }
    float distances[Tree::kLeafPoints];
    uint64_t candidates = 0;  // a bit for each point
    for (int i = 0; i < Tree::kLeafPoints; i += kLanes<float>) {
      const Floats batch = leaf.distances(point_, i);
      store(distances + i, batch);
      candidates |= uint64_t(lane_bits(batch <= limit)) << i;
    }
    for (candidates &= (uint64_t(1) << leaf.count) - 1; candidates; candidates &= candidates - 1) {
      const int i = __builtin_ctzll(candidates);
      if (could_keep(distances[i], leaf.indices[i])) keep(rank(distances[i], leaf.indices[i]));
    }
  }

  void keep(uint64_t entry) {
    if (int(heap_.size()) == job_.width) {
      std::pop_heap(heap_.begin(), heap_.end());
      heap_.pop_back();
    }
    heap_.push_back(entry);
    std::push_heap(heap_.begin(), heap_.end());
    if (int(heap_.size()) == job_.width) worst_ = heap_.front();
  }

  const Search& job_;
  const Tree& tree_;
  const float* point_ = nullptr;
  std::vector<uint64_t> heap_;  // of ranks, with the worst on top
  uint64_t worst_ = 0;          // the rank that a point must beat to be kept
};

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Search& job) {
  if (!job.width) return;
  struct Task {  // a range of one cloud's queries
    int cloud, begin, end;
  };
  std::vector<Task> tasks;
  for (int number = 0; number < int(job.clouds.size()); ++number) {
    const Cloud& cloud = job.clouds[number];
    for (int64_t i = cloud.first_result; i < cloud.end_result; i += kTaskQueries) {
      tasks.push_back({number, int(i), int(lesser<int64_t>(i + kTaskQueries, cloud.end_result))});
    }
  }
  std::vector<std::optional<Tree>> trees(job.clouds.size());
  parallel_for(cpu.threads, trees.size(), [&](int64_t number) {
    const Cloud& cloud = job.clouds[number];
    if (cloud.begin < cloud.end && cloud.first_result < cloud.end_result) {
      trees[number].emplace(job.xyz, cloud.begin, cloud.end);
    }
  });
  parallel_for(cpu.threads, tasks.size(), [&](int64_t number) {
    const auto [cloud, begin, end] = tasks[number];
    const int64_t first = int64_t(begin) * job.width, count = int64_t(end - begin) * job.width;
    std::fill_n(job.indices + first, count, -1);
    std::fill_n(job.distances + first, count, -1.f);
    if (!trees[cloud]) return;
    Searcher searcher(job, *trees[cloud]);
    for (int query = begin; query < end; ++query) searcher.find(query);
  });
}

template void run(const Host&, const Search&);

}  // namespace kernelyard::pointops
