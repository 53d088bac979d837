#include "python/modes.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/utils/pybind.h>

#include "runtime/eligibility.h"

namespace fastops {
namespace {

py::handle default_device_mode, as_in_forward;

}  // namespace

void import_for_modes() {
  const auto import = [](const char* module, const char* name) {
    return py::object(py::module_::import(module).attr(name)).release();
  };
  default_device_mode = import("torch.utils._device", "DeviceContext");
  as_in_forward = import("fastops._checkpoints", "as_in_forward");
}

Reason check_modes() {
  using Modes = at::impl::PythonTorchFunctionTLS;
  if (at::impl::torch_function_mode_enabled()) {
    const auto& mode = Modes::get_stack_at(0);
    const py::handle type = py::type::handle_of(mode->ptr(&mode->pyinterpreter()));
    const bool only_default_device = Modes::stack_len() == 1 && type.is(default_device_mode);
    if (!only_default_device) return "a __torch_function__ mode is active";
  }
  return check_thread();
}

Reason check_modes_as_in_forward(const Op& op) {
  const Reason reason = check_modes();
  if (as_in_forward(op.name, reason == nullptr).cast<bool>()) return nullptr;
  return reason ? reason : "PyTorch ran it in the checkpoint's forward";
}

}  // namespace fastops
