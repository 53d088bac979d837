// A call of a fused function: find its trace, find the binding for its sizes and numbers, and run.
// Python is asked only for what has not been seen before.
#include "fuse/call.h"

#include "fuse/lists.h"
#include "fuse/node.h"
#include "fuse/prepared_call.h"
#include "fuse/reads.h"
#include "python/method.h"
#include "python/opaque.h"
#include "runtime/device.h"
#include "runtime/dtypes.h"
#include "runtime/gpus.h"
#include "runtime/torch_rules.h"

namespace fastops::fused {
namespace {

py::bytes key_of(const Collected& collected) {
  return {reinterpret_cast<const char*>(collected.key.data()), collected.key.size_in_bytes()};
}

// A Binding, or why the function runs as written, or None if the trace does not hold after all.
py::object find_binding(handle entry, handle key, const Collected& collected) {
  if (py::object known = find_in_dict(entry_field(entry, kBindings), key)) return known;
  return entry_field(entry, kBind)(key, collected.numbers());
}

// Whether the entry's reads hold.
bool collect(handle entry, handle function, handle args, handle kwargs, bool is_replay,
             Collected& collected) {
  for (const handle root : {function, args, kwargs}) {
    collected.values.push_back(py::reinterpret_borrow<py::object>(root));
  }
  const Reads& reads = from_opaque<Reads>(entry_field(entry, kReads));
  return reads.run(entry_field(entry, kConstants), collected, is_replay);
}

// Only once.
py::object run(PreparedCall& call) {
  {
    const py::gil_scoped_release unlocked;
    const ProfiledStep profiled(kFuseOp);
    run_and_record(kFuseOp, call.binding, call.tensors);
  }
  return call.result_from([&](TensorId id) -> const at::Tensor& { return call.tensors[id]; });
}

// Whether a call that began now would be this one again.
bool is_unchanged(const PreparedCall& call, handle function, handle args) {
  Collected now;
  if (!collect(call.entry, function, args, py::dict(), /*is_replay=*/false, now)) return false;
  const auto is_same = [](const at::Tensor& a, const at::Tensor& b) { return a.is_same(b); };
  return key_of(now).equal(call.key) && std::ranges::equal(now.tensors, call.tensors, is_same);
}

// Fills in `call` from the first entry that holds, and returns null. Otherwise it returns why the
// function is to run as written, or Ellipsis if no entry holds.
//
// A replay repeats a checkpoint's forward, and so overlooks the hooks and modes that came since.
py::object prepare(handle entries, handle function, handle args, handle kwargs, bool is_replay,
                   PreparedCall& call) {
  TORCH_CHECK_TYPE(PyTuple_Check(entries.ptr()), "expected a tuple of entries");
  if (const Reason reason = is_replay ? nullptr : check_modes()) return py::str(reason);

  for (const handle entry : py::reinterpret_borrow<py::tuple>(entries)) {
    Collected collected;
    if (!collect(entry, function, args, kwargs, is_replay, collected)) continue;
    call.key = key_of(collected);
    const py::object found = find_binding(entry, call.key, collected);
    if (found.is_none()) continue;
    if (py::isinstance<py::str>(found)) return found;
    call.binding = from_opaque<SharedBinding>(found);
    if (const Reason reason = call.binding->check(collected.tensors)) return py::str(reason);
    call.entry = py::reinterpret_borrow<py::object>(entry);
    call.tensors = std::move(collected.tensors);
    return {};
  }
  return py::ellipsis();
}

// The usual call, in one step. Takes (cache, entries, function, args, kwargs). It returns the
// function's result, or that of `cache.decline(reason)`, or Ellipsis if Python must look into it.
PyObject* call_fused(PyObject*, PyObject* const* values, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 5, "expected 5 arguments");
  if (may_be_in_checkpoint()) return Py_NewRef(Py_Ellipsis);
  PreparedCall call;
  py::object outcome = prepare(values[1], values[2], values[3], values[4], false, call);
  if (!outcome) {
    outcome = run(call);
  } else if (outcome.ptr() != Py_Ellipsis) {
    outcome = handle(values[0]).attr("decline")(outcome);
  }
  return outcome.release().ptr();
  END_HANDLE_TH_ERRORS
}

// Whether this Python object is the only way to the tensor's memory.
bool is_unshared(PyObject* value) {
  const at::Tensor& tensor = THPVariable_Unpack(value);
  if (check_tensor(tensor) || tensor.use_count() > 1) return false;
  if (tensor.is_view() && tensor._base().use_count() > 1) return false;
  // Memory that cannot be resized is on loan from another library.
  const c10::Storage& storage = tensor.storage();
  return storage.resizable() && storage.use_count() == (tensor.is_view() ? 2 : 1);
}

// How many of the arguments are tensors that only the caller's variable leads to. The probe is a
// new object in such a variable, and so shows the reference count that they must have.
size_t count_own_tensors(const py::tuple& args_and_probe) {
  PyObject* const* items = PySequence_Fast_ITEMS(args_and_probe.ptr());
  PyObject* const* probe = items + args_and_probe.size() - 1;
  return std::count_if(items, probe, [&](PyObject* x) {
    return THPVariable_CheckExact(x) && Py_REFCNT(x) == Py_REFCNT(*probe) && is_unshared(x);
  });
}

// The usual case of Start in fastops/_fuse/chain.py. Takes (entries, function, args_and_probe).
// It returns a PreparedCall whose tensors are all the caller's own, or Ellipsis.
PyObject* prepare_start(PyObject*, PyObject* const* values, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 3 && PyTuple_Check(values[2]), "expected 2 arguments and a tuple");
  if (may_be_in_checkpoint()) return Py_NewRef(Py_Ellipsis);
  const size_t own = count_own_tensors(py::reinterpret_borrow<py::tuple>(values[2]));
  PreparedCall call;
  const bool is_declined(prepare(values[0], values[1], values[2], py::dict(), false, call));
  if (is_declined || call.tensors.size() != own) return Py_NewRef(Py_Ellipsis);
  return to_opaque(std::move(call)).release().ptr();
  END_HANDLE_TH_ERRORS
}

