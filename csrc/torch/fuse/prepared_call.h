// A call whose guards have held and whose inputs have been collected.
#pragma once

#include "fuse/binding.h"

namespace fastops::fused {

// The fields of an Entry in fastops/_fuse/runtime/cache.py.
enum EntryField { kReads, kConstants, kBindings, kBind, kResultForm };
// Its ResultForm.
enum class ResultForm { kTensor, kTuple, kNone, kOther };

inline py::handle entry_field(py::handle entry, EntryField index) {
  return PyTuple_GET_ITEM(entry.ptr(), index);
}

struct PreparedCall {
  py::object entry;
  SharedBinding binding;
  Tensors tensors;
  py::object key;  // Its sizes and numbers.

  // What the function returns. `tensor_of` takes a TensorId.
  template <typename F>
  py::object result_from(F tensor_of) const {
    const auto& ids = binding->schedule().results;
    const ResultForm form{entry_field(entry, kResultForm).cast<int>()};
    if (form == ResultForm::kNone) return py::none();
    if (form == ResultForm::kTensor) return py::cast(tensor_of(*ids[0]));
    py::tuple results(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) results[i] = tensor_of(*ids[i]);
    if (form == ResultForm::kTuple) return results;
    return binding->source().attr("assemble")(results);
  }
};

}  // namespace fastops::fused
