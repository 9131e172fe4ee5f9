"""Compiling loops with numba, where numpy would need many passes to move the same data.

A kernel finds, adds up and moves values. Features and scores stay in array code, which a GPU can run too. A kernel that
ranking calls has a twin in model/gpu/kernels.py.

numba keeps a kernel's machine code on disk, so a kernel takes another file's constant only as an argument.
"""

import operator
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba.extending import is_jitted

from splitrec.model.arrays import Bytes, Codes, Floats, Ints

Function = TypeVar("Function", bound=Callable[..., Any])

# An array that a kernel takes has one axis, unless its type says otherwise.
IntMatrix = Annotated[Ints, 2]
CodeMatrix = Annotated[Codes, 2]
ByteMatrix = Annotated[Bytes, 2]
FloatMatrix = Annotated[Floats, 2]
FloatCube = Annotated[Floats, 3]
WRITTEN = "written"  # after the axes, for an array that the kernel changes

_COMPILERS: list[Callable[[], object]] = []
_DISPATCHERS: list[object] = []  # they own the machine code


def inlined(function: Function) -> Function:
    """For a small function that only kernels call."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def helper(function: Function) -> Function:
    """For a larger one, which is compiled once for all of its callers."""
    return cast(Function, numba.njit(error_model="numpy")(function))


def kernel(function: Function) -> Function:
    """Compiles a function of numbers, arrays and named tuples of those. It does not check their indexes.

    Its first argument is an array, and decides where it runs. Each array that it only reads is converted to its
    annotated type, so that no request waits for a second compilation.
    """
    hints = [hint for name, hint in get_type_hints(function, include_extras=True).items() if name != "return"]
    converters = list(map(_converter, hints))

    @cache
    def compiled() -> Callable[..., Any]:
        function.__qualname__ += _checksum_of_helpers(function)  # the name of the machine code's file
        dispatcher = numba.njit(error_model="numpy")(function)
        with suppress(RuntimeError):  # no folder can be written to
            dispatcher.enable_caching()
        _DISPATCHERS.append(dispatcher)
        return dispatcher.compile(tuple(map(_type_of, hints)))

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not isinstance(arguments[0], np.ndarray):
            return arguments[0].run_twin(call, arguments)
        return compiled()(*map(operator.call, converters, arguments))

    _COMPILERS.append(compiled)
    return cast(Function, call)


def compile_kernels() -> None:
    """This takes some seconds the first time on a machine, and a moment afterwards."""
    for compile_one in _COMPILERS:
        compile_one()


def _checksum_of_helpers(function: Callable[..., Any]) -> str:
    """numba itself notices only changes to the kernel's own file."""
    files = {value.py_func.__code__.co_filename for value in function.__globals__.values() if is_jitted(value)}
    return f"_{zlib.crc32(b''.join(Path(file).read_bytes() for file in sorted(files))):x}"


@cache
def _fields_of(hint: Any) -> list[Any]:
    """The hints of a named tuple's fields. Anything else has none."""
    return list(get_type_hints(hint, include_extras=True).values()) if hasattr(hint, "_fields") else []


@cache
def _type_of(hint: Any) -> Any:
    if hint in (int, float):
        return numba.int64 if hint is int else numba.float32
    if fields := _fields_of(hint):
        return numba.types.BaseTuple.from_types(list(map(_type_of, fields)), hint)
    array, axes, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint, 1)
    (scalar,) = get_args(get_args(array)[-1])
    return numba.types.Array(numba.from_dtype(scalar), axes, "C", readonly=WRITTEN not in marks)


def _converter(hint: Any) -> Callable[[Any], Any]:
    """The machine code checks nothing of what it is given."""
    if hint in (int, float):
        return hint
    if fields := list(map(_converter, _fields_of(hint))):
        return lambda value: tuple(map(operator.call, fields, value))
    wanted = _type_of(hint)
    dtype, axes, is_written = np.dtype(wanted.dtype.name), wanted.ndim, wanted.mutable

    def convert(value: Any) -> Any:
        array = np.ascontiguousarray(value, dtype)
        if array.ndim != axes or (is_written and array is not value):
            raise TypeError(f"a kernel takes {wanted}")
        return array

    return convert
