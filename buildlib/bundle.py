"""The files that a build adds to the package. fastops/_install/binaries.py reads them."""

import hashlib
import json
import shutil
import sysconfig
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from buildlib import sources

FOLDER = Path("fastops", "_lib")

# Names a folder with the files ready made, which setup.py then takes as they are.
PREBUILT_VARIABLE = "FASTOPS_PREBUILT"


def binding_sources() -> dict[str, bytes]:
    """All that `python -m buildlib.binding` reads, by its path in the project."""
    search_path = [sources.BINDING, sources.KERNELS.parent]
    files = {
        file
        for unit in sources.translation_units(sources.BINDING)
        for file in sources.with_headers(unit, search_path)
    }
    for module in ("__init__", "binding", "bundle", "sources", "steps", "torch_rules"):
        files.add(sources.ROOT / "buildlib" / f"{module}.py")
    return {str(file.relative_to(sources.ROOT)): file.read_bytes() for file in sorted(files)}


def kernel_sources() -> dict[str, bytes]:
    """All that NVRTC reads for a specialized kernel, by the name that it is included by."""
    root, kernels = sources.KERNELS.parent, sources.KERNELS / "fuse" / "kernels"
    names = "pointwise", "rows", "long_rows", "channels", "lists"
    tops = [*(kernels / f"{name}.cuh" for name in names), sources.KERNELS / "nvrtc" / "std.cuh"]
    files = {file for top in tops for file in sources.with_headers(top, [root])}
    return {str(file.relative_to(root)): file.read_bytes() for file in sorted(files)}


def write_archive(path: Path, files: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def binding_prefix() -> str:
    """A binding outlasts the package that compiled it, and must not serve other sources."""
    return f"binding-{hashlib.sha256(repr(binding_sources()).encode()).hexdigest()[:16]}-torch-"


def binding_name(torch_version: str) -> str:
    return f"{binding_prefix()}{torch_version}{sysconfig.get_config_var('EXT_SUFFIX')}"


def _write_record(folder: Path, record: Mapping[str, str]) -> None:
    (folder / "build.json").write_text(json.dumps(record))


def add_kernels(folder: Path, library: Path, cuda: str, architectures: str) -> None:
    """And with them, what it takes to compile a binding for them, and to specialize them."""
    shutil.copy(library, folder)
    write_archive(folder / "binding_sources.zip", binding_sources())
    write_archive(folder / "kernel_sources.zip", kernel_sources())
    _write_record(
        folder, {"cuda": cuda, "architectures": architectures, "binding_prefix": binding_prefix()}
    )


def record_not_built(folder: Path, cause: str) -> None:
    _write_record(folder, {"not_built": cause})


def install(files: Iterable[Path], folder: Path, keep_bindings: bool) -> None:
    """Bindings that are kept serve other environments, which share an editable install."""
    folder.mkdir(parents=True, exist_ok=True)
    prefix = binding_prefix()
    for old in folder.iterdir():
        if not (keep_bindings and old.name.startswith(prefix)):
            old.unlink()
    for file in files:
        # Writing over a library would crash any process that has it loaded.
        (folder / file.name).unlink(missing_ok=True)
        shutil.copy(file, folder)
