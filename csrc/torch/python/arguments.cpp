#include "python/arguments.h"

#include <torch/csrc/Dtype.h>
#include <torch/csrc/MemoryFormat.h>
#include <torch/csrc/autograd/python_variable.h>

#include "runtime/eligibility.h"

namespace fastops {
namespace {

constexpr Reason kUnusualArgument = "an argument is not a plain Python value of the expected type";

const at::Tensor kUndefined;

}  // namespace

bool Arguments::is_tensor(py::handle value) { return THPVariable_CheckExact(value.ptr()); }

const at::Tensor& Arguments::tensor(py::handle value) {
  if (!is_tensor(value)) decline("an argument is a tensor subclass or not a tensor");
  if (declined_) return kUndefined;
  const at::Tensor& unpacked = THPVariable_Unpack(value.ptr());
  decline(check_tensor(unpacked));
  return unpacked;
}

const at::Tensor& Arguments::optional_tensor(py::handle value) {
  return value.is_none() ? kUndefined : tensor(value);
}

int64_t Arguments::integer(py::handle value) {
  int overflow = 1;
  const int64_t result =
      PyLong_CheckExact(value.ptr()) ? PyLong_AsLongLongAndOverflow(value.ptr(), &overflow) : 0;
  if (overflow) decline(kUnusualArgument);
  return result;
}

at::Scalar Arguments::number(py::handle value) {
  if (PyFloat_Check(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
  return integer(value);
}

Bound Arguments::optional_number(py::handle value) {
  return value.is_none() ? Bound() : number(value);
}

std::optional<double> Arguments::optional_real(py::handle value) {
  return value.is_none() ? std::nullopt : std::optional(number(value).toDouble());
}

bool Arguments::flag(py::handle value) {
  if (!PyBool_Check(value.ptr())) decline(kUnusualArgument);
  return value.ptr() == Py_True;
}

at::DimVector Arguments::dims(py::handle value) {
  if (value.is_none()) return {};
  if (PyList_Check(value.ptr())) {
    // A copy, because without the GIL another thread may resize the list.
    const auto copy = py::reinterpret_steal<py::object>(PyList_AsTuple(value.ptr()));
    if (!copy) throw py::error_already_set();
    return dims(copy);
  }
  if (!PyTuple_Check(value.ptr())) return {integer(value)};
  at::DimVector result;
  for (const py::handle dim : py::reinterpret_borrow<py::tuple>(value)) {
    result.push_back(integer(dim));
  }
  return result;
}

std::optional<at::ScalarType> Arguments::optional_dtype(py::handle value) {
  if (THPDtype_Check(value.ptr())) return reinterpret_cast<THPDtype*>(value.ptr())->scalar_type;
  if (!value.is_none()) decline(kUnusualArgument);
  return std::nullopt;
}

at::MemoryFormat Arguments::memory_format(py::handle value) {
  if (THPMemoryFormat_Check(value.ptr())) {
    return reinterpret_cast<THPMemoryFormat*>(value.ptr())->memory_format;
  }
  decline(kUnusualArgument);
  return at::MemoryFormat::Preserve;
}

}  // namespace fastops
