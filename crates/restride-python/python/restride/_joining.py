"""`stack` and `concatenate`, which join arrays from any devices."""

import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _autograd, _native, _results
from ._array import Array, empty
from ._results import DType, Family, Kind
from ._types import ArrayLike

_NUMBERS = frozenset([int, float, complex])
# Many small arrays are first gathered in pageable memory, if the result cannot take the short way.
_FEWEST_GATHERED = 16
_LARGEST_GATHERED = 4 << 10
_MOST_GATHERED_BYTES = 32 << 20
# With an array for the scale or the bias, arrays are joined on the GPU first.
_FEWEST_JOINED_FIRST = 4
_LARGEST_JOINED_FIRST = 8 << 20


def stack(
    arrays: Iterable[ArrayLike],
    axis: int | None = 0,
    *,
    out: ArrayLike = None,
    cast: bool = False,
    scale: Any = None,
    bias: Any = None,
) -> Any:
    """Join arrays of one shape along a new axis, as `numpy.stack` does, in one batch.

    The other arguments and the result are as for `concatenate`.

    >>> restride.stack([numpy.arange(3), [7, 8, 9]], axis=1).tolist()
    [[0, 7], [1, 8], [2, 9]]
    """
    return _join(arrays, axis, True, out, cast, {"scale": scale, "bias": bias})


def concatenate(
    arrays: Iterable[ArrayLike],
    axis: int | None = 0,
    *,
    out: ArrayLike = None,
    cast: bool = False,
    scale: Any = None,
    bias: Any = None,
) -> Any:
    """Join arrays along an axis that they have, as `numpy.concatenate` does, in one batch.

    They may be of any frameworks and devices, or views. `axis=None` packs them into one flat array.
    Their dtypes are promoted as by NumPy, and `out` needs that dtype unless `cast` is set. `scale`
    and `bias` are as for `copy`, and broadcast to the result.

    Without `out`, the result is on the first GPU that holds any of the arrays, or else on the host.
    It is a tensor if any of them is, and then keeps their graph; otherwise it is as from `to`.

    >>> grid = numpy.arange(6).reshape(2, 3)
    >>> restride.concatenate([grid[:, 0], grid[::-1, 1:]], axis=None).tolist()
    [0, 3, 4, 5, 1, 2]
    """
    return _join(arrays, axis, False, out, cast, {"scale": scale, "bias": bias})


def _join(
    given: Iterable[ArrayLike],
    axis: int | None,
    is_stack: bool,
    out: ArrayLike,
    cast: bool,
    coefficients: dict[str, Any],
) -> Any:
    arrays = given if type(given) is list and given else _listed(given)
    is_scaled = coefficients["scale"] is not None or coefficients["bias"] is not None
    if not is_scaled:
        joined = _native.join_small(arrays, axis, is_stack, out, bool(cast), _new_result)
        if joined is not None:
            return joined
    if (is_scaled or out is not None) and len(arrays) >= _FEWEST_GATHERED:
        allocate = functools.partial(_new_temporary, len(arrays))
        gathered = _native.join_small(arrays, axis, is_stack, None, False, allocate)
        if gathered is not None:
            return _join([gathered], 0, False, out, cast, coefficients)
    # The caller's list could change while the copy runs.
    arrays = _listed(arrays)
    if axis is None:
        arrays = _with_numbers_adapted(arrays)
    pieces = _native.Pieces(arrays, axis, is_stack)
    coefficients = {name: value for name, value in coefficients.items() if value is not None}
    options = {
        name: _for_pieces(name, value, pieces, is_stack and axis is not None)
        for name, value in coefficients.items()
    }
    kinds = [_results.kind_of(dtype) for dtype in pieces.dtypes]
    if out is None:
        kind = _promoted(kinds, bool(coefficients))
        _refuse_tangents(arrays, pieces)
        result = _allocated(arrays, pieces, kind)
        if pieces.skips:
            _results.clear(result, math.prod(pieces.shape) * kind.size)
    else:
        kind, result = _checked_out(out, pieces, kinds, cast), out
    converts = bool(coefficients) or any(other != kind for other in kinds)
    has_arrays = not all(map(np.isscalar, options.values()))
    if has_arrays and (joined := _room_on_gpu(result, pieces, kinds, len(arrays))) is not None:
        _native.copy_many(pieces.pairs(joined, True))
        _native.copy(result, joined, cast=True, **coefficients)
    else:
        _native.copy_many(pieces.pairs(result, not converts), cast=converts, **options)
    if out is None and pieces.requiring_gradients:
        return _attached(result, arrays, pieces, coefficients.get("scale"))
    return result


