"""Gives an op all of its spellings: `torch.`, `F.`, method, operator, in-place and `out=`."""

import types
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
import torch.nn.functional as F

from fastops._fuse.ir import graph
from fastops._fuse.trace.numpy_numbers import as_operand
from fastops._fuse.trace.state import MAX_OPS, Unfusable, tracing
from fastops._fuse.trace.tensor import Traced

Definition = Callable[..., Any]
DefinitionT = TypeVar("DefinitionT", bound=Definition)

# By the id of PyTorch's function, which is kept too.
FUNCTIONS: dict[int, tuple[object, Definition]] = {}

_NATIVE = (
    types.BuiltinFunctionType,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)


def require(condition: object, otherwise: str) -> None:
    """Also for what PyTorch rejects: the function then runs as written, and PyTorch raises."""
    if not condition:
        raise ValueError(otherwise)


def _entry(name: str, definition: Definition) -> Definition:
    def traced(*args: Any, **kwargs: Any) -> Any:
        state = tracing.get()
        state.op_count += 1
        if state.op_count > MAX_OPS:
            raise Unfusable(f"a chain of more than {MAX_OPS} ops")
        if not state.op_depth:
            state.op_names.add(name)
            state.uses_shapes |= "memory_format" in kwargs
        state.op_depth += 1
        try:
            # A new tensor would take the dtype of a NumPy number.
            if state.op_depth == 1 and (name != "torch.tensor" or kwargs.get("dtype")):
                args = as_operand(args)
                kwargs = {key: as_operand(value) for key, value in kwargs.items()}
            return definition(*args, **kwargs)
        except Exception as error:
            # Python's complaint about arguments starts with the name of our own definition.
            raise Unfusable(f"{name} ({str(error).rpartition('() ')[2]})") from None
        finally:
            state.op_depth -= 1

    return traced


def assign(target: Traced, result: Traced) -> Traced:
    require(target.layout.shape == result.layout.shape, "the result has another shape")
    require(torch.can_cast(result.dtype, target.dtype), "the result cannot be cast")
    target.write(graph.cast(result.current(), target.dtype))
    if result.memory.saved_by and result.dtype is target.dtype:
        target.memory.saved_by += result.memory.saved_by
    return target


def _in_place(definition: Definition, input: Traced, *args: Any, **kwargs: Any) -> Traced:
    if not torch.is_autocast_enabled("cuda"):
        return assign(input, definition(input, *args, **kwargs))
    with torch.autocast("cuda", enabled=False):
        return assign(input, definition(input, *args, **kwargs))


def _with_out(definition: Definition, *args: Any, out: Traced | None = None, **kwargs: Any) -> Any:
    if out is None:
        return definition(*args, **kwargs)
    require(not torch.is_autocast_enabled("cuda"), "out= under autocast")
    result = definition(*args, **kwargs)
    require(result.dtype is out.dtype, "out has another dtype")
    require(not (result.operand().requires_grad or out.operand().requires_grad), "out= with grad")
    return assign(out, result)


def _with_inplace(definition: Definition, *args: Any, inplace: bool = False, **kwargs: Any) -> Any:
    if len(args) == definition.__code__.co_argcount + 1:
        args, inplace = args[:-1], args[-1]
    return _in_place(definition, *args, **kwargs) if inplace else definition(*args, **kwargs)


def is_pytorchs(function: Any, name: str) -> bool:
    """False for what a program has put in the place of PyTorch's function of that name."""
    if isinstance(function, types.FunctionType):
        if function.__globals__.get("__name__", "").partition(".")[0] != "torch":
            return False
    elif not isinstance(function, _NATIVE):
        return False
    own = function.__name__.removeprefix("special_").removeprefix("linalg_")
    # PyTorch makes some operators from methods of other names.
    return name.startswith("__") or own.replace("_", "") == name.replace("_", "")


def define_own_function(function: object, name: str, definition: Definition) -> None:
    FUNCTIONS[id(function)] = function, _entry(name, definition)


def define_function(function: object, name: str, definition: Definition) -> None:
    if is_pytorchs(function, name.rpartition(".")[2]):
        define_own_function(function, name, definition)


def define_method(name: str, definition: Definition) -> None:
    define_function(getattr(torch.Tensor, name), f"Tensor.{name}", definition)
    Traced.methods[name] = _entry(f"Tensor.{name}", definition)


def _define(name: str, definition: Definition) -> None:
    if hasattr(torch.Tensor, name):
        define_method(name, definition)
    if hasattr(F, name):
        code = getattr(getattr(F, name), "__code__", None)
        has_flag = code is not None and "inplace" in code.co_varnames
        flagged = partial(_with_inplace, definition)
        define_function(getattr(F, name), f"F.{name}", flagged if has_flag else definition)
    if type(getattr(torch, name, None)).__name__.endswith(("function", "function_or_method")):
        define_function(getattr(torch, name), f"torch.{name}", partial(_with_out, definition))


def op(*names: str, in_place: bool = True) -> Callable[[DefinitionT], DefinitionT]:
    """Registers a definition under each of `names`, wherever PyTorch has that name."""

    def register(definition: DefinitionT) -> DefinitionT:
        for name in names:
            _define(name, definition)
            if in_place:
                _define(f"{name}_", partial(_in_place, definition))
        return definition

    return register


def define_operator(name: str, definition: Definition, reflected: Definition | None = None) -> None:
    """With `reflected`, also the forms `number + x` and `x += y`."""

    def define(method: str, form: Definition) -> None:
        entry = _entry(f"Tensor.{method}", form)

        def operate(x: Traced, *others: Any) -> Any:
            x.note_use(method)
            is_comparison = name in ("eq", "ne") and type(others[0]) in (type(None), str)
            return NotImplemented if is_comparison else entry(x, *others)

        setattr(Traced, method, operate)

    define(f"__{name}__", definition)
    if reflected:
        define(f"__r{name}__", reflected)
        define(f"__i{name}__", partial(_in_place, definition))
