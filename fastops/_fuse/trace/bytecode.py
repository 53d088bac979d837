"""Checks a function's code before it runs on proxies, and hides their own attributes from it."""

import dis
from dataclasses import dataclass
from itertools import pairwise
from types import CodeType

from fastops._fuse.ir.symbols import Symbol
from fastops._fuse.trace.state import HIDDEN, Unfusable
from fastops._fuse.trace.tensor import Size, Traced

# These test flags in an object's C type, which a proxy cannot forward.
_PATTERNS = ("MATCH_CLASS", "MATCH_SEQUENCE", "MATCH_MAPPING")
_AS_IN_PYTORCH = {"dtype", "shape", "ndim", "numel"}
_OWN_NAMES = {*vars(Traced), *vars(Symbol), *vars(Size)} - _AS_IN_PYTORCH


def is_hidden(name: str) -> bool:
    """Whether a proxy might have an attribute of this name that the real thing has not."""
    return name in _OWN_NAMES or (name.startswith("__") and name.endswith("__"))


def _starts_handler(opname: str, following: str) -> bool:
    """Python 3.10 has the first kind. Later ones give `with` a handler too."""
    is_with = following == "WITH_EXCEPT_START"
    return opname == "SETUP_FINALLY" or (opname == "PUSH_EXC_INFO" and not is_with)


@dataclass
class Preparer:
    compares_identity: bool = False  # Some code uses `is`, other than with a constant.

    def prepared(self, code: CodeType) -> CodeType:
        """A hidden name misses on every object. A proxy then answers it, or the trace ends."""
        for opname, following in pairwise(x.opname for x in dis.get_instructions(code)):
            # A handler would see the errors of the proxies, and miss those of later calls.
            if _starts_handler(opname, following):
                raise Unfusable(f"`try` in {code.co_name}")
            if opname in _PATTERNS:
                raise Unfusable(f"`match` in {code.co_name}")
            self.compares_identity |= following == "IS_OP" and opname != "LOAD_CONST"
        return code.replace(
            co_names=tuple(HIDDEN + x if is_hidden(x) else x for x in code.co_names),
            co_consts=tuple(self.prepared(x) if type(x) is CodeType else x for x in code.co_consts),
        )
