"""Random cases of the elementwise suite, and their answers by NumPy's own strides."""

import numpy as np
from hypothesis import strategies as st

from opwatch_agent.suites import generator
from opwatch_agent.suites.elementwise import OPS, Operand, make_case

_WIDTHS = st.integers(1, 70) | st.sampled_from([16, 32, 96, 250])
_OUTER = st.integers(1, 6)


@st.composite
def cases(draw):
    ne = draw(st.tuples(_WIDTHS, _OUTER, _OUTER, _OUTER))
    divisors = [st.sampled_from([d for d in range(n, 0, -1) if n % d == 0]) for n in ne]
    second = draw(st.just(ne) | st.tuples(*divisors))
    ops = draw(st.lists(st.sampled_from(sorted(OPS)), min_size=1, max_size=3))
    operands = draw(_operands(ne, 1)), draw(_operands(second, 2))
    return make_case("random", tuple(ops), *operands, batched=draw(st.booleans()))


@st.composite
def _operands(draw, ne, seed):
    """Contiguous, or with gaps between rows and planes, or with dimensions in any order."""
    kind = draw(st.sampled_from(["contiguous", "padded", "permuted"]))
    order = draw(st.permutations(range(4))) if kind == "permuted" else range(4)
    nb, stride = [0] * 4, 4 * draw(st.integers(1, 2 if kind == "permuted" else 1))
    for axis in order:
        nb[axis] = stride
        stride = stride * ne[axis] + (kind != "contiguous") * 4 * draw(st.sampled_from([0, 1, 16]))
    return Operand(ne, tuple(nb), seed)


def with_numpy(case):
    x, y = (
        np.ndarray(
            operand.ne[::-1],
            np.float32,
            generator.values(operand.span, operand.seed),
            0,
            operand.nb[::-1],
        )
        for operand in (case.first, case.second)
    )
    y = np.tile(y, np.floor_divide(x.shape, y.shape))
    for op in case.ops:
        x = {"add": x + y, "sub": x - y, "mul": x * y}[op]
    return x.ravel()
