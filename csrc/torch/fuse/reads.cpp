#include "fuse/reads.h"

#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pythoncapi_compat.h>

#include <bit>

#include "runtime/eligibility.h"

namespace fastops::fused {
namespace {

int64_t pack_bytes(std::initializer_list<int64_t> fields) {
  int64_t packed = 0;
  for (const int64_t field : fields) packed = packed << 8 | (field & 0xff);
  return packed;
}

int64_t current_modes() {
  using namespace at::autocast;
  const auto code = [](at::ScalarType dtype) { return static_cast<int64_t>(dtype); };
  return pack_bytes({c10::GradMode::is_enabled(), code(c10::get_default_dtype_as_scalartype()),
                     is_autocast_enabled(at::kCUDA), code(get_autocast_dtype(at::kCUDA)),
                     is_autocast_enabled(at::kCPU), code(get_autocast_dtype(at::kCPU))});
}

py::object value_or_missing(PyObject* value) {
  if (!value && PyErr_Occurred()) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw py::error_already_set();
    PyErr_Clear();
  }
  return py::reinterpret_steal<py::object>(value);
}

// This spares Python making an AttributeError.
PyObject* attribute_or_null(PyObject* subject, PyObject* name) {
  PyObject* value;
  PyObject_GetOptionalAttr(subject, name, &value);
  return value;
}

// A few nanoseconds, since this lookup goes straight to Python's method cache.
bool class_has(PyObject* claim) {
  auto* type = reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(claim, 0));
  return _PyType_Lookup(type, PyTuple_GET_ITEM(claim, 1)) == PyTuple_GET_ITEM(claim, 2);
}

bool has_no_hooks(PyObject* attributes, PyObject* names) {
  const auto keys = py::reinterpret_borrow<py::tuple>(names);
  return std::all_of(keys.begin(), keys.end(), [&](py::handle name) {
    const py::object hooks = find_in_dict(attributes, name);
    return hooks && py::len(hooks) == 0;
  });
}

bool collect_number(PyObject* number, Collected& collected) {
  const bool is_float = PyFloat_Check(number);
  int overflow = 0;
  collected.key.push_back(is_float ? std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(number))
                                   : PyLong_AsLongLongAndOverflow(number, &overflow));
  collected.is_float.push_back(is_float);
  return !overflow;
}

bool collect_tensor(const at::Tensor& tensor, int64_t signature, Collected& collected) {
  if (signature_of(tensor) != signature) return false;
  if (signature < 0) return true;
  collected.tensors.push_back(tensor);
  collected.key.append(tensor.sizes().begin(), tensor.sizes().end());
  collected.key.append(tensor.strides().begin(), tensor.strides().end());
  collected.is_float.resize(collected.key.size(), false);
  return true;
}

}  // namespace

py::object find_in_dict(py::handle dict, py::handle key) {
  PyObject* value;
  if (PyDict_GetItemRef(dict.ptr(), key.ptr(), &value) < 0) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(value);
}

int64_t signature_of(const at::Tensor& tensor) {
  // All tensors that cannot be served for one reason are alike.
  if (const Reason reason = check_tensor(tensor)) return -reinterpret_cast<intptr_t>(reason);
  return pack_bytes({static_cast<int64_t>(tensor.scalar_type()),
                     std::min<int64_t>(tensor.dim(), 0xff), tensor.device().index(),
                     tensor.requires_grad()});
}

py::list Collected::numbers() const {
  py::list numbers(key.size());
  for (size_t i = 0; i < key.size(); ++i) {
    numbers[i] = is_float[i] ? py::cast(std::bit_cast<double>(key[i])) : py::cast(key[i]);
  }
  return numbers;
}

Reads::Reads(std::vector<Read> reads) : reads_(std::move(reads)), modes_(current_modes()) {}

bool Reads::run(py::handle constants, Collected& collected, bool is_replay) const {
  if (current_modes() != modes_) return false;
  auto& values = collected.values;
  c10::SmallVector<PyObject*, 16> distinct;

  const auto add = [&](PyObject* value) {
    values.push_back(value_or_missing(value));
    return true;
  };
  const auto holds = [&](ReadKind kind, PyObject* subject, int operand) {
    using enum ReadKind;
    if (!subject) return kind == kIsMissing;
    const auto constant = [&] { return PyTuple_GET_ITEM(constants.ptr(), operand); };
    switch (kind) {
      case kConstant: return add(Py_NewRef(constant()));
      case kItem:
        if (PyDict_CheckExact(subject))
          return add(find_in_dict(subject, constant()).release().ptr());
        return add(PyObject_GetItem(subject, constant()));
      case kAttribute: return add(attribute_or_null(subject, constant()));
      case kCall: return add(PyObject_CallOneArg(constant(), subject));
      case kIsMissing: return false;
      case kIs: return subject == constant();
      case kHasType: return reinterpret_cast<PyObject*>(Py_TYPE(subject)) == constant();
      case kEquals: return py::handle(subject).equal(py::handle(constant()));
      case kHasLength:
        return static_cast<Py_ssize_t>(py::len(subject)) == PyLong_AsSsize_t(constant());
      case kHasNoHooks: return is_replay || has_no_hooks(subject, constant());
      case kHasHooks: return is_replay || !has_no_hooks(subject, constant());
      case kClassHas: return class_has(constant());
      case kIsSameAs: return subject == values[operand].ptr();
      case kIsDistinct:
        distinct.push_back(subject);
        return std::ranges::count(distinct, subject) == 1;
      case kNumber: return collect_number(subject, collected);
      case kTensor:
        return collect_tensor(THPVariable_Unpack(subject), PyLong_AsLongLong(constant()),
                              collected);
    }
    return false;
  };
  for (const auto& [kind, subject, operand] : reads_) {
    if (!holds(kind, values[subject].ptr(), operand)) return false;
  }
  return true;
}

}  // namespace fastops::fused
