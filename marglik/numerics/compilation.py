"""Compiling a JAX function in the background, and keeping the machine code for later processes.

Compilation is half of a small model's first call. JAX has a cache of its own, but that is a setting
of the whole process, which a library should leave to its user.
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import zlib
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered

from marglik.numerics.parallel import in_background
from marglik.results.drafts import drafting

# The environment variable that names the folder for compiled code. If it is empty, none is kept.
FOLDER_VARIABLE = "MARGLIK_CACHE"
USUAL_FOLDER = "~/.cache/marglik"
SUFFIX = ".marglik"
# The most bytes in the folder. Beyond them, the older half of its files is deleted.
MOST_BYTES = 200_000_000
# This matches a call to Python or to a foreign kernel, whose address is valid in one process only.
# Names that begin with lapack_ or cpu_ belong to JAX's own kernels.
FOREIGN_CALL = re.compile("custom_call @(?!lapack_|cpu_)")
# XLA's options for a density. XLA can hand work to the library YNNPACK, which is slow to start on a
# small sum, so only matrix products go there. Vectors of 512 bits would save more time, but JAX
# 0.10 computes arctan wrongly with them.
OPTIMISED = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# The options for a function that is too small or too seldom called to repay an optimising compiler.
# They halve the time of compilation.
UNOPTIMISED = {**OPTIMISED, "xla_backend_optimization_level": 0}


class Jitted:
    """Does what ``jax.jit`` does, for a function whose first argument is a model's data.

    The shapes of those data must never change. Keyword arguments are static, and `options` are
    passed to XLA. A caller who waits for the compiler can be stopped by Ctrl-C.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = function, options
        self._lock = Lock()
        self.versions: dict[Any, Future[Compiled]] = {}

    def __call__(self, *arguments: Any, **static: Hashable) -> Any:
        return self.ahead(*arguments, **static).result()(*arguments)

    def ahead(self, *arguments: Any, **static: Hashable) -> Future[Compiled]:
        """Start to compile for arguments like these. Raises at once if JAX cannot trace it.

        Foreign code may fail only when it runs, so it is also run at once.
        """
        leaves, tree = jax.tree.flatten(arguments[1:])
        types = [(x.shape, x.dtype) if hasattr(x, "shape") else type(x) for x in leaves]
        key = jax.tree.structure(arguments[0]), tree, *types, *static.items()
        with self._lock:
            if key not in self.versions:
                function = partial(self._function, **static) if static else self._function
                # Unused arguments are kept, so that the lowered text says all about the code.
                lowered = jax.jit(function, keep_unused=True).lower(*arguments)
                text = lowered.as_text()
                future = in_background(partial(_compiled, lowered, text, self._options))
                if FOREIGN_CALL.search(text):
                    jax.block_until_ready(future.result()(*arguments))
                self.versions[key] = future
            return self.versions[key]


def _compiled(lowered: Lowered, text: str, options: dict[str, Any]) -> Compiled:
    """Load the machine code from the folder, or else compile it and store it there."""
    folder = os.environ.get(FOLDER_VARIABLE, USUAL_FOLDER)
    if not folder or FOREIGN_CALL.search(text) or _hides_constants(lowered):
        return _by_xla(lowered, options)

    digest = hashlib.sha256(f"{_machine()} {options} {text}".encode()).hexdigest()
    path = Path(os.path.expanduser(folder), digest + SUFFIX)
    with suppress(Exception):  # The file may be missing or damaged, and is then written anew.
        code = zlib.decompress(path.read_bytes())
        loaded = deserialize_and_load(
            code, lowered.in_tree, lowered.out_tree, execution_devices=jax.devices()[:1]
        )
        path.touch()
        return loaded
    compiled = _by_xla(lowered, options)
    with suppress(Exception):  # A full or read-only disk costs only the time to compile again.
        _store(path, zlib.compress(serialize(compiled)[0], 1))
    return compiled


def _by_xla(lowered: Lowered, options: dict[str, Any]) -> Compiled:
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError:  # XLA retires options, and ours serve only for speed.
        return lowered.compile({})


def _hides_constants(lowered: Lowered) -> bool:
    """Whether JAX has made further arguments of large constants, whose values the text then lacks.

    Those values would be stored with the code, and would be used for a function that has others.
    """
    module: Any = lowered.compiler_ir()
    return len(module.body.operations[0].arguments) != len(jax.tree.leaves(lowered.args_info))


def _store(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read, and that other processes never see in part."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with drafting(path.parent) as drafts:
        (draft := drafts / path.name).write_bytes(content)
        draft.chmod(0o600)
    files = [entry for entry in os.scandir(path.parent) if entry.name.endswith(SUFFIX)]
    if sum(map(os.path.getsize, files)) > MOST_BYTES:
        for stale in sorted(files, key=os.path.getmtime)[: len(files) // 2]:
            os.unlink(stale)


@cache
def _machine() -> str:
    """All that the machine code depends on, apart from the function itself."""
    device = jax.devices()[0]
    return repr(
        (
            platform.node(),
            np.show_config("dicts").get("SIMD Extensions"),
            device.device_kind,
            device.client.platform_version,
            version("jax"),
            version("jaxlib"),
            os.environ.get("XLA_FLAGS"),
        )
    )
