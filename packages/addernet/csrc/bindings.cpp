#include <array>
#include <numeric>

#include "adder.h"
#include "batch_norm.h"
#include "distance.h"
#include "kernelyard/python.h"

namespace kernelyard::addernet {
namespace {

// These keep every coordinate, padding included, inside an int.
constexpr int64_t kMaxSide = 1 << 30;
constexpr int64_t kMaxStep = 1 << 27;
constexpr int64_t kMaxFanIn = 1 << 30;

using Pair = std::array<int64_t, 2>;

// A tensor that a kernel reaches through its strides, so that it is never copied.
struct StridedTensor : Tensor {
  bool has_kernel_layout() const { return true; }

  int64_t stride(int axis) const {
    if (strides) return strides[axis];
    return std::accumulate(shape + axis + 1, shape + ndim, int64_t(1), std::multiplies());
  }
};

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
              std::optional<double> eta, bool signs, const Tensor& grad_output,
              const MaybeTensor& grad_input, const MaybeTensor& grad_weight) {
  with_float_type(input, "input", [&](auto zero) {
    using T = decltype(zero);
    Operands<T> in(call, input, weight, window);
    const T* grad = in.like_output(grad_output, "grad_output");
    if (grad_input) {
      T* result = in.like_input(*grad_input, "grad_input");
      const auto submit = [&](auto job) {
        job = {in.layer, grad, in.weight, in.input, nullptr, result};
        if (job.results()) call.submit(job);
      };
      signs ? submit(Gather<T, true, true>{}) : submit(Gather<T, true>{});
    }
    if (grad_weight) {
      T* result = in.like_weight(*grad_weight, "grad_weight");
      const WeightGradient<T> job{in.layer,        grad,  in.input, in.weight, eta.has_value(),
                                  eta.value_or(0), result};
      if (in.layer.weights()) call.submit(job);
    }
  });
}

// The two sides of `cdist`.
template <class T>
struct Sides {
  Dim batch{"B"}, rows{"P", kMaxSide}, other_rows{"R", kMaxSide}, features{"M", kMaxSide};
  Pairs<T> pairs;

  Sides(const Call& call, const Tensor& x1, const Tensor& x2) {
    const T* own = call.get<T>(x1, "x1", {batch, rows, features});
    const T* others = call.get<T>(x2, "x2", {batch, other_rows, features});
    pairs = {batch, int(rows), int(other_rows), int(features), own, others};
  }
};

void distances(const Call& call, const Tensor& x1, const Tensor& x2, const Tensor& output) {
  with_float_type(x1, "x1", [&](auto zero) {
    using T = decltype(zero);
    Sides<T> in(call, x1, x2);
    const Distances<T> job{in.pairs,
                           call.get<T>(output, "output", {in.batch, in.rows, in.other_rows})};
    if (job.count()) call.submit(job);
  });
}

// The distances' gradient is often expanded or transposed, and a copy would be as large as they
// are.
void distance_gradient(const Call& call, const Tensor& x1, const Tensor& x2,
                       const StridedTensor& grad_output, const Tensor& grad_x1) {
  with_float_type(x1, "x1", [&](auto zero) {
    using T = decltype(zero);
    Sides<T> in(call, x1, x2);
    const DistanceGradient<T> job{
        in.pairs,
        call.get<T>(grad_output, "grad_output", {in.batch, in.rows, in.other_rows}),
        grad_output.stride(0),
        grad_output.stride(1),
        grad_output.stride(2),
        call.get<T>(grad_x1, "grad_x1", {in.batch, in.rows, in.features}),
    };
    if (job.results()) call.submit(job);
  });
}

// The input of a batch normalisation, and the tensors that have its shape or its channels.
struct Normalised {
  Dim batch{"N"}, channels{"C"}, height{"H"}, width{"W"};
  const Call& call;
  const float* input;
  Planes planes;

  Normalised(const Call& call, const Tensor& x) : call(call), input(like_input(x, "input")) {
    const double plane = double(height) * width, count = plane * batch * channels;
    if (count == 0 || count > INT32_MAX || height * width % 4) {
      fail("input: expected 1 to ", INT32_MAX, " values, in planes of a multiple of 4");
    }
    planes = {int(batch), int(channels), int(plane / 4)};
  }

  template <class Given>
  float* like_input(const Given& tensor, const char* name) {
    return call.get<float>(tensor, name, {batch, channels, height, width});
  }
  template <class Given>
  float* per_channel(const Given& tensor, const char* name) {
    return call.get<float>(tensor, name, {channels});
  }
  Moments* moments(const Tensor& tensor) {
    return reinterpret_cast<Moments*>(call.get<float>(tensor, "moments", {channels, 2}));
  }
};

void batch_norm(const Call& call, const Tensor& input, const MaybeTensor& shortcut,
                const Tensor& weight, const Tensor& bias, bool relu, float eps, float momentum,
                const StridedTensor& running_mean, const StridedTensor& running_var,
                const StridedTensor& num_batches_tracked, const Tensor& moments,
                const Tensor& output) {
  Normalised in(call, input);
  call.submit_on_gpu(BatchNorm{
      in.planes,
      in.input,
      in.like_input(shortcut, "shortcut"),
      in.per_channel(weight, "weight"),
      in.per_channel(bias, "bias"),
      relu,
      eps,
      momentum,
      {in.per_channel(running_mean, "running_mean"), running_mean.stride(0)},
      {in.per_channel(running_var, "running_var"), running_var.stride(0)},
      call.get<int64_t>(num_batches_tracked, "num_batches_tracked", {}),
      in.moments(moments),
      in.like_input(output, "output"),
  });
}

void batch_norm_gradients(const Call& call, const Tensor& grad_output, const Tensor& input,
                          const Tensor& weight, const MaybeTensor& rectified, const Tensor& moments,
                          const Tensor& grad_input, const MaybeTensor& grad_shortcut,
                          const Tensor& grad_weight, const Tensor& grad_bias) {
  Normalised in(call, input);
  call.submit_on_gpu(BatchNormGradient{
      in.planes,
      in.like_input(grad_output, "grad_output"),
      in.input,
      in.per_channel(weight, "weight"),
      in.like_input(rectified, "rectified"),
      in.moments(moments),
      in.like_input(grad_input, "grad_input"),
      in.like_input(grad_shortcut, "grad_shortcut"),
      in.per_channel(grad_weight, "grad_weight"),
      in.per_channel(grad_bias, "grad_bias"),
  });
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  define_runtime(module);
  define_kernel(module, "forward", forward);
  define_kernel(module, "quantized_forward", quantized_forward);
  define_kernel(module, "backward", backward);
  define_kernel(module, "distances", distances);
  define_kernel(module, "distance_gradient", distance_gradient);
  define_kernel(module, "batch_norm", batch_norm);
  define_kernel(module, "batch_norm_gradients", batch_norm_gradients);
}

}  // namespace kernelyard::addernet
