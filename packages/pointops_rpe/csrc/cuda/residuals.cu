// Residual sums with their layer norms. Up to a warp of lanes owns a row and holds it in registers,
// so a narrow layer's warp takes several rows at once. The backward pass works out the rows'
// moments again, and each of its blocks leaves a share of the parameters' gradients.
#include "residuals.cuh"
#include "tensor_cores.cuh"

namespace kernelyard::pointops {
namespace {

constexpr int kThreads = 256;
constexpr int kNarrow = 4 * kWarp, kWidePacks = kMaxBlockChannels / kNarrow;

// How the lanes share a row: in packs of four channels, which they take in turn.
struct Lanes {
  int count = 1, channels;

  Lanes(int channels, int packs) : channels(channels) {
    while (4 * packs * count < channels) count *= 2;
  }

  __host__ __device__ int rows_per_block() const { return kThreads / count; }
  __device__ int channel(int pack) const {
    return 4 * (pack * count + (threadIdx.x & (count - 1)));
  }
  __device__ float mean(float sum) const { return warp_sum(sum, count) / channels; }
};

// A lane's part of a row. Past the last channel it is 0.
template <int kPacks>
struct Row {
  static constexpr int kValues = 4 * kPacks;
  float at[kValues] = {};

  // Zeros if `values` is null.
  template <class T>
  __device__ __forceinline__ static Row load(const Lanes& lanes, const void* values, int64_t row) {
    Row loaded;
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      if (!values || lanes.channel(pack) >= lanes.channels) continue;
      const auto four =
          load_pack<4>(static_cast<const T*>(values) + row * lanes.channels + lanes.channel(pack));
#pragma unroll
      for (int i = 0; i < 4; ++i) loaded.at[4 * pack + i] = float(four.at[i]);
    }
    return loaded;
  }

  template <class T>
  __device__ __forceinline__ void store(const Lanes& lanes, void* values, int64_t row) const {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      if (lanes.channel(pack) >= lanes.channels) continue;
      const float* four = at + 4 * pack;
      T* target = static_cast<T*>(values) + row * lanes.channels + lanes.channel(pack);
      *reinterpret_cast<Pack<Two<T>, 2>*>(target) = {
          {two_of<T>(four[0], four[1]), two_of<T>(four[2], four[3])}};
    }
  }

  // Value i becomes value_at(i).
  template <class ValueAt>
  __device__ __forceinline__ void set(ValueAt&& value_at) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) at[i] = value_at(i);
  }

  template <class ValueAt>
  __device__ __forceinline__ static float mean_of(const Lanes& lanes, ValueAt&& value_at) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kValues; ++i) sum += value_at(i);
    return lanes.mean(sum);
  }

  // Gives the row a mean of 0 and a variance of 1, and returns what it was multiplied by.
  __device__ __forceinline__ float standardise(const Lanes& lanes, float epsilon) {
    const float mean = mean_of(lanes, [&](int i) { return at[i]; });
    set([&](int i) { return lanes.channel(i / 4) < lanes.channels ? at[i] - mean : 0; });
    const float factor = rsqrtf(mean_of(lanes, [&](int i) { return at[i] * at[i]; }) + epsilon);
    set([&](int i) { return factor * at[i]; });
    return factor;
  }

  __device__ __forceinline__ void apply(const Lanes& lanes, const RowMap& map) {
    if (!map.affine.weight) return;
    if (map.affine.bias) standardise(lanes, map.epsilon);
    const Row weight = load<float>(lanes, map.affine.weight, 0);
    const Row bias = load<float>(lanes, map.affine.bias, 0);
    set([&](int i) { return at[i] * weight.at[i] + bias.at[i]; });
  }
};

// A lane's sums, over its rows, of the gradients of a RowMap's parameters.
template <int kPacks>
struct MapGradients {
  Row<kPacks> of_weight, of_bias;

  // Turns the gradient of the map's result into that of its input.
  __device__ __forceinline__ void pass(const Lanes& lanes, const RowMap& map, Row<kPacks> input,
                                       Row<kPacks>& grad) {
    if (!map.affine.weight) return;
    const float factor = map.affine.bias ? input.standardise(lanes, map.epsilon) : 1;
    const auto weight = Row<kPacks>::template load<float>(lanes, map.affine.weight, 0);
    of_weight.set([&](int i) { return of_weight.at[i] + grad.at[i] * input.at[i]; });
    of_bias.set([&](int i) { return of_bias.at[i] + grad.at[i]; });
    grad.set([&](int i) { return grad.at[i] * weight.at[i]; });
    if (!map.affine.bias) return;
    const float mean = grad.mean_of(lanes, [&](int i) { return grad.at[i]; });
    const float along = grad.mean_of(lanes, [&](int i) { return grad.at[i] * input.at[i]; });
    grad.set([&](int i) { return factor * (grad.at[i] - mean - along * input.at[i]); });
  }
};

