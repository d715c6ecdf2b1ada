// What the compiled module asks of torch, which it does not link: tensors' addresses, the current
// stream and thread count, and scratch memory. All of this needs the GIL, unless it says otherwise.
#pragma once

#include <pybind11/pybind11.h>

#include <set>
#include <vector>

#include "kernelyard/call.h"

namespace kernelyard {

namespace py = pybind11;

// The fields of the runtime's TorchFunctions, which describes them. They are never released.
struct TorchFunctions {
  const DLPackExchangeAPI* exchange;  // null if this torch has none that we know
  py::handle to_dlpack, dense_copy, thread_count;
  py::handle current_stream, enter_device, leave_device, allocate, release;
};

inline TorchFunctions torch;

inline void connect_torch(const py::object& functions) {
  const auto keep = [&](const char* name) { return py::object(functions.attr(name)).release(); };
  torch = {nullptr,
           keep("to_dlpack"),
           keep("dense_copy"),
           keep("thread_count"),
           keep("current_stream"),
           keep("enter_device"),
           keep("leave_device"),
           keep("allocate"),
           keep("release")};
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  if (const py::handle capsule = keep("exchange_api");
      PyCapsule_IsValid(capsule.ptr(), kCapsuleName)) {
    const auto* api =
        static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
    if (api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync) {
      torch.exchange = api;
    }
  }
}

// Describes a torch tensor, which the caller keeps alive until the call from Python returns.
inline void describe(py::handle tensor, DLTensor& description) {
  if (torch.exchange) {
    if (torch.exchange->dltensor_from_py_object_no_sync(tensor.ptr(), &description)) {
      throw py::error_already_set();
    }
    return;
  }
  const py::object capsule = torch.to_dlpack(tensor);
  const void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (!managed) throw py::error_already_set();
  py::detail::loader_life_support::add_patient(capsule);  // it owns the shape and the strides
  description = static_cast<const DLManagedTensor*>(managed)->dl_tensor;
}

// Borrows the tensor, or a dense copy of it if kernels cannot read it as a Layout. So a tensor that
// a kernel is to write must be newly allocated and dense, or the kernel would write to the copy.
template <class Layout>
Layout borrow(py::handle tensor) {
  Layout borrowed;
  describe(tensor, borrowed);
  if (!borrowed.has_kernel_layout()) {
    const py::object copy = torch.dense_copy(tensor);
    py::detail::loader_life_support::add_patient(copy);
    describe(copy, borrowed);
  }
  return borrowed;
}

// The GPUs that have passed check_device.
inline std::set<int> used_gpus;

inline std::string package_name;  // such as kernelyard.addernet

inline void require_cuda_build() {
#ifndef KERNELYARD_CUDA_ARCHS
  fail<std::runtime_error>(package_name,
                           " is a CPU-only build (KERNELYARD_CUDA=0) and cannot take CUDA tensors: "
                           "move them to the CPU, or reinstall it without that setting");
#endif
}

// Sets up a Call as torch would for an operator of its own, and undoes that at the end.
class CallScope {
 public:
  // `gpu` is -1 for the CPU.
  explicit CallScope(int gpu) {
    if (gpu < 0) {
      call_.threads = torch.thread_count().cast<int>();
      call_.isa = active_isa();
      return;
    }
    require_cuda_build();
    const py::int_ index(gpu);
    held_.previous_device = torch.enter_device(index);
    stream_ = torch.current_stream(index);
    call_.cuda = {gpu, PyLong_AsVoidPtr(stream_.ptr()),
                  [this](size_t bytes) { return allocate(bytes); }};
#ifdef KERNELYARD_CUDA_ARCHS
    if (!used_gpus.count(gpu)) {
      check_device(call_.cuda);
      used_gpus.insert(gpu);
    }
#endif
  }

  CallScope(const CallScope&) = delete;

  const Call& call() const { return call_; }

 private:
  // What goes back to torch, also when the constructor or the kernel throws.
  struct Held {
    py::object previous_device;
    std::vector<py::object> scratch;

    ~Held() {
      // The allocator hands freed memory only to later work on the same stream.
      for (const py::object& address : scratch) give_back(torch.release, address);
      if (previous_device) give_back(torch.leave_device, previous_device);
    }

    static void give_back(py::handle function, py::handle argument) noexcept {
      PyObject* result = PyObject_CallOneArg(function.ptr(), argument.ptr());
      if (!result) PyErr_WriteUnraisable(function.ptr());
      Py_XDECREF(result);
    }
  };

  // Kernels call this without the GIL.
  void* allocate(size_t bytes) {
    const py::gil_scoped_acquire gil;
    return PyLong_AsVoidPtr(held_.scratch.emplace_back(torch.allocate(bytes, stream_)).ptr());
  }

  Held held_;
  py::object stream_;
  Call call_;
};

}  // namespace kernelyard
