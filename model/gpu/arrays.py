"""A torch tensor that numpy's functions accept, so that ranking's array code runs on a GPU as it is written.

It uses numpy's protocols for other kinds of array (NEP 13, 18 and 35), and has only what that code calls. Nothing here
waits for the device. A numpy array beside one is taken for a constant, and is uploaded the first time it is met.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from torch import Tensor

Function = Callable[..., Any]


@lru_cache(64)
def torch_type(dtype: DTypeLike) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def take(table: Tensor, rows: Tensor) -> Tensor:
    """A row beyond the table's end gives its last, so a table by item need not reach to the blank one."""
    return table[rows.long().clamp(0, len(table) - 1)]


class DeviceArray(NDArrayOperatorsMixin):
    twins: ClassVar[dict[Function, Function]] = {}  # by kernel

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Sequence[Any] = (), **options: Any
    ) -> Any:
        function = _UFUNCS[ufunc] if method == "__call__" else _UFUNC_METHODS[ufunc, method]
        operands = [self._operand(value) for value in inputs] if method == "__call__" else self.unwrapped(inputs)
        result = function(*operands, **options)
        return DeviceArray(out[0].tensor.copy_(result) if out else result)

    def __array_function__(
        self, function: Function, _: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        return DeviceArray(_FUNCTIONS[function](self.tensor.device, *self.unwrapped(arguments), **options))

    def run_twin(self, kernel: Function, arguments: Sequence[Any]) -> Any:
        """The arguments that only a CPU has a use for come last, and the twin does not take them."""
        twin = self.twins[kernel]
        return wrapped(twin(*self.unwrapped(arguments[: twin.__code__.co_argcount])))

    def unwrapped(self, value: Any) -> Any:
        """With tensors in place of the arrays in it."""
        if isinstance(value, DeviceArray):
            return value.tensor
        if isinstance(value, np.ndarray):
            return _constant(value.tobytes(), value.dtype, value.shape, self.tensor.device)
        if isinstance(value, tuple | list):
            return getattr(value, "_make", tuple)(map(self.unwrapped, value))
        return value.item() if isinstance(value, np.generic) else value

    def _operand(self, value: Any) -> Tensor:
        """A number becomes a tensor with no axes, which a device takes from the host as a parameter."""
        value = self.unwrapped(value)
        return value if isinstance(value, Tensor) else torch.tensor(value)

    def __getitem__(self, key: Any) -> "DeviceArray":
        return DeviceArray(self.tensor[self.unwrapped(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tensor[self.unwrapped(key)] = self.unwrapped(value).clone()  # it may overlap its place

    def __len__(self) -> int:
        return len(self.tensor)

    def __bool__(self) -> bool:
        raise TypeError("a branch on an array's values would wait for the device")

    def any(self) -> bool:
        """Callers ask only to skip work, which costs a device less than waiting for the answer."""
        return True

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def mT(self) -> "DeviceArray":
        return DeviceArray(self.tensor.mT)

    def astype(self, dtype: DTypeLike) -> "DeviceArray":
        return DeviceArray(self.tensor.to(torch_type(np.dtype(dtype))))

    def reshape(self, *shape: Any) -> "DeviceArray":
        return DeviceArray(self.tensor.reshape(*shape))

    def ravel(self) -> "DeviceArray":
        return self.reshape(-1)

    def take(self, indices: Any, axis: int | None = None, mode: str = "clip") -> "DeviceArray":
        return DeviceArray(take(self.tensor.reshape(-1) if axis is None else self.tensor, self.unwrapped(indices)))

    def searchsorted(self, values: Any) -> "DeviceArray":
        return DeviceArray(torch.searchsorted(self.tensor, self.unwrapped(values)))

    def clip(self, min: float) -> "DeviceArray":
        return DeviceArray(self.tensor.clamp(min=min))

    def sum(self, axis: int, dtype: DTypeLike | None = None, keepdims: bool = False) -> "DeviceArray":
        return DeviceArray(self.tensor.sum(axis, keepdims))

    def cumsum(self, axis: int) -> "DeviceArray":
        return DeviceArray(self.tensor.cumsum(axis))

    def max(self, axis: int, keepdims: bool = False) -> "DeviceArray":
        return DeviceArray(self.tensor.amax(axis, keepdims))

    def min(self, axis: int, keepdims: bool = False) -> "DeviceArray":
        return DeviceArray(self.tensor.amin(axis, keepdims))

    def argmax(self, axis: int) -> "DeviceArray":
        return DeviceArray(self.tensor.argmax(axis))


def wrapped(result: Tensor | Sequence[Tensor]) -> Any:
    return DeviceArray(result) if isinstance(result, Tensor) else tuple(map(DeviceArray, result))


@lru_cache(4096)
def _constant(content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(np.frombuffer(content, dtype).reshape(shape), device=device)


def _subtract(left: Tensor, right: Tensor) -> Tensor:
    return left - (right.to(left.dtype) if right.dtype == torch.bool else right)


def _bincount(device: torch.device, cells: Tensor, amounts: Tensor | None, length: int) -> Tensor:
    amounts = torch.ones_like(cells) if amounts is None else amounts
    return torch.zeros(length, device=device).index_add_(0, cells, amounts.float())


_SAME_NAME = (
    "add multiply divide floor_divide negative absolute square sqrt exp exp2 log copysign maximum minimum matmul"
)
_UFUNCS: dict[np.ufunc, Function] = {
    **{getattr(np, name): getattr(torch, name) for name in _SAME_NAME.split()},
    np.subtract: _subtract,
    np.equal: torch.eq,
    np.less: torch.lt,
    np.less_equal: torch.le,
    np.greater: torch.gt,
    np.greater_equal: torch.ge,
    np.bitwise_and: torch.bitwise_and,
    np.bitwise_or: torch.bitwise_or,
    np.invert: torch.bitwise_not,
    np.vecdot: torch.linalg.vecdot,
}
_UFUNC_METHODS: dict[tuple[np.ufunc, str], Function] = {
    (np.logaddexp, "reduce"): lambda values, axis, keepdims: values.logsumexp(axis, keepdims),
    (np.maximum, "at"): lambda highest, cells, values: highest.scatter_reduce_(0, cells, values, "amax"),
}
_FUNCTIONS: dict[Function, Function] = {
    np.where: lambda _, *arguments: torch.where(*arguments),
    np.concatenate: lambda _, parts, axis=0: torch.cat(parts, axis),
    np.bincount: _bincount,
    np.full_like: lambda _, values, value: torch.full_like(values, value),
    np.arange: lambda device, stop: torch.arange(stop, device=device),
    np.zeros: lambda device, shape, dtype: torch.zeros(shape, dtype=torch_type(dtype), device=device),
    np.empty: lambda device, shape, dtype: torch.empty(shape, dtype=torch_type(dtype), device=device),
}
