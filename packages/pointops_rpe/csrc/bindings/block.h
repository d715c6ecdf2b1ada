// The checks on a whole block of Point Transformer V3.
#pragma once

#include "../block.h"
#include "patches.h"

namespace kernelyard::pointops {

// In the order of BlockParameters.
constexpr int kBlockParameters = 21;
using BlockTensors = std::array<MaybeTensor, kBlockParameters>;

// neighbours, order, curve and bounds, and then the owners if any cell is shared.
using BlockGeometry = std::vector<Tensor>;
// The heads, the longest patch, attention's scale, and the norms' epsilons.
using BlockSettings = std::tuple<int, int, float, std::array<float, 3>>;
// The two arrays that a BlockState is cut from.
using BlockSaved = std::array<Tensor, 2>;

// The axes of one call. The first tensor that has an axis sets its size.
struct BlockAxes {
  const Call& call;
  Precision precision;
  Dim points{"N"}, channels{"C", kMaxBlockChannels}, hidden{"hidden", kMaxConvolutionChannels};
  Dim table_rows{"3 (2P + 1)", 3 * (2 * kMaxReach + 1)};

  BlockAxes(const Call& call, const Tensor& convolved)
      : call(call), precision(precision_of(call, convolved)) {}

  void* operand(const Tensor& tensor, const char* name) {
    return get_floats(call, precision, tensor, name, {points, channels});
  }

  BlockParameters parameters(const BlockTensors& tensors, int heads) {
    const MaybeTensor* next = tensors.data();
    const auto optional = [&](const char* name, Shape shape) {
      return call.get<float>(*next++, name, shape);
    };
    const auto required = [&](const char* name, Shape shape) {
      if (!*next) fail(name, ": expected a weight and a bias");
      return optional(name, shape);
    };
    const auto affine = [&](const char* name, Shape weight) {
      return Affine{required(name, weight), required(name, {*weight.begin()})};
    };
    return {affine("cpe.0", {channels, 3, 3, 3, channels}),
            affine("cpe.1", {channels, channels}),
            affine("cpe.2", {channels}),
            affine("norm1", {channels}),
            {required("qkv", {3 * channels, channels}), optional("qkv", {3 * channels})},
            affine("proj", {channels, channels}),
            affine("norm2", {channels}),
            affine("fc1", {hidden, channels}),
            affine("fc2", {channels, hidden}),
            optional("ls1", {channels}),
            optional("ls2", {channels}),
            optional("rpe_table", {table_rows, heads})};
  }

  BlockState state(const BlockSaved& saved, int heads) {
    auto* operands = static_cast<char*>(get_floats(
        call, precision, saved[0], "saved", {points, BlockState::operands(channels, hidden)}));
    float* floats =
        call.get<float>(saved[1], "saved", {points, BlockState::floats(channels, heads)});
    const auto take = [&](int64_t width) {
      return std::exchange(operands, operands + points * width * (saved[0].dtype.bits / 8));
    };
    return {take(channels),
            take(channels),
            take(channels),
            take(3 * channels),
            take(channels),
            take(channels),
            take(channels),
            take(hidden),
            take(hidden),
            take(channels),
            floats,
            floats + points * channels,
            floats + 2 * points * channels};
  }

  Block block(const Tensor& convolved, const MaybeTensor& kept, const BlockTensors& tensors,
              const BlockGeometry& geometry, const BlockSettings& settings,
              const BlockSaved& saved) {
    const auto& [heads, patch_size, scale, epsilon] = settings;
    Block job{};
    job.convolved = operand(convolved, "convolved");
    job.parameters = parameters(tensors, heads);
    if (points < 1 || heads < 1 || hidden < 1 || hidden % kGpuChannelStep ||
        (channels != 16 * int64_t(heads) && channels != 32 * int64_t(heads))) {
      fail("convolved: expected some points, heads of 16 or 32, and an MLP in multiples of 8");
    }
    if (geometry.size() != 4 && geometry.size() != 5) fail("layout: expected 4 or 5 tensors");
    job.points = points, job.channels = channels, job.hidden = hidden, job.precision = precision;
    job.table = {call.get<int>(geometry[0], "layout", {27, points}),
                 call.get<int>(geometry[1], "layout", {points}),
                 job.points,
                 27,
                 job.channels,
                 job.channels,
                 precision};
    if (geometry.size() == 5) job.owners = call.get<int>(geometry[4], "layout", {points});
    job.attention = patch_geometry(call, geometry[2], geometry[3], patch_size, points,
                                   job.parameters.table ? table_rows : 3);
    job.attention.heads = heads, job.attention.head_size = channels / heads;
    job.attention.scale = scale, job.attention.precision = precision;
    std::copy(epsilon.begin(), epsilon.end(), job.epsilon);
    job.kept = call.get<float>(kept, "kept", {2, points});
    job.state = state(saved, heads);
    return job;
  }
};

inline void run_block(const Call& call, const Tensor& features, const Tensor& convolved,
                      const MaybeTensor& kept, const BlockTensors& parameters,
                      const BlockGeometry& geometry, const BlockSettings& settings,
                      const BlockSaved& saved, const Tensor& out, const Tensor& rounded) {
  BlockAxes axes(call, convolved);
  call.submit_on_gpu(BlockForward{
      axes.block(convolved, kept, parameters, geometry, settings, saved),
      call.get<float>(features, "features", {axes.points, axes.channels}),
      call.get<float>(out, "out", {axes.points, axes.channels}), axes.operand(rounded, "rounded")});
}

// The given parameters' gradients lie in `flat`, one after another. Only the table's size may not
// be a multiple of four, so it comes last, and all start aligned.
inline BlockParameters cut_gradients(const Call& call, const BlockTensors& parameters,
                                     const Tensor& flat) {
  int64_t starts[kBlockParameters], total = 0;
  for (int i = 0; i < kBlockParameters; ++i) {
    starts[i] = total;
    if (const MaybeTensor& given = parameters[i]) total += Batch{given->ndim, given->shape}.size();
  }
  float* values = call.get<float>(flat, "gradients", {total});
  int number = -1;
  const auto one = [&] { return parameters[++number] ? values + starts[number] : nullptr; };
  const auto two = [&] { return Affine{one(), one()}; };
  return {two(), two(), two(), two(), two(), two(), two(), two(), two(), one(), one(), one()};
}

inline void run_block_backward(const Call& call, const Tensor& convolved, const MaybeTensor& kept,
                               const BlockTensors& parameters, const BlockGeometry& geometry,
                               const BlockSettings& settings, const BlockSaved& saved,
                               const MaybeTensor& grad_out, const MaybeTensor& grad_rounded,
                               const Tensor& grad_features, const Tensor& grad_convolved,
                               const Tensor& gradients) {
  BlockAxes axes(call, convolved);
  call.submit_on_gpu(BlockBackward{
      axes.block(convolved, kept, parameters, geometry, settings, saved),
      call.get<float>(grad_out, "grad_out", {axes.points, axes.channels}),
      grad_rounded ? axes.operand(*grad_rounded, "grad_rounded") : nullptr,
      call.get<float>(grad_features, "grad_features", {axes.points, axes.channels}),
      axes.operand(grad_convolved, "grad_convolved"), cut_gradients(call, parameters, gradients)});
}

}  // namespace kernelyard::pointops
