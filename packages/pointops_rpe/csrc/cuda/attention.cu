// Attention: the choice of a layout for its tables, the launches of its passes, and the last step
// of the tables' gradients.
#include <algorithm>

#include "sweep.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kLeastWarps = 4;                // in a block, where that many fit
constexpr int kEnoughWarps = 8;               // to hide most of the loads' latency
constexpr int64_t kPartialFloats = 16 << 20;  // for the gradients of tables in global memory

enum class Layout { kUsual, kStaged, kGlobal };

// Adds the blocks' partial gradients in order. A thread has an element of a table.
template <class Bin>
__global__ void finish_kernel(const __grid_constant__ Sweep<Bin> job, int longest) {
  int64_t rest = thread_index();
  const auto take = [&](int count) {
    const int digit = rest % count;
    return rest /= count, digit;
  };
  const int channel = take(job.size), axis = take(job.plan.axes), head = take(job.heads);
  const int bin = take(longest);
  if (rest >= kTerms || !job.grads.tables[rest] || bin >= job.table_lengths[rest]) return;
  float sum = 0;
  if (bin < job.plan.lengths[axis]) {
    const float* own = job.partials + int64_t(job.firsts[axis] + bin) * job.width() + channel;
#pragma unroll 8
    for (int part = 0; part < job.parts; ++part) sum += own[job.in_partials(rest, head, part)];
  }
  job.grads.tables[rest][job.in_table(bin, head, channel, axis)] = sum;
}

template <class Bin>
class Launcher {
 public:
  Launcher(const Cuda& cuda, const Attend<Bin>& given, bool backward)
      : job{given}, cuda_(cuda), room_(attribute(cuda, cudaDevAttrMaxSharedMemoryPerBlockOptin)) {
    for (int axis = 1; axis < job.plan.axes; ++axis) {
      job.firsts[axis] = job.firsts[axis - 1] + job.plan.lengths[axis - 1];
    }
    job.lanes = kChunk;
    while (job.lanes < kWarp && 4 * job.lanes < job.size) job.lanes *= 2;
    job.slices = ceil_div(job.size, 4 * job.lanes);
    choose_layout();

    int64_t parts = multiprocessors(cuda) / job.heads;
    if (layout_ == Layout::kGlobal) {
      if (backward) job.lanes = kWarp;
      parts = kWarp * multiprocessors(cuda) / (int64_t(job.heads) * job.slices);
      job.parts = 1;
      if (backward && job.rows) parts = lesser(parts, kPartialFloats / partial_floats());
    }
    const int64_t points = greater(job.plan.queries, job.plan.keys);
    job.parts = greater<int64_t>(1, lesser(parts, ceil_div(points * job.lanes, kWarp)));
  }

  int64_t partial_floats() const { return job.in_partials(kTerms, 0, 0); }
  bool adds_to_partials() const { return layout_ == Layout::kGlobal; }

  template <Pass kPass>
  void sweep() {
    const int64_t blocks = int64_t(job.heads) * job.parts * job.slices;
    if constexpr (std::is_same_v<Bin, uint8_t>) {
      if (layout_ == Layout::kStaged) return on_chip<kPass, StagedTables<kPass>>(blocks);
      if (layout_ == Layout::kUsual) {
        if (job.precision == Precision::kFloat32)
          return on_chip<kPass, UsualTables<kPass, float>>(blocks);
        if (job.precision == Precision::kFloat16)
          return on_chip<kPass, UsualTables<kPass, half>>(blocks);
        return on_chip<kPass, UsualTables<kPass, nv_bfloat16>>(blocks);
      }
    }
    job.warps = 1;
    launch(cuda_, sweep_kernel<kPass, GlobalTables<kPass, Bin>, 1>, {blocks, kWarp}, job);
  }

  Sweep<Bin> job;

 private:
  // The forward and the backward choose alike, so that they add up a score in the same order.
  void choose_layout() {
    if constexpr (std::is_same_v<Bin, uint8_t>) {
      constexpr Pass kWidest = Pass::kRows;
      using Usual = UsualTables<kWidest, float>;
      if (job.slices > 1) return;
      if (fit<kWidest, StagedTables<kWidest>>()) layout_ = Layout::kStaged;
      if (job.size == Usual::kSize && job.plan.axes == kAxes && fit<kWidest, Usual>()) {
        layout_ = Layout::kUsual;
      }
    }
  }

