"""Names for the arguments that several frameworks can supply, none of which need be installed."""

from typing import Any, Literal, TypeAlias

ArrayLike: TypeAlias = Any
"""Anything with DLPack, `__cuda_array_interface__`, `__array_interface__` or a buffer."""
DTypeLike: TypeAlias = Any
"""A name such as "bfloat16", a PyTorch dtype, or anything that `numpy.dtype` takes."""
StreamLike: TypeAlias = Any
"""A PyTorch or CuPy stream, a handle as an integer, or None for the current stream."""
DeviceLike: TypeAlias = Any
"""A GPU's number, "cuda:N", "cpu", a PyTorch or CuPy device, or None for the current GPU."""
MemoryKind: TypeAlias = Literal["pageable", "pinned", "device", "managed"]
Op: TypeAlias = Literal[
    "sum",
    "prod",
    "min",
    "max",
    "logical_and",
    "logical_or",
    "logical_xor",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
]
