"""What a copy would do."""


class Explanation(str):
    """Text for people, from `explain`, with its facts as attributes. The wording may change.

    route: such as "driver copy" or "pipeline".
    kernel: the class of the kernel that reorders, on a GPU or else on the CPU, or None.
    bytes: the bytes that are written.
    link_bytes: the bytes that cross between the host and a GPU.
    scratch_bytes: the host and device memory that is needed on the way.
    threads: the CPU threads that move bytes.

    >>> x = numpy.zeros(5)
    >>> restride.explain(x[1:], x[:-1]).scratch_bytes
    32
    """

    route: str
    kernel: str | None
    bytes: int
    link_bytes: int
    scratch_bytes: int
    threads: int