  template <Pass kPass, class Tables>
  int64_t shared_bytes(int warps) const {
    const int64_t histograms =
        Histograms<kPass, Bin>::floats_per_group(job) * (kWarp / job.lanes / job.crews);
    return sizeof(float) * (Tables::table_floats(job) + warps * histograms);
  }

  template <Pass kPass, class Tables>
  int warps_that_fit() const {
    int warps = most_threads(kPass) / kWarp;
    while (warps && shared_bytes<kPass, Tables>(warps) > room_) --warps;
    return warps;
  }

  // Sets the job's `crews` and `doubled`, and returns the warps that then fit. Each step saves
  // shared memory at some cost, so it is only taken while the warps are too few.
  template <Pass kPass, class Tables>
  int fit() {
    const auto warps = [&] { return warps_that_fit<kPass, Tables>(); };
    const int most_crews = kPass == Pass::kForward || job.lanes == kWarp ? 1 : 2;
    for (job.crews = 1;; ++job.crews) {
      job.doubled = true;
      if (warps() < kEnoughWarps) job.doubled = false;
      if (warps() >= kEnoughWarps || job.crews == most_crews) return warps();
    }
  }

  // Of the numbers of warps that need the fewest turns, the least: its last round is the fullest.
  template <Pass kPass, class Tables>
  void on_chip(int64_t blocks) {
    const int most = fit<kPass, Tables>();
    const int64_t lanes = int64_t(job.plan.queries) * job.crews * job.lanes;
    const int64_t all = greater<int64_t>(1, ceil_div(lanes, kWarp));
    const int64_t turns = ceil_div(all, job.parts * most);
    job.warps =
        lesser<int64_t>(most, greater<int64_t>(kLeastWarps, ceil_div(all, job.parts * turns)));
    const bool has_histograms = Histograms<kPass, Bin>::floats_per_group(job);
    const Grid grid{blocks, has_histograms ? most_threads(kPass) : job.warps * kWarp,
                    size_t(shared_bytes<kPass, Tables>(job.warps))};
    if constexpr (kPass != Pass::kForward) {
      if (job.crews == 2) return launch(cuda_, sweep_kernel<kPass, Tables, 2>, grid, job);
    }
    launch(cuda_, sweep_kernel<kPass, Tables, 1>, grid, job);
  }

  const Cuda& cuda_;
  const int64_t room_;
  Layout layout_ = Layout::kGlobal;
};

}  // namespace

template <class Bin>
void run(const Cuda& cuda, const Attend<Bin>& job) {
  if (job.plan.queries) Launcher<Bin>(cuda, job, false).template sweep<Pass::kForward>();
}

template <class Bin>
void run(const Cuda& cuda, const AttendBackward<Bin>& given) {
  Launcher<Bin> launcher(cuda, given.forward, true);
  Sweep<Bin>& job = launcher.job;
  job.grad_out = given.grad_out, job.grads = given.grads;
  std::tie(job.softmax, job.partials) =
      cuda.scratch<float4, float>(int64_t(job.plan.queries) * job.heads, launcher.partial_floats());
  if (launcher.adds_to_partials()) fill_zero(cuda, job.partials, launcher.partial_floats());
  launcher.template sweep<Pass::kRows>();
  job.plan = given.transpose;
  launcher.template sweep<Pass::kColumns>();
  const int longest = *std::max_element(job.table_lengths, job.table_lengths + kTerms);
  const int64_t elements = kTerms * job.in_table(longest, 0, 0, 0);
  launch(cuda, finish_kernel<Bin>, thread_per(elements), job, longest);
}

template void run(const Cuda&, const Attend<uint8_t>&);
template void run(const Cuda&, const Attend<int>&);
template void run(const Cuda&, const AttendBackward<uint8_t>&);
template void run(const Cuda&, const AttendBackward<int>&);

}  // namespace kernelyard::pointops
