"""Compiles kernels, and keeps them on disk where that works. A full disk or a damaged file costs only time."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from llvmlite.binding import Linkage
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from triptych.engine.source_digest import digest_of_code

logger = logging.getLogger(__name__)

_INNER = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel = njit(fastmath={"contract", "reassoc", "nsz", "arcp"}, **_INNER)
exact_kernel = njit(fastmath={"contract"}, forceinline=True, **_INNER)  # where the order of sums matters


class _SelfContainedLibrary(JITCodeLibrary):
    """Calls its own copies of the kernels, so that fresh and cached code round alike.

    numba optimizes a callee alone and again inside its caller, and `reassoc` may order a sum differently each time. The
    caller's copy is a weak symbol, so it would run only in a process that has not compiled the callee itself.
    """

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal


class _SelfContainedCompiler(Compiler):
    def compile_extra(self, function: Callable) -> Any:
        self.state.library = _SelfContainedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _ForgivingCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception as error:
            logger.warning("Compiled code in %s is damaged (%r); compiling it again.", self.cache_path, error)
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:
            logger.warning("Compiled code cannot be kept in %s (%s); each start compiles it.", self.cache_path, error)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """numba's own key covers one file, not the others that are compiled into it."""
        return *super()._index_key(signature, codegen), digest_of_code(Path(__file__).parent)


def _with_cache(compilable: Any, function: Callable) -> Any:
    with suppress(RuntimeError):  # there is no folder to cache in
        compilable._cache = _ForgivingCache(function)
    return compilable


def for_python(function: Callable, *argument_types: Any) -> Callable:
    """Compiled now and never again, so that no kernel thread meets the compiler. It runs without the GIL."""
    dispatcher = njit(function, nogil=True, error_model="numpy", pipeline_class=_SelfContainedCompiler)
    _with_cache(dispatcher, function)
    dispatcher.compile(argument_types)
    dispatcher.disable_compile()
    return dispatcher


def for_kernels(function: Callable, signature: Any) -> CFunc:
    """Called through its address, so that each is compiled only for a model that needs it."""
    options = {"error_model": "numpy", "_nrt": False}
    compiled = CFunc(function, (signature.args, signature.return_type), {}, options, _SelfContainedCompiler)
    _with_cache(compiled, function).compile()
    return compiled
