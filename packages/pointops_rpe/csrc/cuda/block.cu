// A block of Point Transformer V3: the order in which it launches the other files' kernels.
#include "residuals.cuh"
#include "tensor_cores.cuh"

namespace kernelyard::pointops {
namespace {

enum LayerName { kConvolution, kCpe, kQkv, kProj, kFc1, kFc2 };

// One of the block's products, with the arrays that it reads and writes in the forward pass.
struct Layer {
  Convolution shape;
  Affine BlockParameters::* parameters;
  const void* input;
  void* output;
};

std::vector<Layer> layers_of(const Block& job) {
  const auto linear = [&](int inputs, int outputs) {
    return Convolution{nullptr, nullptr, job.points, 1, inputs, outputs, job.precision};
  };
  const int channels = job.channels;
  const BlockState& state = job.state;
  return {{job.table, &BlockParameters::convolution, job.convolved, state.convolution},
          {linear(channels, channels), &BlockParameters::cpe, state.convolution, state.cpe},
          {linear(channels, 3 * channels), &BlockParameters::qkv, state.norm1, state.qkv},
          {linear(channels, channels), &BlockParameters::proj, state.attention, state.proj},
          {linear(channels, job.hidden), &BlockParameters::fc1, state.norm2, state.fc1},
          {linear(job.hidden, channels), &BlockParameters::fc2, state.gelu, state.fc2}};
}

struct Residuals {
  Residual of_cpe, of_attention, of_mlp;

  Residuals(const Block& job, float* out) {
    const BlockParameters& parameters = job.parameters;
    const auto residual = [&](RowMap before, RowMap after, const float* kept, void* branch,
                              float* sum) {
      return Residual{job.points, job.channels, job.precision, before, after, kept, branch, sum};
    };
    of_cpe = residual({parameters.cpe_norm, job.epsilon[0]}, {parameters.norm1, job.epsilon[1]},
                      nullptr, job.state.cpe, job.state.after_cpe);
    of_attention = residual({{parameters.scale1}}, {parameters.norm2, job.epsilon[2]}, job.kept,
                            job.state.proj, job.state.after_attention);
    of_mlp = residual({{parameters.scale2}}, {}, job.kept ? job.kept + job.points : nullptr,
                      job.state.fc2, out);
  }
};

PatchAttention attention_of(const Block& job) {
  PatchAttention attention = job.attention;
  attention.qkv = job.state.qkv, attention.table = job.parameters.table;
  attention.out = job.state.attention, attention.normalizer = job.state.normalizer;
  return attention;
}

// The convolution writes only the row of each cell's owner. This copies it to the cell's other
// points or, for the gradient, adds theirs to it. A thread owns one channel of a point.
template <class T>
__global__ void share_cells_kernel(const int* owners, int points, int channels, T* rows,
                                   bool adds) {
  const int64_t point = thread_index() / channels;
  if (point >= points || owners[point] != point) return;
  T* own = rows + thread_index();
  float sum = float(*own);
  int64_t other = 1;
  for (; point + other < points && owners[point + other] == point; ++other) {
    if (adds) {
      sum += float(own[other * channels]);
    } else {
      own[other * channels] = *own;
    }
  }
  if (adds && other > 1) *own = T(sum);
}

void share_cells(const Cuda& cuda, const Block& job, void* rows, bool adds) {
  if (!job.owners) return;
  with_device_type(job.precision, [&](auto zero) {
    using T = decltype(zero);
    launch(cuda, share_cells_kernel<T>, thread_per(int64_t(job.points) * job.channels), job.owners,
           job.points, job.channels, static_cast<T*>(rows), adds);
  });
}

}  // namespace

void run(const Cuda& cuda, const BlockForward& job) {
  std::vector<Convolve> layers;
  for (const Layer& layer : layers_of(job)) {
    const Affine& affine = job.parameters.*layer.parameters;
    layers.push_back({layer.shape, layer.input, affine.weight, affine.bias, false, layer.output});
  }
  std::vector<Product> products = pack_weights(cuda, layers);
  products[kFc1].activated = job.state.gelu;
  const Residuals residuals(job, job.out);

  run(cuda, products[kConvolution]);
  share_cells(cuda, job, job.state.convolution, false);
  run(cuda, products[kCpe]);
  add_residual(cuda, residuals.of_cpe, job.features, job.state.norm1);

  run(cuda, products[kQkv]);
  run(cuda, attention_of(job));
  run(cuda, products[kProj]);
  add_residual(cuda, residuals.of_attention, job.state.after_cpe, job.state.norm2);

  run(cuda, products[kFc1]);
  run(cuda, products[kFc2]);
  add_residual(cuda, residuals.of_mlp, job.state.after_attention, job.rounded);
}

void run(const Cuda& cuda, const BlockBackward& job) {
  // The gradient of each layer's output is kept to the end, where one launch gives all the
  // weights'.
  const int64_t column = int64_t(job.points) * (job.precision == Precision::kFloat32 ? 4 : 2);
  const int64_t narrow = column * job.channels;
  const auto [of_convolution, of_cpe, of_qkv, of_proj, of_fc1, of_fc2, passing] =
      cuda.scratch<char, char, char, char, char, char, char>(narrow, narrow, 3 * narrow, narrow,
                                                             column * job.hidden, narrow, narrow);
  void* const of_outputs[] = {of_convolution, of_cpe, of_qkv, of_proj, of_fc1, of_fc2};
  void* const of_inputs[] = {job.grad_convolved, of_convolution, passing, passing, passing, of_fc1};

  std::vector<Convolve> transposes;
  std::vector<LayerGradient> gradients;
  for (const Layer& layer : layers_of(job)) {
    const size_t number = transposes.size();
    Convolution reversed = layer.shape;
    std::swap(reversed.inputs, reversed.outputs);
    const float* weight = (job.parameters.*layer.parameters).weight;
    transposes.push_back({reversed, of_outputs[number], weight, nullptr, true, of_inputs[number]});
    const Affine& result = job.gradients.*layer.parameters;
    gradients.push_back({layer.shape, layer.input, of_outputs[number], result.weight, result.bias});
  }
  std::vector<Product> products = pack_weights(cuda, transposes);
  products[kFc2].before_gelu = job.state.fc1;
  const Residuals residuals(job, nullptr);
  const BlockParameters& results = job.gradients;
  float* of_x = job.grad_features;
  Shares shares;

  differentiate_residual(cuda, residuals.of_mlp,
                         {job.grad_out, job.grad_rounded, of_x, of_fc2, {results.scale2}, {}},
                         shares);
  run(cuda, products[kFc2]);
  run(cuda, products[kFc1]);

  differentiate_residual(cuda, residuals.of_attention,
                         {of_x, passing, of_x, of_proj, {results.scale1}, results.norm2}, shares);
  run(cuda, products[kProj]);
  run(cuda, PatchAttentionBackward{attention_of(job), passing, of_qkv, results.table});
  run(cuda, products[kQkv]);

  differentiate_residual(cuda, residuals.of_cpe,
                         {of_x, passing, of_x, of_cpe, results.cpe_norm, results.norm1}, shares);
  run(cuda, products[kCpe]);
  share_cells(cuda, job, of_convolution, true);
  run(cuda, products[kConvolution]);

  start_weight_gradients(cuda, gradients, shares);
  shares.finish(cuda);
}

}  // namespace kernelyard::pointops
