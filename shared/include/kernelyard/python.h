// The pybind11 side of the call boundary. Only the bindings include it.
//
// A binding is a function of a Call and of tensors and options. Python passes all but the Call,
// which is set up for the device of the first tensor. The binding runs without the GIL.
#pragma once

#include <pthread.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <tuple>

#include "kernelyard/parallel.h"
#include "kernelyard/torch.h"

namespace kernelyard {

using MaybeTensor = std::optional<Tensor>;

// A Python function that allocates results in the middle of a call: those whose length only a
// kernel can tell, for example. It must keep them alive.
template <class Result>
struct Allocator {
  py::handle function;

  template <class... Lengths>
  Result operator()(Lengths... lengths) const {
    const py::gil_scoped_acquire gil;
    return function(lengths...).template cast<Result>();
  }
};

}  // namespace kernelyard

namespace pybind11::detail {

template <class Layout>
struct type_caster<Layout, std::enable_if_t<std::is_base_of_v<kernelyard::Tensor, Layout>>> {
  PYBIND11_TYPE_CASTER(Layout, const_name("torch.Tensor"));

  bool load(handle source, bool) {
    value = kernelyard::borrow<Layout>(source);
    return true;
  }
};

template <class Result>
struct type_caster<kernelyard::Allocator<Result>> {
  PYBIND11_TYPE_CASTER(kernelyard::Allocator<Result>, const_name("Callable"));

  bool load(handle source, bool) {
    value.function = source;
    return PyCallable_Check(source.ptr());
  }
};

}  // namespace pybind11::detail

namespace kernelyard {

// Finds the first tensor among a binding's arguments, at any depth. Null if there is none.
struct FirstTensor {
  template <class... Arguments>
  static const Tensor* among(const Arguments&... arguments) {
    const Tensor* found = nullptr;
    (void)((found = in(arguments)) || ...);
    return found;
  }

 private:
  template <class T>
  static const Tensor* in([[maybe_unused]] const T& value) {
    if constexpr (std::is_base_of_v<Tensor, T>) return &value;
    return nullptr;
  }
  template <class T>
  static const Tensor* in(const std::optional<T>& maybe) {
    return maybe ? in(*maybe) : nullptr;
  }
  template <class... T>
  static const Tensor* in(const std::tuple<T...>& group) {
    return std::apply(among<T...>, group);
  }
  template <class T, size_t kCount>
  static const Tensor* in(const std::array<T, kCount>& group) {
    return std::apply([](const auto&... each) { return among(each...); }, group);
  }
  template <class T>
  static const Tensor* in(const std::vector<T>& list) {
    return list.empty() ? nullptr : in(list.front());
  }
};

template <class Result, class... Arguments>
void define_kernel(py::module_& module, const char* name,
                   Result (*binding)(const Call&, Arguments...)) {
  module.def(name, [binding](Arguments... arguments) {
    const Tensor* first = FirstTensor::among(arguments...);
    const CallScope scope(first ? gpu_of(*first) : -1);
    const py::gil_scoped_release without_gil;
    return binding(scope.call(), arguments...);
  });
}

// For a binding that reads indices. Python adds a last argument, `check`, and gets back the result
// of Call::checking.
template <class... Arguments>
void define_checked_kernel(py::module_& module, const char* name,
                           void (*binding)(const Call&, Arguments...)) {
  module.def(name, [binding](Arguments... arguments, bool check) {
    const Tensor* first = FirstTensor::among(arguments...);
    const CallScope scope(first ? gpu_of(*first) : -1);
    const py::gil_scoped_release without_gil;
    return scope.call().checking(check, [&](const Call& call) { binding(call, arguments...); });
  });
}

// What the Python runtime expects of every plugin's module.
inline void define_runtime(py::module_& module) {
  const auto name = module.attr("__name__").cast<std::string>();
  package_name = name.substr(0, name.rfind('.'));
  pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const DtypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    }
  });
#ifdef KERNELYARD_CUDA_ARCHS
  module.attr("cuda_archs") = KERNELYARD_CUDA_ARCHS;
#else
  module.attr("cuda_archs") = "";
#endif
  module.def("connect_torch", connect_torch);
  module.def("require_cuda_build", require_cuda_build);
  module.def("simd_level", [] { return kIsaNames[int(active_isa())]; });
  module.def("used_gpus", [] { return used_gpus; });
  module.def("take_deferred_flag", [](int gpu) {
    const CallScope scope(gpu);
    const py::gil_scoped_release without_gil;
    return take_flag(scope.call().cuda, deferred_flag(scope.call().cuda));
  });
}

}  // namespace kernelyard