def _new_result(
    shape: tuple[int, ...],
    dtypes: list[DType],
    gpu: int | None,
    has_tensor: bool,
    requires_gradients: bool,
) -> Any:
    """Allocate for plain arrays, unless the result may have to be differentiated."""
    if has_tensor:
        torch = sys.modules["torch"]
        if _autograd.may_have_tangents() or (requires_gradients and torch.is_grad_enabled()):
            return None
    kind = _promoted([_results.kind_of(dtype) for dtype in dtypes], False)
    if gpu is not None:
        return _results.on_gpu("torch", shape, kind, gpu)
    return _results.on_host("torch" if has_tensor else "numpy", shape, kind)


def _new_temporary(
    count: int, shape: tuple[int, ...], dtypes: list[DType], gpu: int | None, *facts: bool
) -> Any:
    """Allocate room to gather `count` arrays in, if a second pass costs less than a pair each."""
    kind = _results.kind_of(dtypes[0])
    size = math.prod(shape) * kind.size
    is_small = size <= min(count * _LARGEST_GATHERED, _MOST_GATHERED_BYTES)
    # Promoting twice could change the values.
    is_exact = len(dtypes) == 1 and (kind.is_native_number or kind.is_float)
    # A GPU may have no room to spare, and the join does not need any.
    shortages = [] if gpu is None else [sys.modules["torch"].cuda.OutOfMemoryError]
    with contextlib.suppress(*shortages):
        return _new_result(shape, dtypes, gpu, *facts) if is_small and is_exact else None
    return None


def _room_on_gpu(result: Any, pieces: _native.Pieces, kinds: list[Kind], count: int) -> Any:
    """Give an array to join many small arrays in first, if a GPU is involved.

    A pair with an array for its scale has a route of its own, which costs more than a second pass.
    """
    size = math.prod(pieces.shape) * kinds[0].size
    if len(kinds) > 1 or count < _FEWEST_JOINED_FIRST or size > count * _LARGEST_JOINED_FIRST:
        return None
    if pieces.skips:
        # The second pass would write the rows that the first left out.
        return None
    gpu = Array(result).device if pieces.gpu is None else pieces.gpu
    return None if gpu is None else empty(pieces.shape, kinds[0].dtype, "device", gpu)


def _listed(given: Any) -> list[Any]:
    if isinstance(given, dict | set | frozenset | str | bytes) or not np.iterable(given):
        raise TypeError(f"arrays must be a sequence of arrays, not {type(given).__name__}")
    if not (arrays := list(given)):
        raise ValueError("arrays must hold at least one array")
    return arrays


def _with_numbers_adapted(arrays: list[Any]) -> list[Any]:
    """As in NumPy, a Python number takes the arrays' dtype unless it is of a higher kind."""
    if _NUMBERS.isdisjoint(map(type, arrays)):
        return arrays
    numbers = [array for array in arrays if type(array) in _NUMBERS]
    # False gives way to any dtype, and keeps each array's position for errors.
    others = _native.Pieces([False if type(it) in _NUMBERS else it for it in arrays], None, False)
    kind = _promoted([_results.kind_of(dtype) for dtype in others.dtypes], False)
    dtype = np.result_type(kind.dtype, *numbers)
    return [np.asarray(array, dtype) if type(array) in _NUMBERS else array for array in arrays]


def _refuse_tangents(arrays: list[Any], pieces: _native.Pieces) -> None:
    """The result would silently lack its tangent."""
    if not (pieces.has_tensor and _autograd.may_have_tangents()):
        return
    torch = sys.modules["torch"]
    forward = torch.autograd.forward_ad
    for position, array in enumerate(arrays):
        if isinstance(array, torch.Tensor) and forward.unpack_dual(array).tangent is not None:
            raise TypeError(f"arrays[{position}] has a forward-mode tangent; join it with PyTorch")


