// The pybind11 side of the call boundary. Only bindings.cpp includes it.
#pragma once

#include <pthread.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "kernelyard/call.h"
#include "kernelyard/parallel.h"

namespace kernelyard {

// Python's functions from a tensor to a DLPack capsule: of its own data, and of a dense copy.
inline pybind11::handle export_tensor, export_copy;

}  // namespace kernelyard

namespace pybind11::detail {

// Borrows a tensor for the call, or a copy of it if it is not dense and aligned.
template <>
struct type_caster<kernelyard::Tensor> {
  PYBIND11_TYPE_CASTER(kernelyard::Tensor, const_name("torch.Tensor"));

  bool load(handle source, bool) {
    borrow(kernelyard::export_tensor, source);
    if (!value.usable()) borrow(kernelyard::export_copy, source);
    return true;
  }

 private:
  void borrow(handle exporter, handle source) {
    const auto capsule =
        reinterpret_steal<object>(PyObject_CallOneArg(exporter.ptr(), source.ptr()));
    void* tensor = capsule ? PyCapsule_GetPointer(capsule.ptr(), "dltensor") : nullptr;
    if (!tensor) throw error_already_set();
    loader_life_support::add_patient(capsule);
    value = *static_cast<kernelyard::Tensor*>(tensor);
  }
};

// Reads the runtime's tuple (device index or -1, stream, threads, scratch allocator, check).
template <>
struct type_caster<kernelyard::Call> {
  PYBIND11_TYPE_CASTER(kernelyard::Call, const_name("Call"));

  bool load(handle source, bool) {
    if (!PyTuple_Check(source.ptr()) || PyTuple_GET_SIZE(source.ptr()) != 5) return false;
    const auto item = [&](int index) { return handle(PyTuple_GET_ITEM(source.ptr(), index)); };
    value.cuda.device = item(0).cast<int>();
    value.cuda.stream = reinterpret_cast<void*>(item(1).cast<uintptr_t>());
    value.threads = item(2).cast<int>();
    value.check = item(4).cast<bool>();
    value.own_flag = {};
    value.isa = value.on_gpu() ? kernelyard::Isa::kBaseline : kernelyard::active_isa();
    value.cuda.allocate = [allocator = item(3)](size_t bytes) {
      gil_scoped_acquire gil;
      return reinterpret_cast<void*>(allocator(bytes).cast<uintptr_t>());
    };
    return true;
  }
};

}  // namespace pybind11::detail

namespace kernelyard {

using MaybeTensor = std::optional<Tensor>;

using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;

template <class... Arguments>
void define_kernel(pybind11::module_& module, const char* name,
                   void (*binding)(const Call&, Arguments...)) {
  const auto guarded = [binding](Call call, Arguments... arguments) {
    return call.guard([&](const Call& ready) { binding(ready, arguments...); });
  };
  module.def(name, guarded, WithoutGil());
}

// What the Python runtime expects of every plugin's module.
inline void define_runtime(pybind11::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });
  pybind11::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const DtypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    }
  });
  module.def("set_exporters", [](pybind11::object as_is, pybind11::object copied) {
    export_tensor = as_is.release(), export_copy = copied.release();
  });
  module.def("simd_level", [] { return kIsaNames[int(active_isa())]; });
#ifdef KERNELYARD_CUDA_ARCHS
  module.attr("cuda_archs") = KERNELYARD_CUDA_ARCHS;
  module.def("check_device", [](const Call& call) { check_device(call.cuda); }, WithoutGil());
#else
  module.attr("cuda_archs") = "";
#endif
  const auto take = [](const Call& call) { return take_flag(call.cuda, deferred_flag(call.cuda)); };
  module.def("take_deferred_flag", take, WithoutGil());
}

}  // namespace kernelyard
