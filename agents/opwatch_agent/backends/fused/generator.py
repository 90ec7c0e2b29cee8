"""Writes the text of a fused kernel from its signature alone."""

from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from opwatch_agent.backends.fused.arrangements import CHANNELS, FROM_INNERMOST, Packed
from opwatch_agent.suites.postops.signature import Arrangement, Descriptor, Signature, Term

ENTRY_POINT = "postops"
_SOURCES = Path(__file__).parent
_SHARED = ("functions.h", "types.h", "layouts.h", "depthwise.h")


@dataclass(frozen=True)
class Target:
    preamble: str
    entry_point: str


CPU = Target("cpu.h", "cpu.c")
# It follows the prelude of CUDA or of OpenCL.
GPU = Target("gpu.h", "gpu.cl")


def generate(signature: Signature, target: Target) -> str:
    """The kernel takes a `Table`, the output, and then the stage's `inputs` in their order."""
    mode = f"#define LAYOUTS_COMPILED_IN {int(signature.output.arrangement is not None)}"
    headers = [(_SOURCES / name).read_text() for name in (target.preamble, *_SHARED)]
    entry_point = (_SOURCES / target.entry_point).read_text()
    return "\n".join([mode, *headers, _row(signature), entry_point])


def _row(signature: Signature) -> str:
    output = signature.output.arrangement
    body, terms = _Body(output), signature.terms
    if terms[0].window:
        start, terms = body.convolution(signature.source, terms[0]), terms[1:]
    else:
        start = body.like_the_output(signature.source)
    statements = [line for term in terms for line in body.statements(term)]
    return Template((_SOURCES / "row.c.in").read_text()).substitute(
        signature=signature,
        inputs=" ".join(f"X({name})" for name in body.inputs),
        axis=FROM_INNERMOST.index(output.innermost) if output else "table->axis",
        declarations="\n  ".join(body.declarations),
        start=start,
        statements="\n    ".join(statements),
        type=signature.output.dtype.upper(),
    )


@dataclass
class _Body:
    """Hands out inputs, views and constants in the order in which `make_table` lists them."""

    output: Arrangement | None
    inputs: list[str] = field(default_factory=list)
    declarations: list[str] = field(default_factory=list)
    views: int = 0
    constants: int = 0

    def statements(self, term: Term) -> list[str]:
        lines, arguments = [], ["x.part[n]"]
        for operand in term.operands:
            name = f"y{len(self.inputs)}"
            summed = term.algorithm == "sum"
            piece = self.like_the_output(operand.dtype) if summed else self._fetched(operand)
            lines.append(f"const Piece {name} = {piece};")
            arguments.append(f"{name}.part[n]")
        arguments += map(self._constant, term.constants)
        call = f"apply_{term.algorithm}({', '.join(arguments)})"
        return [*lines, f"EACH(n, PARTS) {{ x.part[n] = {call}; }}"]

    def like_the_output(self, dtype: str) -> str:
        return f"load_piece({self._input()}, {dtype.upper()}, first + column, cut.count)"

    def convolution(self, source: str, term: Term) -> str:
        self.declarations.append(f"const Window window = {_braced(term.window)};")
        image = self._operand(Descriptor(source, self.output))
        weights, bias = (
            self._operand(Descriptor(operand.dtype, CHANNELS)) for operand in term.operands
        )
        return f"convolve(table, window, {image}, {weights}, {bias}, cut)"

    def _fetched(self, descriptor: Descriptor) -> str:
        name = self._operand(descriptor)
        self.declarations.append(f"const u32 {name}_start = locate({name}, place);")
        return f"fetch({name}, {name}_start, cut)"

    def _operand(self, descriptor: Descriptor) -> str:
        name = f"operand{self.views}"
        fields = [self._input(), descriptor.dtype.upper(), f"&table->view[{self.views}]"]
        if self.output and descriptor.arrangement:
            fields.append(_braced(Packed.of(descriptor.arrangement, self.output)))
        self.declarations.append(f"const Operand {name} = {_braced(tuple(fields))};")
        self.views += 1
        return name

    def _constant(self, value: float | None) -> str:
        if value is not None:
            return f"{value:.9e}f"
        name = f"constant{self.constants}"
        self.declarations.append(f"const float {name} = table->constants[{self.constants}];")
        self.constants += 1
        return name

    def _input(self) -> str:
        self.inputs.append(f"input{len(self.inputs)}")
        return self.inputs[-1]


def _braced(value: object) -> str:
    return "{" + ", ".join(map(_braced, value)) + "}" if isinstance(value, tuple) else str(value)
