#include <array>
#include <numeric>

#include "adder.h"
#include "kernelyard/python.h"

namespace kernelyard::addernet {
namespace {

// These keep every coordinate, padding included, inside an int.
constexpr int64_t kMaxSide = 1 << 30;
constexpr int64_t kMaxStep = 1 << 27;
constexpr int64_t kMaxFanIn = 1 << 30;

using Pair = std::array<int64_t, 2>;

// The stride, padding and dilation, each height first, and the groups.
using Window = std::tuple<Pair, Pair, Pair, int64_t>;

Axis make_axis(int64_t input, int64_t kernel, const Window& window, int which) {
  const auto take = [&](const char* name, const Pair& pair, int minimum) {
    if (pair[which] < minimum || pair[which] > kMaxStep) {
      fail(name, ": expected ", minimum, " to ", kMaxStep, ", got ", pair[which]);
    }
    return int(pair[which]);
  };
  const int stride = take("stride", std::get<0>(window), 1);
  const int padding = take("padding", std::get<1>(window), 0);
  const int dilation = take("dilation", std::get<2>(window), 1);
  const int64_t slack = input + 2 * padding - dilation * (kernel - 1) - 1;
  if (kernel < 1 || slack < 0) fail("weight: the kernel does not fit the padded input");
  return {int(input), int(slack / stride + 1),   int(kernel), stride, padding,
          dilation,   std::gcd(stride, dilation)};
}

// The two tensors that every kernel takes, and the layer that they describe.
template <class T, class Weight = T>
struct Operands {
  Dim batch{"N"}, channels{"C", kMaxSide}, height{"H", kMaxSide}, width{"W", kMaxSide};
  Dim filters{"M", kMaxSide}, depth{"C/groups"}, rows{"KH"}, columns{"KW"};
  const Call& call;
  const T* input;
  const Weight* weight;
  Layer layer;

  Operands(const Call& call, const Tensor& x, const Tensor& w, const Window& window) : call(call) {
    input = like_input(x, "input");
    weight = like_weight(w, "weight");
    const int64_t groups = std::get<3>(window);
    if (groups < 1 || groups > kMaxSide || filters % groups) {
      fail("groups: expected a divisor of the ", filters, " filters, got ", groups);
    }
    if (depth * groups != channels) {
      fail("input: expected ", depth * groups, " channels for this weight and groups, got ",
           channels);
    }
    if (double(greater<int64_t>(depth, 1)) * rows * columns > kMaxFanIn) {
      fail("weight: a filter may have at most ", kMaxFanIn, " elements");
    }
    layer = {batch,
             int(groups),
             int(depth),
             int(filters / groups),
             make_axis(height, rows, window, 0),
             make_axis(width, columns, window, 1)};
  }

  T* like_input(const Tensor& tensor, const char* name) {
    return call.get<T>(tensor, name, {batch, channels, height, width});
  }
  Weight* like_weight(const Tensor& tensor, const char* name) {
    return call.get<Weight>(tensor, name, {filters, depth, rows, columns});
  }
  T* like_output(const Tensor& tensor, const char* name) {
    return call.get<T>(tensor, name, {batch, filters, layer.y.output, layer.x.output});
  }
};

void forward(const Call& call, const Tensor& input, const Tensor& weight, const MaybeTensor& bias,
             const Window& window, const Tensor& output) {
  with_float_type(input, "input", [&](auto zero) {
    using T = decltype(zero);
    Operands<T> in(call, input, weight, window);
    const Gather<T, false> job{in.layer,
                               in.input,
                               in.weight,
                               nullptr,
                               call.get<T>(bias, "bias", {in.filters}),
                               in.like_output(output, "output")};
    if (job.results()) call.submit(job);
  });
}

void quantized_forward(const Call& call, const Tensor& input, const Tensor& weight,
                       const Tensor& step, const Tensor& zero_point, const Tensor& offset,
                       const Window& window, const Tensor& output) {
  Operands<float, uint8_t> in(call, input, weight, window);
  const QuantizedForward job{in.layer,
                             in.input,
                             in.weight,
                             call.get<float>(step, "step", {1}),
                             call.get<uint8_t>(zero_point, "zero_point", {1}),
                             call.get<float>(offset, "offset", {in.filters}),
                             in.like_output(output, "output")};
  if (in.layer.fan_in() > job.kMaxFanIn) {
    fail("weight: in 8 bits a filter may have at most ", job.kMaxFanIn, " elements");
  }
  if (in.layer.output_pixels() && in.filters) call.submit(job);
}

void backward(const Call& call, const Tensor& input, const Tensor& weight, const Window& window,
              std::optional<double> eta, const Tensor& grad_output, const MaybeTensor& grad_input,
              const MaybeTensor& grad_weight) {
  with_float_type(input, "input", [&](auto zero) {
    using T = decltype(zero);
    Operands<T> in(call, input, weight, window);
    const T* grad = in.like_output(grad_output, "grad_output");
    if (grad_input) {
      T* result = in.like_input(*grad_input, "grad_input");
      const Gather<T, true> job{in.layer, grad, in.weight, in.input, nullptr, result};
      if (job.results()) call.submit(job);
    }
    if (grad_weight) {
      T* result = in.like_weight(*grad_weight, "grad_weight");
      const WeightGradient<T> job{in.layer,        grad,  in.input, in.weight, eta.has_value(),
                                  eta.value_or(0), result};
      if (in.layer.weights()) call.submit(job);
    }
  });
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  define_runtime(module);
  define_kernel(module, "forward", forward);
  define_kernel(module, "quantized_forward", quantized_forward);
  define_kernel(module, "backward", backward);
}

}  // namespace kernelyard::addernet
