// The Python bindings. An op returns its result, or None for "let PyTorch do it".
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "ops/arguments.h"
#include "ops/eligibility.h"
#include "ops/observe.h"
#include "ops/route.h"

namespace fastops {
namespace {

using py::handle;

// `read` reads the arguments and returns the call, which then runs without the GIL.
template <typename Read>
PyObject* dispatch(Op op, Read&& read) {
  HANDLE_TH_ERRORS
  Arguments args;
  args.check_modes();
  args.decline(check_thread());
  const auto call = read(args);
  Outcome outcome = args.declined();
  if (!outcome.declined) {
    const py::gil_scoped_release unlocked;
    const ProfiledStep profiled(op);
    outcome = call();
  }
  if (!outcome.declined) return THPVariable_Wrap(std::move(outcome.result));
  report_fallback(op, outcome.declined);
  Py_RETURN_NONE;
  END_HANDLE_TH_ERRORS
}

template <Op kOp, Outcome (*kActivation)(const at::Tensor&, bool)>
PyObject* bound_activation(handle input, handle inplace) {
  return dispatch(kOp, [&](Arguments& args) {
    return [&x = args.tensor(input), in_place = args.flag(inplace)] {
      return kActivation(x, in_place);
    };
  });
}

PyObject* bound_hardtanh(handle input, handle min, handle max, handle inplace) {
  return dispatch(Op::kHardtanh, [&](Arguments& args) {
    return [&x = args.tensor(input), low = args.number(min), high = args.number(max),
            in_place = args.flag(inplace)] { return hardtanh(x, low, high, in_place); };
  });
}

template <Op kOp>
PyObject* bound_clamp(handle input, handle min, handle max, handle inplace, handle out) {
  const auto with_bounds = [&](auto read_bound) {
    return dispatch(kOp, [&](Arguments& args) {
      return [in_place = args.flag(inplace), &x = args.tensor(input), low = (args.*read_bound)(min),
              high = (args.*read_bound)(max), &into = args.optional_tensor(out)] {
        return clamp(kOp, x, low, high, in_place, into);
      };
    });
  };
  const bool has_tensor_bound = Arguments::is_tensor(min) || Arguments::is_tensor(max);
  return has_tensor_bound ? with_bounds(&Arguments::optional_tensor)
                          : with_bounds(&Arguments::optional_number);
}

PyObject* bound_copy_into(handle destination, handle source, handle non_blocking) {
  return dispatch(Op::kCopyInto, [&](Arguments& args) {
    args.flag(non_blocking);  // It means nothing within one device.
    return [&to = args.tensor(destination), &from = args.tensor(source)] {
      return copy_into(to, from);
    };
  });
}

template <Op kOp>
PyObject* bound_copy(handle input, handle dtype, handle memory_format) {
  return dispatch(kOp, [&](Arguments& args) {
    return [&x = args.tensor(input), type = args.optional_dtype(dtype),
            format = memory_format.is_none() ? at::MemoryFormat::Preserve
                                             : args.memory_format(memory_format)] {
      return copy(kOp, x, type.value_or(x.scalar_type()), format);
    };
  });
}

PyObject* bound_contiguous(handle input, handle memory_format) {
  return dispatch(Op::kContiguous, [&](Arguments& args) {
    return [&x = args.tensor(input), format = args.memory_format(memory_format)] {
      return contiguous(x, format);
    };
  });
}

template <Op kOp>
PyObject* bound_reduce(handle input, handle dim, handle keepdim, handle dtype, handle out) {
  return dispatch(kOp, [&](Arguments& args) {
    return [&x = args.tensor(input), dims = args.dims(dim), keep = args.flag(keepdim),
            type = args.optional_dtype(dtype), &into = args.optional_tensor(out)] {
      return reduce_dims(kOp, x, dims, keep, type, into);
    };
  });
}

PyObject* bound_pool(handle input, handle spatial_dims, handle is_global) {
  return dispatch(Op::kAdaptiveAvgPool, [&](Arguments& args) {
    if (!args.flag(is_global)) args.decline("the output size is not 1");
    return [&x = args.tensor(input), dims = args.integer(spatial_dims)] {
      return global_avg_pool(x, dims);
    };
  });
}

PyObject* bound_scale_clamp(handle input, handle scale, handle bias, handle min, handle max,
                            handle round, handle dtype, handle memory_format, handle out) {
  return dispatch(Op::kScaleClamp, [&](Arguments& args) {
    return
        [&x = args.tensor(input), scales = args.coefficient(scale), biases = args.coefficient(bias),
         options = ScaleClampOptions{args.optional_number(min), args.optional_number(max),
                                     args.flag(round), args.optional_dtype(dtype),
                                     args.memory_format(memory_format)},
         &into = args.optional_tensor(out)] {
          return scale_clamp(x, scales, biases, options, into);
        };
  });
}

PyObject* bound_masked_mean(handle input, handle mask, handle dim, handle keepdim) {
  return dispatch(Op::kMaskedMean, [&](Arguments& args) {
    return [&x = args.tensor(input), &flags = args.tensor(mask), dims = args.dims(dim),
            keep = args.flag(keepdim)] { return masked_mean(x, flags, dims, keep); };
  });
}

PyObject* bound_clamp_mean(handle input, handle min, handle max, handle dim, handle keepdim) {
  return dispatch(Op::kClampMean, [&](Arguments& args) {
    return [&x = args.tensor(input), low = args.optional_number(min),
            high = args.optional_number(max), dims = args.dims(dim),
            keep = args.flag(keepdim)] { return clamp_mean(x, low, high, dims, keep); };
  });
}

PyObject* bound_swiglu(handle input, handle up, handle limit, handle alpha, handle up_bias,
                       handle interleaved) {
  return dispatch(Op::kClampedSwiglu, [&](Arguments& args) {
    return [&x = args.tensor(input), &second = args.optional_tensor(up),
            options = SwigluOptions{args.optional_real(limit), args.number(alpha).toDouble(),
                                    args.number(up_bias).toDouble(), args.flag(interleaved)}] {
      return clamped_swiglu(x, second, options);
    };
  });
}

template <typename... Handles, size_t... I>
PyObject* call_with(PyObject* (*function)(Handles...), PyObject* const* arguments,
                    std::index_sequence<I...>) {
  return function(arguments[I]...);
}

template <typename... Handles>
PyObject* call_with(PyObject* (*function)(Handles...), PyObject* const* arguments, size_t count) {
  if (count == sizeof...(Handles)) {
    return call_with(function, arguments, std::index_sequence_for<Handles...>{});
  }
  return PyErr_Format(PyExc_TypeError, "expected %zu arguments", sizeof...(Handles));
}

// The ops skip pybind11's overload resolution, which allocates on every call.
template <auto kFunction>
PyMethodDef method(const char* name) {
  const auto entry = +[](PyObject*, PyObject* const* arguments, Py_ssize_t count) {
    return call_with(kFunction, arguments, count);
  };
  return {name, reinterpret_cast<PyCFunction>(entry), METH_FASTCALL, nullptr};
}

void notify_python(const Event& event) {
  const py::gil_scoped_acquire locked;
  try {
    py::module_::import("fastops._observe")
        .attr("notify")(event.step.name(), event.kernel, event.plan, event.fallback,
                        event.is_routed_fallback);
  } catch (py::error_already_set& error) {
    // In this form, the autograd engine carries an exception from its thread to the caller's.
    error.restore();
    python_error carried;
    carried.persist();
    throw carried;
  }
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m, py::mod_gil_not_used()) {
  Arguments::import_types();
  static PyMethodDef ops[] = {
      method<bound_hardtanh>("hardtanh"),
      method<bound_activation<Op::kRelu6, relu6>>("relu6"),
      method<bound_activation<Op::kRelu, relu>>("relu"),
      method<bound_activation<Op::kHardsigmoid, hardsigmoid>>("hardsigmoid"),
      method<bound_activation<Op::kHardswish, hardswish>>("hardswish"),
      method<bound_clamp<Op::kClamp>>("clamp"),
      method<bound_clamp<Op::kClampMin>>("clamp_min"),
      method<bound_clamp<Op::kClampMax>>("clamp_max"),
      method<bound_copy_into>("copy_"),
      method<bound_copy<Op::kCopy>>("copy"),
      method<bound_copy<Op::kClone>>("clone"),
      method<bound_contiguous>("contiguous"),
      method<bound_reduce<Op::kMean>>("mean"),
      method<bound_reduce<Op::kSum>>("sum"),
      method<bound_pool>("adaptive_avg_pool"),
      method<bound_scale_clamp>("scale_clamp"),
      method<bound_masked_mean>("masked_mean"),
      method<bound_clamp_mean>("clamp_mean"),
      method<bound_swiglu>("clamped_swiglu"),
      {},
  };
  if (PyModule_AddFunctions(m.ptr(), ops) != 0) throw py::error_already_set();

  m.def("set_listening", [](bool listening) { listener = listening ? notify_python : nullptr; });
  m.def("set_routing", set_routing);
  m.def("set_limits", [](int blocks, int threads) {
    block_limit = blocks;
    flat_threads = threads;
  });
}

}  // namespace fastops
