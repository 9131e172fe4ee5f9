"""Compiling loops with numba, where numpy would need many passes to move the same data.

A kernel only finds, adds up and moves values. Features and scores stay in array code.

numba keeps a kernel's machine code on disk until the kernel's own file changes. So a kernel calls only functions of its
own file, and takes as an argument any other file's constant.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np

from splitrec.model.arrays import Codes, Floats, Ints

Function = TypeVar("Function", bound=Callable[..., Any])

# An array that a kernel takes has one axis, unless its type says otherwise.
IntMatrix = Annotated[Ints, 2]
CodeMatrix = Annotated[Codes, 2]
FloatMatrix = Annotated[Floats, 2]
FloatCube = Annotated[Floats, 3]
WRITTEN = "written"  # after the axes, for an array that the kernel changes

_COMPILERS: list[Callable[[], object]] = []


def inlined(function: Function) -> Function:
    """For a function that only kernels call."""
    return cast(Function, numba.njit(inline="always")(function))


def kernel(function: Function) -> Function:
    """Compiles a function of integers and arrays. It does not check their indexes.

    Each array that it only reads is converted to its annotated type, so that no request waits for a second compilation.
    """
    types = [_type_of(hint) for name, hint in get_type_hints(function, include_extras=True).items() if name != "return"]
    dtypes = [None if own is numba.int64 or own.mutable else np.dtype(own.dtype.name) for own in types]

    @cache
    def compiled() -> Callable[..., Any]:
        dispatcher = numba.njit(error_model="numpy")(function)
        with suppress(RuntimeError):  # no folder can be written to
            dispatcher.enable_caching()
        dispatcher.compile(tuple(types))
        dispatcher.disable_compile()
        return dispatcher

    @wraps(function)
    def call(*arguments: Any) -> Any:
        pairs = zip(arguments, dtypes, strict=True)
        return compiled()(*[value if dtype is None else np.ascontiguousarray(value, dtype) for value, dtype in pairs])

    _COMPILERS.append(compiled)
    return cast(Function, call)


def compile_kernels() -> None:
    """This takes some seconds the first time on a machine, and a moment afterwards."""
    for compile_one in _COMPILERS:
        compile_one()


def _type_of(hint: Any) -> Any:
    if hint is int:
        return numba.int64
    array, axes, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint, 1)
    (scalar,) = get_args(get_args(array)[-1]) or get_args(array)[-1:]
    return numba.types.Array(numba.from_dtype(scalar), axes, "C", readonly=WRITTEN not in marks)
