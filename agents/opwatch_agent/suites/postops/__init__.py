"""Chains of operations fused behind a primitive, as oneDNN defines them."""

from dataclasses import replace

from opwatch_agent.errors import AgentError
from opwatch_agent.suites.model import Case, Options, Suite
from opwatch_agent.suites.postops.case import MODES, make_case
from opwatch_agent.suites.postops.dtypes import parse_dtype
from opwatch_agent.suites.postops.layouts import parse_layout
from opwatch_agent.suites.postops.parser import parse_chain
from opwatch_agent.suites.postops.verify import check

_CHANNELS = 64
# The spatial sizes for each rank. All but the first hold as many elements.
_IMAGES = {2: (), 3: (3136,), 4: (56, 56), 5: (4, 28, 28)}


def default_chains(rank: int = 4) -> dict[str, str]:
    """Each with the type of its source."""
    first_and_last = 1 | 1 << (rank - 1)
    return {
        "sum:0.5+relu:0.1": "f32",
        "add:f32:per_oc+gelu_erf+mul:f32:per_tensor": "f32",
        "tanh+sum:2+linear:1.5:-0.25+clip:-2:3": "f32",
        f"prelu:per_oc+sub:f32:{first_and_last}+swish:1.5": "f32",
        "sum:1.5:3": "s8",
        "relu+dw:k3s1p1+hardswish:0.25:0.5": "f32",
        "relu+dw:k3s2p1+hardswish:0.25:0.5": "f32",
    }


def cases(options: Options) -> list[Case]:
    try:
        layout = parse_layout(options.layout or "nchw")
        chosen = parse_dtype(options.dtype) if options.dtype else None
    except ValueError as cause:
        hint = "If the option is meant for another suite, name only that suite."
        raise AgentError(f"postops: {cause}", hint) from None
    rank = len(layout.order)
    shape = (options.batch or (2 if options.quick else 32), _CHANNELS, *_IMAGES[rank])
    planned: list[Case] = []
    for text, usual in (dict.fromkeys(options.chain, "f32") or default_chains(rank)).items():
        dtype = chosen or usual
        case = make_case(parse_chain(text, dtype, rank), shape, dtype, layout)
        timed = replace(case, compilations=1 if options.quick else 3)
        planned += [timed.run_as(fused=True, mode=mode) for mode in MODES]
        planned += [case.run_as(fused=False, mode=mode) for mode in MODES]
    return planned


SUITE = Suite(name="postops", cases=cases, check=check)