// For a program with these slots, whose widest step has `type`.
int longest_row(c10::Device where, at::ScalarType type, int slot_bytes, int row_slot_bytes) {
  const device::Guard guard(where);
  const fuse::Step step{.type = dtype_of(type)};
  int length = 0;
  throw_if_failed(kernels::find_longest_row({&step, 1, slot_bytes, row_slot_bytes}, &length));
  return length;
}

}  // namespace

void define_functions(py::module_& module) {
  method_table().push_back(
      {"call_fused", reinterpret_cast<PyCFunction>(call_fused), METH_FASTCALL});
  method_table().push_back(
      {"prepare_start", reinterpret_cast<PyCFunction>(prepare_start), METH_FASTCALL});
  module.def("prepare_fused",
             torch::wrap_pybind_function([](handle entries, handle function, handle args,
                                            handle kwargs, bool is_replay) {
               PreparedCall call;
               const py::object outcome = prepare(entries, function, args, kwargs, is_replay, call);
               return outcome ? outcome : py::object(to_opaque(std::move(call)));
             }));

  module.def("run_prepared", torch::wrap_pybind_function([](handle call) {
               const WithoutModes hidden;
               PreparedCall own = from_opaque<PreparedCall>(call);
               return run(own);
             }));
  module.def("is_unchanged", [](handle call, handle function, handle args) {
    return is_unchanged(from_opaque<PreparedCall>(call), function, args);
  });
  module.def("run_lists", torch::wrap_pybind_function(run_lists));
  module.def("entry_of", [](handle call) { return from_opaque<PreparedCall>(call).entry; });
  module.def("count_tensors",
             [](handle call) { return from_opaque<PreparedCall>(call).tensors.size(); });

  using SharedSchedule = std::shared_ptr<const Schedule>;
  module.def("make_schedule", [](handle schedule) {
    return to_opaque<SharedSchedule>(std::make_shared<Schedule>(read_schedule(schedule)));
  });
  module.def("make_binding", [](handle schedule, const py::list& numbers, py::object source,
                                const py::list& backwards) {
    return to_opaque<SharedBinding>(std::make_shared<Binding>(
        from_opaque<SharedSchedule>(schedule), numbers, std::move(source), backwards));
  });
  module.def("make_reads", [](const std::vector<std::tuple<int, int, int>>& given) {
    std::vector<Reads::Read> reads;
    for (const auto& [kind, subject, operand] : given) {
      reads.emplace_back(ReadKind{kind}, subject, operand);
    }
    return to_opaque(Reads(std::move(reads)));
  });

  module.def("signature_of", signature_of);
  module.def("longest_row", longest_row);
  module.def("sm_count", [](c10::Device where) { return known_gpu(where).sm_count; });
  module.def("check_thread", check_thread);
  module.def("check_tensor", check_tensor);
  module.def("count_own_tensors", count_own_tensors);
  module.def("report_unfused", [](const std::string& reason, bool is_routed) {
    (is_routed ? report_routed_fallback : report_fallback)(kFuseOp, reason.c_str());
  });

  using namespace py::literals;
  module.attr("OPCODES") = opcode_table();
  module.def("calls_math_library", [](uint8_t opcode, at::ScalarType type) {
    return fuse::calls_math_library(fuse::Opcode{opcode}, dtype_of(type));
  });
  module.attr("LIMITS") =
      py::dict("steps"_a = fuse::kMaxSteps, "tensors"_a = fuse::kMaxTensors,
               "slot_bytes"_a = fuse::kMaxSlotBytes, "axes"_a = fuse::kMaxAxes,
               "slot_bytes_in_rows"_a = fuse::kMaxSlotBytesInRows,
               "steps_per_accumulator"_a = fuse::kStepsPerAccumulator, "loops"_a = fuse::kMaxLoops,
               "whole_row_axes"_a = fuse::kMaxWholeRowAxes);
  module.attr("TORCH_RULES") =
      py::dict("clamp_passes_ties"_a = torch_rules::kClampPassesTies,
               "tensor_clamp_needs_one_bit"_a = torch_rules::kTensorClampNeedsOneBit,
               "clamp_orders_zeros"_a = torch_rules::kClampOrdersZeros);
}

}  // namespace fastops::fused