def _promoted(kinds: list[Kind], is_scaled: bool) -> Kind:
    """NumPy's rule, in which the floats that NumPy itself lacks count as float32."""
    first = kinds[0]
    if len(kinds) == 1 and _is_foreign(first) and not (is_scaled and first.size == 1):
        return first
    if len(kinds) == 1 and not is_scaled and first.is_native_number:
        return first
    stand_ins = [_stand_in(kind) if _is_foreign(kind) else kind.dtype for kind in kinds]
    dtype = np.result_type(*stand_ins)
    if is_scaled and dtype.kind in "biu":
        dtype = np.result_type(dtype, np.float32)
    return _results.kind_of(dtype)


def _is_foreign(kind: Kind) -> bool:
    return isinstance(kind.dtype, str) or kind.dtype.isbuiltin == 2


def _stand_in(kind: Kind) -> str:
    return "complex64" if kind.name.startswith("complex") else "float32"


def _allocated(arrays: list[Any], pieces: _native.Pieces, kind: Kind) -> Any:
    family: Family = "torch" if pieces.has_tensor else "numpy"
    if pieces.gpu is None:
        return _results.on_host(family, pieces.shape, kind)
    if all(isinstance(array, Array) for array in arrays):
        family = "restride"
    return _results.on_gpu(family, pieces.shape, kind, pieces.gpu)


def _checked_out(out: ArrayLike, pieces: _native.Pieces, kinds: list[Kind], cast: bool) -> Kind:
    try:
        array = Array(out)
    except TypeError as error:
        raise TypeError(f"out: {error}") from None
    if array.shape != pieces.shape:
        raise ValueError(f"out has shape {array.shape}, but the result has {pieces.shape}")
    if array.readonly:
        raise ValueError("out is read-only")
    kind = _results.kind_of(array._dtype)
    if not (cast or kinds == [kind] or kind == (wanted := _promoted(kinds, False))):
        raise TypeError(
            f"out holds {kind.dtype}, but the result {wanted.dtype}; cast=True converts"
        )
    return kind


def _for_pieces(name: str, value: Any, pieces: _native.Pieces, is_new_axis: bool) -> Any:
    """Give a scale or bias of the result as `copy_many` takes it: for all pairs, or for each."""
    if isinstance(value, int | float | complex | np.generic):
        return value
    array, shape = _as_array(name, value), pieces.shape
    lengths = zip(reversed(array.shape), reversed(shape), strict=False)
    if array.ndim > len(shape) or any(own not in (1, whole) for own, whole in lengths):
        raise ValueError(f"could not broadcast {name} from shape {array.shape} into shape {shape}")
    array = array[(None,) * (len(shape) - array.ndim)]
    if array.shape[pieces.axis] != 1:
        return pieces.cut(array)
    # With `axis=None`, a piece may have no axis at all.
    return array[(slice(None),) * pieces.axis + (0,)] if is_new_axis or len(shape) == 1 else array


def _as_array(name: str, value: Any) -> Array:
    try:
        return Array(np.asarray(value) if isinstance(value, list | tuple) else value)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None


def _attached(result: Any, arrays: list[Any], pieces: _native.Pieces, scale: Any) -> Any:
    positions, axis, lengths = pieces.requiring_gradients, pieces.axis, pieces.lengths
    starts = [0, *itertools.accumulate(lengths)]
    parts = [(starts[at], lengths[at], arrays[at].shape) for at in positions]
    if scale is not None and not isinstance(scale, int | float):
        # The caller may have changed the array by the time of the backward pass.
        values = _as_array("scale", scale)
        dtype = sys.modules["torch"].promote_types(result.dtype, sys.modules["torch"].float32)
        scale = result.new_empty(values.shape, dtype=dtype)
        _native.copy(scale, values, cast=True)

    def split(gradient: Any) -> list[Any]:
        scaled = gradient if scale is None else gradient * scale
        return [scaled.narrow(axis, start, length).reshape(shape) for start, length, shape in parts]

    return _autograd.attached(result, [arrays[at] for at in positions], split)
