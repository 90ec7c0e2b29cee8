"""`postops` cases for tests: oneDNN's golden ones, random ones, and running one on a backend."""

import json
import math
import random
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites.postops import SUITE
from opwatch_agent.suites.postops.case import Postops, make_case
from opwatch_agent.suites.postops.chain import BINARIES, FUNCTIONS
from opwatch_agent.suites.postops.dtypes import STORAGE, encode
from opwatch_agent.suites.postops.layouts import AXES, DIMENSIONS, Block, Layout, parse_layout
from opwatch_agent.suites.postops.parser import parse_chain
from opwatch_agent.suites.postops.signature import Modes

_GOLDEN_FILE = Path(__file__).parents[1] / "golden" / "postops.json"
GOLDEN = {case["name"]: case for case in json.loads(_GOLDEN_FILE.read_text())["cases"]}
_GOLDEN_NAMES = {"dst_before": "previous", "dw_weights": "weights", "dw_bias": "bias"}


def case(chain, shape=(2, 5, 3, 21), dtype="f32", layout="nchw", mode="always", fused=True):
    entries = parse_chain(chain, dtype, len(shape))
    return make_case(entries, shape, dtype, parse_layout(layout, len(shape))).run_as(fused, mode)


@dataclass(frozen=True, kw_only=True)
class Given(Postops):
    """A case whose inputs are these arrays, by name, in logical order."""

    arrays: dict

    def data(self, tensor, offsets=None):
        logical = np.reshape(self.arrays[tensor.name], tensor.shape)
        stored = packed(tensor, encode(logical.astype(np.float64), tensor.dtype))
        return stored if offsets is None else stored[offsets]


def given(case, **arrays):
    return Given(**{field.name: getattr(case, field.name) for field in fields(case)}, arrays=arrays)


def packed(tensor, logical):
    """An array of N, C, D, H, W in a tensor's layout, by padding, splitting and transposing it."""
    blocks, padding, sizes, labels = tensor.layout.blocks, [], [], []
    for axis, size in zip(AXES, logical.shape, strict=True):
        own = {index: block.size for index, block in enumerate(blocks) if block.axis == axis}
        whole = math.prod(own.values())
        padding.append((0, -size % whole))
        sizes += [math.ceil(size / whole), *own.values()]
        labels += [axis, *own]
    lacking = [axis for axis in AXES if axis not in tensor.layout.order]
    order = [*lacking, *tensor.layout.order, *range(len(blocks))]
    return np.pad(logical, padding).reshape(sizes).transpose([*map(labels.index, order)]).flatten()


def golden(name, **how):
    """The case, and oneDNN's output as the case stores it."""
    arrays = {
        _GOLDEN_NAMES.get(key, key.replace("po", "operand")): np.reshape(t["data"], t["shape"])
        for key, t in GOLDEN[name]["tensors"].items()
    }
    source = arrays["src"]
    if "weights_1x1" in arrays:
        source = np.einsum("oi,nihw->nohw", arrays["weights_1x1"][:, :, 0, 0], source)
    dtype = "s8" if "s8" in GOLDEN[name]["base"] else "f32"
    made = given(
        case(GOLDEN[name]["post_ops"], source.shape, dtype, **how), source=source, **arrays
    )
    return made, made.data(made.output)


def output_of(backend, case):
    kernel = backend.prepare(SUITE, case)
    kernel.output.fill(0xFF)
    if kernel.reset:
        kernel.reset(0)
    kernel.run(1)
    return kernel.output.read(0, kernel.output.size).copy()


def verify(backend, case):
    result = measure_case(backend, SUITE, case)[0]
    assert (result.status, result.message) == ("ok", None), f"{case.name} {case.params}"


def random_layout(rng, rank):
    letters = DIMENSIONS[rank]
    usual = [letters, letters.replace("c", "") + "c"]
    order = rng.choice([*usual, "".join(rng.sample(letters, rank))])
    count = rng.choice([0, 0, 0, 1, 1, 2, 4])
    sizes = [2, 3, 4] if count > 1 else [3, 8, 16, 32]
    return Layout(order, tuple(Block(rng.choice(sizes), rng.choice(letters)) for _ in range(count)))


def random_shape(rng, rank):
    """Small enough that every element is checked, with one dimension longer than a vector."""
    shape = [rng.randint(1, 4) for _ in range(rank)]
    shape[rng.choice([1, -1])] = rng.randint(15, 40)
    return tuple(shape)


def random_entry(rng, rank):
    def constant():
        return rng.choice([0, 1, round(rng.uniform(-2, 2), 2)])

    name = rng.choice([*FUNCTIONS, *BINARIES, "prelu"])
    if name in FUNCTIONS:
        alpha, beta = (-1.5, 40) if name == "clip" else (constant() or 0.5, constant())
        return f"{name}:{alpha}:{beta}:{constant() or 1}"
    if name == "prelu":
        return f"prelu:{rng.randrange(2**rank)}"
    dtype, own_rank = rng.choice([*STORAGE]), rng.choice([rank, rank, rng.randint(2, rank)])
    if rng.random() < 0.25:
        return f"{name}:{dtype}:{rng.randrange(2**rank)}"
    mask = rng.choice(["per_tensor", rng.randrange(2**own_rank)])
    return f"{name}:{dtype}:{mask}:{random_layout(rng, own_rank)}"


def random_case(seed):
    """Any chain, types, layouts and modes."""
    rng = random.Random(seed)
    rank, dtype = rng.choice([2, 3, 4, 4, 4, 5]), rng.choice(["f32", *STORAGE])
    entries = [random_entry(rng, rank) for _ in range(rng.randint(1, 5))]
    kernel, types = rng.randint(1, 4), ":".join(rng.choices([*STORAGE], k=3))
    special = [
        f"dw:k{kernel}s{rng.randint(1, 3)}p{rng.randrange(kernel)}:{types}",
        f"sum:{rng.choice([1, -0.5])}:{rng.choice([0, 3])}",
        random_entry(rng, rank),
    ]
    entries.insert(rng.randint(0, len(entries)), rng.choice(special))
    made = case("+".join(entries), random_shape(rng, rank), dtype, str(random_layout(rng, rank)))
    constants = rng.choices(["always", "never", "if_zero"], k=4)
    return replace(made, modes=Modes(*constants, rng.choice(["always", "never"])))


def random_arrangements(chain, count):
    """One chain under `never`, on any shapes and layouts. Each {} takes a mask and a layout."""
    rng = random.Random(chain)
    for _ in range(count):
        rank = rng.choice([3, 4, 4, 5])
        operands = [f"{rng.randrange(2**rank)}:{random_layout(rng, rank)}" for _ in range(2)]
        shape, layout = random_shape(rng, rank), str(random_layout(rng, rank))
        yield case(chain.format(*operands), shape, layout=layout, mode="never")
