"""One way to run a chain on a source, and the data that it reads."""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.errors import AgentError
from opwatch_agent.suites import generator
from opwatch_agent.suites.model import Case
from opwatch_agent.suites.postops.chain import Chain, Depthwise, chain_text
from opwatch_agent.suites.postops.dtypes import encode
from opwatch_agent.suites.postops.layouts import AXES, Indices, Layout, Tensor
from opwatch_agent.suites.postops.signature import ALWAYS, NEVER, Modes
from opwatch_agent.suites.postops.stages import PREVIOUS, Link, Stage, divide, link_up

MODES = {"always": ALWAYS, "never": NEVER}
# Kernels compute offsets in 32 bits.
MOST_ELEMENTS = 2**31 - 1
# The width and the middle of the range that fills each type. Floats lie in [-2, 2).
_FILLS = {"s32": (2048, 0), "s8": (256, -0.5), "u8": (256, 127.5)}


@dataclass(frozen=True, kw_only=True)
class Postops(Case):
    source: Tensor
    links: tuple[Link, ...]
    fused: bool = True
    modes: Modes = ALWAYS
    compilations: int = 0
    """How many samples of the compile time to take."""

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        return divide(self.source, self.links, self.fused)

    @property
    def output(self) -> Tensor:
        return self.links[-1].result

    @property
    def previous(self) -> Tensor | None:
        """What the output must hold before each call, if the chain has a `sum`."""
        return next((buffer for buffer in self.inputs if buffer.name == PREVIOUS), None)

    @property
    def inputs(self) -> list[Tensor]:
        """The tensors that have data before the first call."""
        return list(dict.fromkeys(Stage(self.source, self.links).inputs))

    def data(self, tensor: Tensor, offsets: Indices | None = None) -> NDArray[Any]:
        """An input as it is stored: the whole buffer, or the elements at these offsets."""
        seed = zlib.crc32(tensor.name.encode())
        x = generator.values(tensor.count, seed) if offsets is None else generator.at(offsets, seed)
        width, middle = _FILLS.get(tensor.dtype, (4, 0))
        x *= np.float32(width)
        x += np.float32(middle)
        if any(link.entry.algorithm == "div" and tensor in link.operands for link in self.links):
            x += np.where(x < -0.5, np.float32(-1.5), np.float32(1.5))
        return encode(x, tensor.dtype)

    def run_as(self, fused: bool, mode: str) -> Self:
        case = replace(self, fused=fused, modes=MODES[mode])
        touched = [[*{*stage.inputs}, stage.output] for stage in case.stages]
        buffers = {tensor for tensors in touched for tensor in tensors}
        return replace(
            case.with_params(passes="fused" if fused else "separate", specialise=mode),
            bytes=sum(tensor.nbytes for tensors in touched for tensor in tensors),
            # An input is generated in f32 before it is converted.
            memory=sum(buffer.nbytes for buffer in buffers)
            + 8 * max(buffer.count for buffer in buffers),
        )


def described(case: Case) -> Postops:
    """The case as this suite made it, for a backend to read."""
    assert isinstance(case, Postops)
    return case


def make_case(chain: Chain, shape: tuple[int, ...], dtype: str, layout: Layout) -> Postops:
    """The chain fused, under `always`. The shape has the layout's rank, and starts with N."""
    sizes = dict(zip(layout.dimensions, shape, strict=True))
    source = Tensor("source", dtype, tuple(sizes.get(axis, 1) for axis in AXES), layout)
    links = link_up(chain, source)
    case = Postops(
        name=chain_text(chain),
        params={"dtype": dtype, "layout": str(layout), "shape": "x".join(map(str, shape))},
        operations=sum(map(_operations, links)),
        source=source,
        links=links,
    )
    if (largest := max(buffer.count for buffer in case.inputs)) > MOST_ELEMENTS:
        raise AgentError(
            f"postops takes tensors of up to {MOST_ELEMENTS:,} elements, not {largest:,}",
            "Choose a smaller --batch, or smaller blocks.",
        )
    return case.run_as(fused=True, mode="always")


def _operations(link: Link) -> int:
    per_element = 2 * link.entry.window.kernel**2 if isinstance(link.entry, Depthwise) else 1
    return per_element * math.prod(link.result.shape)
