// C++ objects that Python only holds and hands back. A capsule opens in a few nanoseconds, where
// pybind11 would look up a class in two hash tables at every call.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace fastops {

template <typename T>
py::capsule to_opaque(T value) {
  const auto destroy = [](PyObject* capsule) {
    delete static_cast<T*>(PyCapsule_GetPointer(capsule, typeid(T).name()));
  };
  return py::capsule(new T(std::move(value)), typeid(T).name(), +destroy);
}

template <typename T>
T& from_opaque(py::handle capsule) {
  void* pointer = PyCapsule_GetPointer(capsule.ptr(), typeid(T).name());
  if (!pointer) throw py::error_already_set();
  return *static_cast<T*>(pointer);
}

}  // namespace fastops
