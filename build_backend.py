"""A PEP 517 backend that lets setuptools build against the torch the user already has.

Listing torch as a build requirement would compile the binding for the newest release, and beside
any other the user would have to compile it again. So an isolated build borrows the target
environment's torch, and asks for one only where there is none.
"""

import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet
from setuptools import build_meta

from buildlib import bundle, toolkit

SUPPORTED_TORCH = SpecifierSet(">=2.11", prereleases=True)


def _has_torch(path: list[str]) -> bool:
    found = next(iter(metadata.distributions(name="torch", path=path)), None)
    return found is not None and found.version in SUPPORTED_TORCH


def _search_path_of(python: str) -> list[str]:
    """What that interpreter imports from once pip's isolation is lifted."""
    isolation = ("PYTHONPATH", "PYTHONNOUSERSITE")
    environment = {name: value for name, value in os.environ.items() if name not in isolation}
    script = "import json, sys; print(json.dumps([entry for entry in sys.path if entry]))"
    try:
        output = subprocess.check_output([python, "-c", script], env=environment, text=True)
    except (OSError, subprocess.CalledProcessError):
        return []
    return list(json.loads(output.splitlines()[-1]))


def _activated_python() -> list[str]:
    """Found on PATH, because uv points VIRTUAL_ENV at its build environment."""
    for folder in map(Path, os.get_exec_path()):
        root = folder.parent
        is_environment = (root / "pyvenv.cfg").exists() or (root / "conda-meta").exists()
        if is_environment and not root.samefile(sys.prefix):
            # Only a torch for this version of Python can be imported here.
            python = folder / "python{}.{}".format(*sys.version_info)
            return [str(python)]
    return []


def _maker_of_this_environment() -> list[str]:
    """Python records it from version 3.11."""
    settings = Path(sys.prefix, "pyvenv.cfg").read_text()
    return re.findall(r"^command = (.+) -m venv ", settings, re.MULTILINE)


def _target_pythons() -> list[str]:
    # With venv-isolation, pip builds in an environment that the target's interpreter made.
    if "pip-build-env" in sys.prefix:
        return _maker_of_this_environment() or _activated_python()
    # Otherwise pip builds with that interpreter. uv does not, so there the activated one must do.
    is_pip = "pip-build-env" in os.environ.get("PYTHONPATH", "")
    return [sys.executable] if is_pip else [sys.executable, *_activated_python()]


def _borrow_torch() -> bool:
    """Makes the target environment's torch importable, if it has one."""
    if _has_torch(sys.path):
        return True
    for python in _target_pythons():
        path = _search_path_of(python)
        if _has_torch(path):
            sys.path.extend(entry for entry in path if entry not in sys.path)
            return True
    return False


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    if os.environ.get(bundle.PREBUILT_VARIABLE):
        return []
    if not _borrow_torch():
        return [f"torch{SUPPORTED_TORCH}", *toolkit.requirements_beside_new_torch()]
    return toolkit.requirements()


def get_requires_for_build_sdist(config_settings: object = None) -> list[str]:
    return []


get_requires_for_build_editable = get_requires_for_build_wheel


def __getattr__(hook: str) -> object:
    """Every other hook is setuptools' own, with torch in reach."""
    function = getattr(build_meta, hook)
    _borrow_torch()
    return function
