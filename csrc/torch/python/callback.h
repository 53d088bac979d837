// Calling Python from a thread that may not hold the GIL, such as autograd's.
#pragma once

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

namespace fastops {

template <typename F>
auto call_python(F&& f) {
  const py::gil_scoped_acquire locked;
  try {
    return f();
  } catch (py::error_already_set& error) {
    // In this form, the autograd engine carries an exception from its thread to the caller's.
    error.restore();
    python_error carried;
    carried.persist();
    throw carried;
  }
}

}  // namespace fastops
