// A call of a fused function: find its trace, find the binding for its sizes and numbers, and run.
// Python is asked only for what has not been seen before.
#include "fuse/call.h"

#include "fuse/node.h"
#include "fuse/reads.h"
#include "python/method.h"
#include "runtime/device.h"
#include "runtime/dtypes.h"
#include "runtime/torch_rules.h"

namespace fastops::fused {
namespace {

// The fields of an Entry in fastops/_fuse/function.py.
enum EntryField { kReads, kConstants, kBindings, kBind, kResultForm };
// Its ResultForm.
enum class ResultForm { kTensor, kTuple, kOther };

handle entry_field(handle entry, EntryField index) { return PyTuple_GET_ITEM(entry.ptr(), index); }

py::object leave_to_torch(Reason reason) {
  report_fallback(kFuseOp, reason);
  return py::reinterpret_borrow<py::object>(Py_NotImplemented);
}

// A Binding, or why the function runs as written, or None if the trace does not hold after all.
py::object find_binding(handle entry, const Gathered& gathered) {
  const py::bytes key(reinterpret_cast<const char*>(gathered.key.data()),
                      gathered.key.size_in_bytes());
  if (py::object known = find_in_dict(entry_field(entry, kBindings), key)) return known;
  return entry_field(entry, kBind)(key, gathered.numbers());
}

py::object run_entry(handle entry, const std::shared_ptr<const Binding>& binding,
                     Gathered& gathered) {
  Tensors& tensors = gathered.tensors;
  if (const Reason reason = binding->check(tensors)) return leave_to_torch(reason);
  {
    const py::gil_scoped_release unlocked;
    const ProfiledStep profiled(kFuseOp);
    run_and_record(kFuseOp, binding, tensors);
  }
  const auto& ids = binding->schedule().results;
  const ResultForm form{entry_field(entry, kResultForm).cast<int>()};
  if (form == ResultForm::kTensor) return py::cast(tensors[*ids[0]]);
  py::tuple results(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) results[i] = tensors[*ids[i]];
  if (form == ResultForm::kTuple) return results;
  return binding->source().attr("assemble")(results);
}

// Takes (entries, function, args, kwargs). Returns the function's result, or NotImplemented if it
// is to run as written, or Ellipsis if it is to be traced.
PyObject* call_fused(PyObject*, PyObject* const* values, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 4 && PyTuple_Check(values[0]), "expected a tuple and 3 arguments");
  Arguments args;
  args.check_modes();
  args.decline(check_thread());
  if (args.declined()) return leave_to_torch(args.declined()).release().ptr();

  for (const handle entry : py::reinterpret_borrow<py::tuple>(values[0])) {
    Gathered gathered;
    for (int i = 1; i < count; ++i)
      gathered.values.push_back(py::reinterpret_borrow<py::object>(values[i]));
    const Reads& reads = entry_field(entry, kReads).cast<const Reads&>();
    if (!reads.run(entry_field(entry, kConstants), gathered)) continue;
    const py::object found = find_binding(entry, gathered);
    if (found.is_none()) continue;
    const py::object result =
        py::isinstance<py::str>(found)
            ? leave_to_torch(found.cast<std::string>().c_str())
            : run_entry(entry, found.cast<std::shared_ptr<Binding>>(), gathered);
    return result.inc_ref().ptr();
  }
  return Py_NewRef(Py_Ellipsis);
  END_HANDLE_TH_ERRORS
}

// For a program with these slots, whose widest step has `type`.
int longest_row(c10::Device where, at::ScalarType type, int slot_bytes, int row_slot_bytes) {
  const device::Guard guard(where);
  const fuse::Step step{.type = dtype_of(type)};
  int length = 0;
  device::check(
      kernels::find_longest_row({&step, 1, slot_bytes, row_slot_bytes}, &length).cuda_error);
  return length;
}

}  // namespace

void define_classes(py::module_& module) {
  method_table().push_back(
      {"call_fused", reinterpret_cast<PyCFunction>(call_fused), METH_FASTCALL});

  // Local to the module, so that two builds can be loaded side by side.
  py::class_<Schedule, std::shared_ptr<Schedule>>(module, "Schedule", py::module_local())
      .def(py::init<handle>());
  py::class_<Binding, std::shared_ptr<Binding>>(module, "Binding", py::module_local())
      .def(py::init<std::shared_ptr<Schedule>, const py::list&, py::object, const py::list&>());
  py::class_<Reads>(module, "Reads", py::module_local())
      .def(py::init([](const std::vector<std::tuple<int, int, int>>& given) {
        std::vector<Reads::Read> reads;
        for (const auto& [kind, subject, operand] : given)
          reads.emplace_back(ReadKind{kind}, subject, operand);
        return Reads(std::move(reads));
      }));

  module.def("signature_of", signature_of);
  module.def("longest_row", longest_row);
  module.def("check_tensor", check_tensor);
  module.def("report_unfused",
             [](const std::string& reason) { report_fallback(kFuseOp, reason.c_str()); });

  using namespace py::literals;
  module.attr("OPCODES") = opcode_names();
  module.attr("LIMITS") = py::dict("steps"_a = fuse::kMaxSteps, "tensors"_a = fuse::kMaxTensors,
                                   "slot_bytes"_a = fuse::kMaxSlotBytes, "axes"_a = fuse::kMaxAxes,
                                   "slot_bytes_in_rows"_a = fuse::kMaxSlotBytesInRows,
                                   "steps_per_total"_a = fuse::kStepsPerTotal,
                                   "whole_row_axes"_a = fuse::kMaxWholeRowAxes);
  module.attr("TORCH_RULES") =
      py::dict("clamp_passes_ties"_a = torch_rules::kClampPassesTies,
               "tensor_clamp_needs_one_bit"_a = torch_rules::kTensorClampNeedsOneBit,
               "clamp_orders_zeros"_a = torch_rules::kClampOrdersZeros);
}

}  // namespace fastops::fused
