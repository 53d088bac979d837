// Makes an op a function of the extension module, which returns the op's result, or None for "let
// PyTorch do it". An op's file says:
//
//   auto read_relu(const Op& op, Arguments& args, handle input, handle inplace) {
//     return [&op, &x = args.tensor(input), in_place = args.flag(inplace)] { return ...; };
//   }
//   const Method<kRelu, read_relu> kReluMethod;
//
// The closure runs without the GIL, once the thread and every argument have passed their checks.
#pragma once

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "python/arguments.h"
#include "python/modes.h"
#include "runtime/eligibility.h"
#include "runtime/observe.h"

namespace fastops {

using py::handle;

inline std::vector<PyMethodDef>& method_table() {
  static std::vector<PyMethodDef> table;
  return table;
}

template <const auto& kOp, auto kRead>
class Method {
 public:
  // Not through pybind11, whose overload resolution allocates on every call.
  Method() {
    method_table().push_back({kOp.name, reinterpret_cast<PyCFunction>(entry), METH_FASTCALL});
  }

 private:
  template <typename Call, typename OpType, typename... Handles>
  static constexpr size_t count_handles(Call (*)(const OpType&, Arguments&, Handles...)) {
    return sizeof...(Handles);
  }

  static PyObject* entry(PyObject*, PyObject* const* values, Py_ssize_t count) {
    constexpr size_t kCount = count_handles(kRead);
    if (count != kCount) return PyErr_Format(PyExc_TypeError, "expected %zu arguments", kCount);
    return dispatch(values, std::make_index_sequence<kCount>{});
  }

  template <size_t... I>
  static PyObject* dispatch(PyObject* const* values, std::index_sequence<I...>) {
    HANDLE_TH_ERRORS
    Arguments args;
    const bool may_replay = may_be_in_checkpoint();
    args.decline(may_replay ? check_modes_as_in_forward(kOp) : check_modes());
    const auto call = kRead(kOp, args, values[I]...);
    Outcome outcome = args.declined();
    if (!outcome.declined) {
      const py::gil_scoped_release unlocked;
      const ProfiledStep profiled(kOp);
      std::optional<WithoutModes> hidden;
      if (may_replay) hidden.emplace();
      outcome = call();
    }
    if (!outcome.declined) return THPVariable_Wrap(std::move(outcome.result));
    report_fallback(kOp, outcome.declined);
    Py_RETURN_NONE;
    END_HANDLE_TH_ERRORS
  }
};

}  // namespace fastops
