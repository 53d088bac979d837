// The extension module: the ops' methods, and the switches behind enable(), record() and the like.
#include "fuse/call.h"
#include "python/callback.h"
#include "python/method.h"
#include "runtime/routing.h"

namespace fastops {
namespace {

std::atomic<PyObject*> python_listener{nullptr};

void notify_python(const Event& event) {
  call_python([&] {
    const handle notify(python_listener.load());
    notify(event.step.name(), event.kernel, event.plan, event.fallback, event.is_routed_fallback);
  });
}

void set_listener(py::object function) {
  const bool listens = !function.is_none();
  // Never released, since another thread may be about to call it.
  if (listens && function.ptr() != python_listener) python_listener = function.release().ptr();
  listener = listens ? notify_python : nullptr;
}

}  // namespace

PYBIND11_MODULE(FASTOPS_MODULE, m, py::mod_gil_not_used()) {
  import_for_modes();
  fused::define_functions(m);
  method_table().push_back({});  // Marks the end.
  if (PyModule_AddFunctions(m.ptr(), method_table().data()) != 0) throw py::error_already_set();

  m.def("set_listener", set_listener);
  m.def("set_routing", set_routing);
  m.def("set_limits", [](int blocks, int threads) {
    block_limit = blocks;
    flat_threads = threads;
  });
  m.attr("KERNELS") = std::to_array(kKernelNames);
  m.def("set_overrides",
        [](uint32_t forced, uint32_t forbidden) { kernel_overrides = {forced, forbidden}; });
}

}  // namespace fastops
