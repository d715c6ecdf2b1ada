// Farthest-point sampling. Each node of a k-d tree knows which of its points is farthest from the
// samples so far. A new sample updates only the nodes whose points it could bring nearer, so it
// costs a few leaves rather than the whole cloud.
#include "geometry.h"
#include "kernelyard/parallel.h"
#include "tree.h"

namespace kernelyard::pointops {
namespace {

class Sampler {
 public:
  Sampler(const float* xyz, const Cloud& cloud)
      : tree_(xyz, cloud.begin, cloud.end),
        distances_(int64_t(tree_.leaves()) * Tree::kLeafPoints, INFINITY),
        farthest_(2 * tree_.leaves()) {
    for (int node = 1; node < 2 * tree_.leaves(); ++node) {
      farthest_[node] = {INFINITY, tree_.box(node).least_index};
    }
  }

  // The index of the point that is farthest from all samples so far.
  int farthest() const { return farthest_[1].index; }

  // Updates the distances under `node` for a new sample.
  void add(const float* sample, int node = 1) {
    if (tree_.box(node).distance(sample) >= farthest_[node].distance) return;
    if (tree_.is_leaf(node)) return add_to_leaf(sample, node);
    add(sample, 2 * node);
    add(sample, 2 * node + 1);
    const Farthest a = farthest_[2 * node], b = farthest_[2 * node + 1];
    const bool a_wins = a.distance == b.distance ? a.index < b.index : a.distance > b.distance;
    farthest_[node] = a_wins ? a : b;
  }

 private:
  struct Farthest {
    float distance;
    int index;
  };

  void add_to_leaf(const float* sample, int node) {
    const Tree::Leaf& leaf = tree_.leaf(node);
    float* distances = &distances_[int64_t(node - tree_.leaves()) * Tree::kLeafPoints];
    Floats largest{};
    for (int i = 0; i < Tree::kLeafPoints; i += kLanes<float>) {
      const Floats nearer = lesser(leaf.distances(sample, i), load(distances + i));
      store(distances + i, nearer);
      largest = greater(largest, nearer);
    }
    float maximum = 0;
    for (int lane = 0; lane < kLanes<float>; ++lane) maximum = greater(maximum, largest[lane]);
    unsigned ties = 0;  // a bit for each point at that distance; the lowest has the lowest index
    for (int i = 0; i < Tree::kLeafPoints; i += kLanes<float>) {
      ties |= lane_bits(load(distances + i) == maximum) << i;
    }
    farthest_[node] = {maximum, leaf.indices[__builtin_ctz(ties)]};
  }

  const Tree tree_;
  std::vector<float> distances_;    // from each point to its nearest sample, squared, leaf by leaf
  std::vector<Farthest> farthest_;  // of each node
};

}  // namespace

template <Isa kIsa>
void run(const Cpu<kIsa>& cpu, const Sample& job) {
  parallel_for(cpu.threads, job.clouds.size(), [&](int64_t number) {
    const Cloud& cloud = job.clouds[number];
    if (cloud.first_result == cloud.end_result) return;
    Sampler sampler(job.xyz, cloud);
    for (int i = cloud.first_result; i < cloud.end_result; ++i) {
      job.samples[i] = sampler.farthest();
      sampler.add(job.xyz + 3 * int64_t(job.samples[i]));
    }
  });
}

template void run(const Host&, const Sample&);

}  // namespace kernelyard::pointops