// Adds up the block's rows of `sums`, into its own row of `shares` unless that is null.
template <int kPacks>
__device__ __forceinline__ void write_share(const Lanes& lanes, const Row<kPacks>& sums,
                                            float* shares) {
  __shared__ alignas(16) float rows[kThreads * Row<kPacks>::kValues];
  if (!shares) return;
  sums.template store<float>(lanes, rows, threadIdx.x / lanes.count);
  __syncthreads();
  for (int channel = threadIdx.x; channel < lanes.channels; channel += kThreads) {
    float total = 0;
    for (int row = 0; row < lanes.rows_per_block(); ++row)
      total += rows[row * lanes.channels + channel];
    shares[int64_t(blockIdx.x) * lanes.channels + channel] = total;
  }
  __syncthreads();
}

template <class T, int kPacks>
__global__ void __launch_bounds__(kThreads)
    add_residual_kernel(Residual job, Lanes lanes, const float* features, void* rounded) {
  using Values = Row<kPacks>;
  // Lanes past the last row repeat it, since they take part in the warp's shuffles.
  const int64_t wanted = int64_t(blockIdx.x) * lanes.rows_per_block() + threadIdx.x / lanes.count;
  const int64_t row = lesser<int64_t>(wanted, job.points - 1);
  Values sum = Values::template load<float>(lanes, features, row);
  Values branch = Values::template load<T>(lanes, job.branch, row);
  const float kept = job.kept ? job.kept[row] : 1;
  branch.apply(lanes, job.before);
  sum.set([&](int i) { return sum.at[i] + kept * branch.at[i]; });
  if (row == wanted) sum.template store<float>(lanes, job.sum, row);
  sum.apply(lanes, job.after);
  if (row == wanted) sum.template store<T>(lanes, rounded, row);
}

// The parameters' gradients in `grads` have a row for each block.
template <class T, int kPacks>
__global__ void __launch_bounds__(kThreads)
    differentiate_residual_kernel(Residual job, Lanes lanes, ResidualGradients grads) {
  using Values = Row<kPacks>;
  MapGradients<kPacks> before, after;
  const int64_t step = lanes.rows_per_block();
  for (int64_t first = blockIdx.x * step; first < job.points; first += gridDim.x * step) {
    const int64_t row = first + threadIdx.x / lanes.count;
    const bool exists = row < job.points;  // if not, all that is loaded is 0
    const auto load_if = [&](auto type, bool needed, const void* values) {
      return Values::template load<decltype(type)>(lanes, exists && needed ? values : nullptr, row);
    };
    Values grad = load_if(T{}, true, grads.of_rounded);
    const Values direct = load_if(float{}, true, grads.of_sum);
    const Values sum = load_if(float{}, job.after.affine.weight, job.sum);
    const Values branch = load_if(T{}, job.before.affine.weight, job.branch);
    const float kept = exists && job.kept ? job.kept[row] : 1;
    after.pass(lanes, job.after, sum, grad);
    grad.set([&](int i) { return exists ? grad.at[i] + direct.at[i] : 0; });
    if (exists) grad.template store<float>(lanes, grads.of_features, row);
    grad.set([&](int i) { return kept * grad.at[i]; });
    before.pass(lanes, job.before, branch, grad);
    if (exists) grad.template store<T>(lanes, grads.of_branch, row);
  }
  write_share(lanes, before.of_weight, grads.of_before.weight);
  write_share(lanes, before.of_bias, grads.of_before.bias);
  write_share(lanes, after.of_weight, grads.of_after.weight);
  write_share(lanes, after.of_bias, grads.of_after.bias);
}

// Calls body(T{}, the packs of a lane as a constant, the lanes).
template <class Body>
void with_row_type(const Residual& job, Body&& body) {
  with_device_type(job.precision, [&](auto zero) {
    job.channels <= kNarrow
        ? body(zero, std::integral_constant<int, 1>{}, Lanes(job.channels, 1))
        : body(zero, std::integral_constant<int, kWidePacks>{}, Lanes(job.channels, kWidePacks));
  });
}

}  // namespace

void add_residual(const Cuda& cuda, const Residual& job, const float* features, void* rounded) {
  with_row_type(job, [&](auto zero, auto packs, Lanes lanes) {
    launch(cuda, add_residual_kernel<decltype(zero), decltype(packs)::value>,
           {ceil_div(int64_t(job.points), lanes.rows_per_block()), kThreads}, job, lanes, features,
           rounded);
  });
}

void differentiate_residual(const Cuda& cuda, const Residual& job, ResidualGradients grads,
                            Shares& shares) {
  constexpr int kBlocksPerMultiprocessor = 4;
  with_row_type(job, [&](auto zero, auto packs, Lanes lanes) {
    const int blocks = lesser<int64_t>(ceil_div(int64_t(job.points), lanes.rows_per_block()),
                                       kBlocksPerMultiprocessor * multiprocessors(cuda));
    float* next = nullptr;
    for (float** result : {&grads.of_before.weight, &grads.of_before.bias, &grads.of_after.weight,
                           &grads.of_after.bias}) {
      if (!*result) continue;
      if (!next) next = std::get<0>(cuda.scratch<float>(4 * blocks * job.channels));
      shares.add(next, blocks, job.channels, *result);
      *result = next, next += blocks * job.channels;
    }
    launch(cuda, differentiate_residual_kernel<decltype(zero), decltype(packs)::value>,
           {blocks, kThreads}, job, lanes, grads);
  });
}

}  // namespace kernelyard::pointops
