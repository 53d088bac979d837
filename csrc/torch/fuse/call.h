// The part of the extension module that fastops/_fuse/ uses.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace fastops::fused {

void define_functions(py::module_& module);

}  // namespace fastops::fused
