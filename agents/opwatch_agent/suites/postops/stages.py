"""A chain with its tensors, divided into the stages that are one kernel each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opwatch_agent.suites.postops.chain import Binary, Chain, Depthwise, Entry, Sum, usual_weights
from opwatch_agent.suites.postops.layouts import AXES, Layout, Tensor

# What `sum` reads. In a kernel it is the output's memory.
PREVIOUS = "previous"


@dataclass(frozen=True)
class Link:
    entry: Entry
    operands: tuple[Tensor, ...]
    """What it reads besides x: the previous output, a second tensor, or weights and a bias."""
    result: Tensor
    """Where x goes if a stage ends here. It stays f32 up to the last link."""


@dataclass(frozen=True)
class Stage:
    source: Tensor
    links: tuple[Link, ...]
    """Only the first can be a `dw`."""

    @property
    def output(self) -> Tensor:
        return self.links[-1].result

    @property
    def inputs(self) -> list[Tensor]:
        return [self.source, *(operand for link in self.links for operand in link.operands)]


def link_up(chain: Chain, source: Tensor) -> tuple[Link, ...]:
    links = []
    running, dtype = replace(source, name="running", dtype="f32"), source.dtype
    for index, entry in enumerate(chain):
        operands: tuple[Tensor, ...] = ()
        if isinstance(entry, Sum):
            operands = (replace(source, name=PREVIOUS, dtype=entry.dtype or source.dtype),)
        elif isinstance(entry, Binary):
            operands = (_second(f"operand{index}", entry, running),)
        elif isinstance(entry, Depthwise):
            operands = _filter(entry, source)
            image = (-(-size // entry.window.stride) for size in source.shape[-2:])
            running = replace(running, name="convolved", shape=(*source.shape[:-2], *image))
            dtype = entry.dtype
        links.append(Link(entry, operands, running))
    links[-1] = replace(links[-1], result=replace(running, name="output", dtype=dtype))
    return tuple(links)


def divide(source: Tensor, links: Sequence[Link], fused: bool) -> tuple[Stage, ...]:
    """A `dw` reads its neighbours' results, so even in a fused chain it starts a new stage."""
    stages = [Stage(source, (links[0],))]
    for link in links[1:]:
        if fused and not isinstance(link.entry, Depthwise):
            stages[-1] = Stage(stages[-1].source, (*stages[-1].links, link))
        else:
            stages.append(Stage(stages[-1].output, (link,)))
    return tuple(stages)


def _second(name: str, entry: Binary, output: Tensor) -> Tensor:
    dimensions = (entry.layout or output.layout).dimensions
    varies = "".join(axis for bit, axis in enumerate(dimensions) if entry.mask >> bit & 1)
    shape = tuple(output.size(axis) if axis in varies else 1 for axis in AXES)
    if entry.algorithm == "prelu":
        return Tensor(name, entry.dtype, shape, Layout(dimensions.replace("c", "") + "c"), varies)
    # Without a layout it follows the output's, but for blocks that would only pad it.
    blocks = [block for block in output.layout.blocks if block.axis in varies and len(varies) > 1]
    layout = entry.layout or Layout(output.layout.order, tuple(blocks))
    return Tensor(name, entry.dtype, shape, layout, varies)


def _filter(entry: Depthwise, source: Tensor) -> tuple[Tensor, Tensor]:
    channels, kernel, layout = source.size("c"), entry.window.kernel, Layout("nhwc")
    dtype = entry.weights or usual_weights(source.dtype)
    return (
        Tensor("weights", dtype, (1, channels, 1, kernel, kernel), layout, "chw"),
        Tensor("bias", entry.bias, (1, channels, 1, 1, 1), layout, "c"),
    )
