"""The methods that converted modules run in place of their class's, and how copies get them too."""

import copyreg
from collections.abc import Callable
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from fastops import nn
from fastops._checkpoints import Recompute, current_pass
from fastops._find.methods import Findings, find_chains
from fastops._find.outline import Options
from fastops._find.search import Part
from fastops._find.source import Sources, decorated_like, undecorated
from fastops._instance_methods import Function, class_method, override_methods, stored_methods

Reference = Callable[[], Module]

# torch's classes, and ours whose `forward` their instances get.
DROP_INS: dict[type[Module], type[Module]] = {
    getattr(torch.nn, ours.__name__): ours
    for ours in (
        *(nn.Hardtanh, nn.ReLU6, nn.ReLU, nn.Hardsigmoid, nn.Hardswish),
        *(nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d),
    )
}


def hides_forward(module: Module) -> bool:
    return "forward" in vars(module) and not stored_methods(module, "forward")


def _dispatcher(base: type, name: str, findings: Findings) -> Function:
    """Runs the rewritten code in place of the function inside the method's decorators."""
    original = getattr(base, name)
    decorate = partial(decorated_like, inner=findings.methods[name], wrappers=findings.wrappers)
    inner, decorated = undecorated(original), decorate(original)
    code, defaults, keyword_defaults = inner.__code__, inner.__defaults__, inner.__kwdefaults__
    # FSDP gives a module a subclass, in which transformers decorates `forward` once more.
    redecorated = lru_cache(maxsize=4)(decorate)

    def method(reference: Reference, /, *args: Any, **kwargs: Any) -> Any:
        module = reference()
        current = getattr(type(module), name)
        if is_dynamo_compiling():
            return current(module, *args, **kwargs)
        # The class may have been patched since, or reloaded by a notebook.
        if (
            inner.__code__ is code
            and inner.__defaults__ is defaults
            and inner.__kwdefaults__ is keyword_defaults
            # register_backward_hook() shows the gradients of the module's last op, whatever it is.
            and (
                module._is_full_backward_hook is not False or isinstance(current_pass(), Recompute)
            )
        ):
            if current is original:
                return decorated(module, *args, **kwargs)
            if type(current) is FunctionType and undecorated(current) is inner:
                return redecorated(current)(module, *args, **kwargs)
        return class_method(module, name)(*args, **kwargs)

    return _with_own_code(method)


def _drop_in(base: type[Module]) -> Function:
    """A short way to the same end, since an activation takes only a few microseconds."""
    theirs, ours = base.forward, DROP_INS[base].forward

    def forward(reference: Reference, /, input: torch.Tensor) -> Any:
        module = reference()
        current = type(module).forward
        return ours(module, input) if current is theirs else current(module, input)

    return _with_own_code(forward)


def _with_own_code(function: Any) -> Function:
    """torch.compile keeps a few compilations for each code object, so classes may share none."""
    return FunctionType(function.__code__.replace(), globals(), None, None, function.__closure__)


class Conversion:
    """Serves modules that are alike. Pickles name this class and hold its arguments, and no code.

    `excluded` names the modules inside that must stay out of chains.
    """

    def __init__(self, base: type[Module], excluded: tuple[str, ...] = (), *options: bool) -> None:
        self._base, self._excluded, self._options = base, excluded, Options(*options)
        self._methods: dict[str, Function] | None = None
        self.parts: list[Part] = []

    def search(self, module: Module, sources: Sources) -> Findings:
        if self._base in DROP_INS:
            self._methods = {"forward": _drop_in(self._base)}
            return Findings()
        excluded = {id(module.get_submodule(name)) for name in self._excluded}
        findings = find_chains(module, sources, excluded, self._options)
        self.parts = findings.parts
        self._methods = {k: _dispatcher(self._base, k, findings) for k in findings.methods}
        return findings

    def apply(self, module: Module) -> None:
        if self._methods is None:
            self.search(module, Sources())
        if self._methods and not hides_forward(module):
            copying: dict[str, Function] = {
                "__reduce_ex__": self._reduce,
                "_replicate_for_data_parallel": self._replica,
            }
            override_methods(module, {**self._methods, **copying})

    def _replica(self, reference: Reference) -> Module:
        replica: Module = class_method(reference(), "_replicate_for_data_parallel")()
        self.apply(replica)
        return replica

    def _reduce(self, reference: Reference, protocol: int) -> Any:
        """For copies and pickles. With its own way to make them, a class gets plain ones."""
        recipe = class_method(reference(), "__reduce_ex__")(max(protocol, 2))
        is_usual = recipe[:2] == (vars(copyreg)["__newobj__"], (self._base,))
        return (self, (), *recipe[2:]) if is_usual else recipe

    def __call__(self) -> Module:
        """A module whose state is yet to be set. Its chains can be found only after that."""
        module = self._base.__new__(self._base)

        def set_state(state: Any) -> None:
            del vars(module)["__setstate__"]
            module.__setstate__(state)
            self.apply(module)

        vars(module)["__setstate__"] = set_state
        return module

    def __reduce__(self) -> tuple[Any, ...]:
        return Conversion, (self._base, self._excluded, *self._options)

    def __deepcopy__(self, memo: object) -> "Conversion":
        return self
