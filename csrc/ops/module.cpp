// The Python bindings. An op returns its result, or None for "let PyTorch do it".
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "ops/arguments.h"
#include "ops/eligibility.h"
#include "ops/observe.h"

namespace fastops {
namespace {

using py::handle;

// `read` reads the arguments and returns the call, which then runs without the GIL.
template <typename Read>
py::object dispatch(Op op, Read&& read) {
  HANDLE_TH_ERRORS
  Arguments args;
  args.check_modes();
  args.decline(check_thread());
  const auto call = read(args);
  Outcome outcome = args.declined();
  if (!outcome.declined) {
    const py::gil_scoped_release unlocked;
    outcome = call();
  }
  if (!outcome.declined)
    return py::reinterpret_steal<py::object>(THPVariable_Wrap(std::move(outcome.result)));
  report_fallback(op, outcome.declined);
  return py::none();
  END_HANDLE_TH_ERRORS_PYBIND
}

template <typename Activation>
auto bind_activation(Op op, Activation activation) {
  return [=](handle input, handle inplace) {
    return dispatch(op, [&](Arguments& args) {
      return [&, &x = args.tensor(input), in_place = args.flag(inplace)] {
        return activation(x, in_place);
      };
    });
  };
}

py::object bound_hardtanh(handle input, handle min, handle max, handle inplace) {
  return dispatch(Op::kHardtanh, [&](Arguments& args) {
    return
        [&x = args.tensor(input), low = args.number(min), high = args.number(max),
         in_place = args.flag(inplace)] { return hardtanh(Op::kHardtanh, x, low, high, in_place); };
  });
}

template <Op kOp>
py::object bound_clamp(handle input, handle min, handle max, bool inplace, handle out) {
  const auto with_bounds = [&](auto read_bound) {
    return dispatch(kOp, [&](Arguments& args) {
      return [inplace, &x = args.tensor(input), low = (args.*read_bound)(min),
              high = (args.*read_bound)(max), &into = args.optional_tensor(out)] {
        return clamp(kOp, x, low, high, inplace, into);
      };
    });
  };
  const bool has_tensor_bound = Arguments::is_tensor(min) || Arguments::is_tensor(max);
  return has_tensor_bound ? with_bounds(&Arguments::optional_tensor)
                          : with_bounds(&Arguments::optional_number);
}

py::object bound_copy_into(handle destination, handle source, handle non_blocking) {
  return dispatch(Op::kCopyInto, [&](Arguments& args) {
    args.flag(non_blocking);  // It means nothing within one device.
    return [&to = args.tensor(destination), &from = args.tensor(source)] {
      return copy_into(to, from);
    };
  });
}

template <Op kOp>
py::object bound_copy(handle input, handle dtype, handle memory_format) {
  return dispatch(kOp, [&](Arguments& args) {
    return [&x = args.tensor(input), type = args.optional_dtype(dtype),
            format = memory_format.is_none() ? at::MemoryFormat::Preserve
                                             : args.memory_format(memory_format)] {
      return copy(kOp, x, type.value_or(x.scalar_type()), format);
    };
  });
}

py::object bound_contiguous(handle input, handle memory_format) {
  return dispatch(Op::kContiguous, [&](Arguments& args) {
    return [&x = args.tensor(input), format = args.memory_format(memory_format)] {
      return contiguous(x, format);
    };
  });
}

template <Op kOp>
py::object bound_reduce(handle input, handle dim, handle keepdim, handle dtype, handle out) {
  return dispatch(kOp, [&](Arguments& args) {
    return [&x = args.tensor(input), dims = args.dims(dim), keep = args.flag(keepdim),
            type = args.optional_dtype(dtype), &into = args.optional_tensor(out)] {
      return reduce_dims(kOp, x, dims, keep, type, into);
    };
  });
}

py::object bound_pool(handle input, int spatial_dims, bool is_global) {
  return dispatch(Op::kAdaptiveAvgPool, [&](Arguments& args) {
    if (!is_global) args.decline("the output size is not 1");
    return [spatial_dims, &x = args.tensor(input)] { return global_avg_pool(x, spatial_dims); };
  });
}

void notify_python(const Event& event) {
  const py::gil_scoped_acquire locked;
  try {
    const std::string op = c10::str(name_of(event.step.op), event.step.backward ? "_backward" : "");
    py::module_::import("fastops._observe")
        .attr("notify")(op, event.kernel, event.plan, event.fallback);
  } catch (py::error_already_set& error) {
    // In this form, the autograd engine carries an exception from its thread to the caller's.
    error.restore();
    python_error carried;
    carried.persist();
    throw carried;
  }
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("hardtanh", bound_hardtanh);
  m.def("relu6", bind_activation(Op::kRelu6, [](const at::Tensor& x, bool inplace) {
          return hardtanh(Op::kRelu6, x, 0, 6, inplace);
        }));
  m.def("relu", bind_activation(Op::kRelu, [](const at::Tensor& x, bool inplace) {
          return hardtanh(Op::kRelu, x, 0, std::nullopt, inplace);
        }));
  m.def("hardsigmoid", bind_activation(Op::kHardsigmoid, hardsigmoid));
  m.def("hardswish", bind_activation(Op::kHardswish, hardswish));
  m.def("clamp", bound_clamp<Op::kClamp>);
  m.def("clamp_min", bound_clamp<Op::kClampMin>);
  m.def("clamp_max", bound_clamp<Op::kClampMax>);
  m.def("copy_", bound_copy_into);
  m.def("copy", bound_copy<Op::kCopy>);
  m.def("clone", bound_copy<Op::kClone>);
  m.def("contiguous", bound_contiguous);
  m.def("mean", bound_reduce<Op::kMean>);
  m.def("sum", bound_reduce<Op::kSum>);
  m.def("adaptive_avg_pool", bound_pool);

  m.def("set_listening", [](bool listening) { listener = listening ? notify_python : nullptr; });
  m.def("set_limits", [](int blocks, int threads) {
    block_limit = blocks;
    flat_threads = threads;
  });
}

}  // namespace fastops
