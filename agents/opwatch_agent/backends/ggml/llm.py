"""The `llm` suite as ggml graphs. As in a model, a graph holds many layers' ops."""

import math
from collections.abc import Callable

import numpy as np

from opwatch_agent.backends.ggml.backend import GgmlBackend
from opwatch_agent.backends.ggml.workspace import MASK_ROWS, Tensor, Workspace
from opwatch_agent.backends.model import Kernel
from opwatch_agent.suites import Case, llm, quantised
from opwatch_agent.suites.llm import Layer

_MOST_LAYERS = 512
# A graph's operations and bytes together: enough that starting it costs nothing to speak of.
_PROCESSOR_WORK, _CARD_WORK = 2e9, 2e12
_QUICK_SHARE = 1 / 20

# Adds one more op, with its own copy of any weights, keys and values.
AddLayer = Callable[[], Tensor]


def prepare(backend: GgmlBackend, case: Case) -> Kernel:
    case, work = llm.described(case), Workspace(backend, case)
    describe = {"mul_mat": _mul_mat, "flash_attn": _attention}.get(case.name, _by_token)
    add_layer = describe(work, case)
    budget = _PROCESSOR_WORK if backend.slot.kind == "cpu" else _CARD_WORK
    if backend.options.quick:
        budget *= _QUICK_SHARE
    layers = min(_MOST_LAYERS, math.ceil(budget / (case.operations + case.bytes)))
    if case.copies > 1:
        # Graphs of equal length that leave few of the copies out.
        layers = case.copies // math.ceil(case.copies / layers)
    graphs = [[add_layer() for _ in range(layers)] for _ in range(max(1, case.copies // layers))]
    kernel = work.taking_turns(graphs)
    kernel.details["copies"] = min(case.copies, len(graphs) * layers)
    return kernel


def _mul_mat(work: Workspace, case: Layer) -> AddLayer:
    x, stored = work.array(llm.inputs(case)[0]), llm.weights(case)
    kind, ne = quantised.TYPES[str(case.params["type"])].number, (llm.WIDTH, len(stored))
    return lambda: work.into_output(work.op("mul_mat", work.blocks(kind, ne, stored), x))


def _attention(work: Workspace, case: Layer) -> AddLayer:
    queries, *cache = llm.inputs(case)
    q = work.array(queries[:, None])
    mask = work.array(np.zeros((MASK_ROWS, case.count("cache")), np.float16))
    scale, no_alibi, no_softcap = 1 / math.sqrt(llm.HEAD_SIZE), 0.0, 0.0

    def add_layer() -> Tensor:
        # As llama.cpp keeps them, with a position's heads side by side.
        k, v = (work.op("permute", work.array(part), 0, 2, 1, 3) for part in cache)
        node = work.op("flash_attn_ext", q, k, v, mask, scale, no_alibi, no_softcap)
        return work.into_output(node)

    return add_layer


def _by_token(work: Workspace, case: Layer) -> AddLayer:
    first, *others = llm.inputs(case)
    x = work.array(first.reshape(-1, llm.HEADS, llm.HEAD_SIZE) if case.name == "rope" else first)
    rest = [work.array(other) for other in others]

    def add_layer() -> Tensor:
        match case.name:
            case "rms_norm":
                node = work.op("rms_norm", x, llm.NORM_EPSILON)
            case "soft_max":
                node = work.op("soft_max", x)
            case "rope":
                # Pairs are neighbours, and the context is not stretched.
                node = work.op(
                    "rope_ext", x, *rest, 0, llm.HEAD_SIZE, 0, 0, llm.ROPE_BASE, 1, 0, 1, 0, 0
                )
            case _ if hasattr(work.c, "ggml_swiglu_split"):
                node = work.op("swiglu_split", x, *rest)
            case _:
                return work.op("mul_inplace", work.into_output(work.op("silu", x)), *rest)
        return work.into_output(node)

    return add_layer
