"""Reads mpi4py's datatypes."""

import sys
from collections.abc import Callable
from typing import Any, Literal

from ._native import Element, Layout

_KINDS = {"b": "bool", "i": "int{}", "u": "uint{}", "f": "float{}", "c": "complex{}"}
# The value in each of MPI's pairs, which an `int` follows.
_PAIRS = {
    "FLOAT_INT": "FLOAT",
    "DOUBLE_INT": "DOUBLE",
    "LONG_INT": "LONG",
    "SHORT_INT": "SHORT",
    "LONG_DOUBLE_INT": "LONG_DOUBLE",
    "TWOINT": "INT",
}
_PLAIN: dict[str, Callable[..., Layout]] = {
    "CONTIGUOUS": Layout.contiguous,
    "VECTOR": Layout.vector,
    "HVECTOR": Layout.hvector,
    "INDEXED": Layout.indexed,
    "HINDEXED": Layout.hindexed,
    "INDEXED_BLOCK": Layout.indexed_block,
    "HINDEXED_BLOCK": Layout.hindexed_block,
}


def layout_of(datatype: Any) -> Layout:
    """Build the layout of a datatype, which need not be committed."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(datatype, mpi.Datatype):
        raise TypeError(f"expected an mpi4py datatype, not {type(datatype).__name__}")
    if datatype == mpi.DATATYPE_NULL:
        raise ValueError("the datatype is null, or has been freed")
    return _Reader(mpi).read(datatype)


class _Reader:
    """Walks one datatype, and frees the handles that MPI gives for its parts."""

    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.handles: list[Any] = []
        # Parts may be shared, so that a short description has countless paths.
        self.layouts: dict[int, Layout] = {}

    def read(self, datatype: Any) -> Layout:
        try:
            return self.layout(datatype)
        finally:
            for handle in self.handles:
                if not handle.is_predefined:
                    handle.Free()

    def layout(self, datatype: Any) -> Layout:
        key = self.mpi._handleof(datatype)
        if key not in self.layouts:
            layout = self.named(datatype) if datatype.is_predefined else self.derived(datatype)
            # MPIs differ in how they pad, and the level above steps by this extent.
            bounds = datatype.Get_extent()
            if (layout.lb, layout.extent) != bounds:
                layout = Layout.resized(layout, *bounds)
            self.layouts[key] = layout
        return self.layouts[key]

    def named(self, datatype: Any) -> Layout:
        mpi, size = self.mpi, datatype.size
        for pair, value in _PAIRS.items():
            if datatype == getattr(mpi, pair):
                index_at = datatype.true_extent - mpi.INT.size
                members = [self.layout(getattr(mpi, value)), self.layout(mpi.INT)]
                return Layout.struct([1, 1], [0, index_at], members)
        if datatype.true_extent != size:
            raise TypeError(f"cannot tell where the gaps in {datatype.name} are")
        if datatype == getattr(mpi, "BFLOAT16_T", None):
            return Layout.scalar("bfloat16")
        is_opaque = datatype in (mpi.BYTE, mpi.PACKED)
        kind = "" if is_opaque else getattr(datatype, "typestr", "")[:1]
        name = _KINDS.get(kind, "").format(8 * size)
        return (
            Layout.scalar(name) if Element.named(name) else Layout.contiguous(size, Layout.byte())
        )

    def derived(self, datatype: Any) -> Layout:
        old, combiner, given = datatype.decode()
        if combiner == "STRUCT":
            self.handles += given["datatypes"]
            members = [self.layout(member) for member in given["datatypes"]]
            return Layout.struct(given["blocklengths"], given["displacements"], members)
        self.handles.append(old)
        inner = self.layout(old)
        if combiner in ("DUP", "RESIZED"):
            return inner
        if combiner in _PLAIN:
            return _PLAIN[combiner](**given, old=inner)
        order: Literal["C", "F"] = "C" if given.get("order") == self.mpi.ORDER_C else "F"
        if combiner == "SUBARRAY":
            box = given["sizes"], given["subsizes"], given["starts"]
            return Layout.subarray(*box, inner, order=order)
        if combiner == "DARRAY":
            ways = list(map(self.distribution, given["distribs"], given["dargs"]))
            grid = given["size"], given["rank"], given["gsizes"], ways, given["psizes"]
            return Layout.darray(*grid, inner, order=order)
        raise TypeError(f"cannot read a datatype made by {combiner}")

    def distribution(self, way: int, block: int) -> tuple[str, int | None]:
        names = {self.mpi.DISTRIBUTE_BLOCK: "block", self.mpi.DISTRIBUTE_CYCLIC: "cyclic"}
        is_default = way not in names or block == self.mpi.DISTRIBUTE_DFLT_DARG
        return names.get(way, "none"), None if is_default else block
