// The extension module: the ops' methods, and the switches behind enable(), record() and the like.
#include "fuse/call.h"
#include "python/callback.h"
#include "python/method.h"
#include "runtime/routing.h"
#include "runtime/specialized.h"

namespace fastops {
namespace {

std::atomic<PyObject*> python_listener{nullptr};

void notify_python(const Event& event) {
  call_python([&] {
    const handle notify(python_listener.load());
    const Report* const ran = event.report;
    if (!ran)
      return void(
          notify(event.step.name(), py::none(), "", event.fallback, event.is_routed_fallback));
    notify(event.step.name(), ran->kernel, ran->plan, py::none(), false, ran->is_specialized,
           ran->why_not_specialized);
  });
}

void set_listener(py::object function) {
  const bool listens = !function.is_none();
  // Never released, since another thread may be about to call it.
  if (listens && function.ptr() != python_listener) python_listener = function.release().ptr();
  listener = listens ? notify_python : nullptr;
}

std::atomic<PyObject*> python_compiler{nullptr};

void compile_in_python(c10::Device where, const KernelSource& source, SpecializedKernel& kernel) {
  call_python([&] {
    const py::cpp_function deliver([&kernel](const py::object& outcome) {
      const auto text = outcome.cast<std::string>();
      py::isinstance<py::bytes>(outcome) ? kernel.set_image(text) : kernel.refuse(text);
    });
    handle(python_compiler.load())(waits_for_specialized.load(), where, source.header, source.name,
                                   std::vector(source.numbers, source.numbers + source.count),
                                   source.calls_math_library, deliver);
  });
}

void set_specializing(py::object compiler, bool is_on, bool waits, int64_t least_elements) {
  if (compiler.ptr() != python_compiler) python_compiler = compiler.release().ptr();
  compile_specialized = compile_in_python;
  least_specialized_elements = least_elements;
  waits_for_specialized = waits;
  specializes = is_on;
}

}  // namespace

PYBIND11_MODULE(FASTOPS_MODULE, m, py::mod_gil_not_used()) {
  import_for_modes();
  fused::define_functions(m);
  method_table().push_back({});  // Marks the end.
  if (PyModule_AddFunctions(m.ptr(), method_table().data()) != 0) throw py::error_already_set();

  m.def("set_listener", set_listener);
  m.def("set_specializing", set_specializing);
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
