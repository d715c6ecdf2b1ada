// The checks on submanifold convolution.
#pragma once

#include "../convolution.h"
#include "precision.h"

namespace kernelyard::pointops {

// The axes of one call. The first tensor that has an axis sets its size.
struct ConvolutionAxes {
  const Call& call;
  Precision precision;
  Dim points{"N"}, taps{"taps", kMaxTaps}, size[3] = {{"kx"}, {"ky"}, {"kz"}};
  Dim inputs{"in", kMaxConvolutionChannels}, outputs{"out", kMaxConvolutionChannels};

  ConvolutionAxes(const Call& call, const Tensor& features)
      : call(call), precision(precision_of(call, features)) {}

  void* rows(const Tensor& tensor, const char* name, Dim& channels) {
    return get_floats(call, precision, tensor, name, {points, channels});
  }

  float* weights(const Tensor& tensor, const char* name, Dim& first, Dim& last) {
    return call.get<float>(tensor, name, {first, size[0], size[1], size[2], last});
  }

  // Call it after the weights have been checked.
  Convolution table(const Tensor& neighbours, const Tensor& order) {
    const int step = call.on_gpu() ? kGpuChannelStep : kCpuChannelStep;
    if (inputs < 1 || outputs < 1 || inputs % step || outputs % step) {
      fail("weight: expected channels in multiples of ", step);
    }
    const int* listed = call.get<int>(neighbours, "table", {taps, points});
    if (taps < 1 || taps != size[0] * size[1] * size[2]) {
      fail("weight: expected ", taps.size, " taps, as in table");
    }
    return {listed,      call.get<int>(order, "table", {points}),
            int(points), int(taps),
            int(inputs), int(outputs),
            precision};
  }
};

inline void convolve(const Call& call, const Tensor& features, const Tensor& weight,
                     const MaybeTensor& bias, const Tensor& neighbours, const Tensor& order,
                     bool transposed, const Tensor& out) {
  ConvolutionAxes axes(call, features);
  const void* read = axes.rows(features, "features", axes.inputs);
  const float* matrices = transposed ? axes.weights(weight, "weight", axes.inputs, axes.outputs)
                                     : axes.weights(weight, "weight", axes.outputs, axes.inputs);
  call.submit(Convolve{axes.table(neighbours, order), read, matrices,
                       call.get<float>(bias, "bias", {axes.outputs}), transposed,
                       axes.rows(out, "out", axes.outputs)});
}

inline void convolution_weight_gradient(const Call& call, const Tensor& features,
                                        const Tensor& grad_out, const Tensor& neighbours,
                                        const Tensor& order, const Tensor& grad_weight,
                                        const MaybeTensor& grad_bias) {
  ConvolutionAxes axes(call, features);
  const void* read = axes.rows(features, "features", axes.inputs);
  const void* incoming = axes.rows(grad_out, "grad_out", axes.outputs);
  float* result = axes.weights(grad_weight, "grad_weight", axes.outputs, axes.inputs);
  call.submit(LayerGradient{axes.table(neighbours, order), read, incoming, result,
                            call.get<float>(grad_bias, "grad_bias", {axes.outputs})});
}

}  // namespace kernelyard::pointops
