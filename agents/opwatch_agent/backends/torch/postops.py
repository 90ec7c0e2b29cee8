"""The `postops` suite as PyTorch's in-place ops, one entry after another."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch.nn import functional

from opwatch_agent.backends.model import Kernel
from opwatch_agent.backends.torch.backend import TensorOutput, TorchBackend
from opwatch_agent.suites import Case
from opwatch_agent.suites.postops.case import Postops, described
from opwatch_agent.suites.postops.chain import Depthwise, Eltwise, Sum, Window
from opwatch_agent.suites.postops.dtypes import RANGES
from opwatch_agent.suites.postops.layouts import AXES, Tensor
from opwatch_agent.suites.postops.stages import Link

_TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "s32": torch.int32,
    "s8": torch.int8,
    "u8": torch.uint8,
}
_BINARIES: dict[str, Callable[..., object]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "min": torch.minimum,
    "max": torch.maximum,
}


def cases(backend: TorchBackend, case: Case) -> list[Case]:
    """Eager PyTorch makes separate passes, and takes every constant and layout at run time."""
    case = described(case).run_as(fused=False, mode="never")
    # The running value, a spare and a converted operand, each in f32.
    return [replace(case, memory=case.memory + 12 * case.source.count)]


def prepare(backend: TorchBackend, case: Case) -> Kernel:
    case = described(case)
    if backend.device.type == "cuda":
        # cuDNN would otherwise convolve f32 in TF32.
        torch.backends.cudnn.allow_tf32 = False
    chain = _Chain(case, backend.device)
    # The suite reads bf16 as its bits.
    out = chain.out.view(torch.int16) if case.output.dtype == "bf16" else chain.out
    kernel = backend.kernel(chain.call, TensorOutput(out))
    return replace(kernel, reset=chain.reset, one_call=True) if chain.in_the_output else kernel


class _Chain:
    def __init__(self, case: Postops, device: torch.device) -> None:
        self.case = case
        self.buffers = {
            tensor: torch.from_numpy(case.data(tensor).view("u1"))
            .view(_TYPES[tensor.dtype])
            .to(device)
            for tensor in case.inputs
        }
        self.out = torch.empty(case.output.count, dtype=_TYPES[case.output.dtype], device=device)
        plain = case.source.dtype == "f32" and not case.source.layout.blocks
        self.in_the_output = plain and not any(isinstance(e.entry, Depthwise) for e in case.links)
        """The primitive has left its result in the output, and the ops change it there."""
        if self.in_the_output:
            self.x = _logical(case.output, self.out)
        else:
            self.x = torch.empty_like(self._read(case.source))
        self.spares: dict[torch.Size, torch.Tensor] = {}

    def reset(self, repetition: int) -> None:
        self.out.copy_(self.buffers[self.case.source])

    def call(self) -> None:
        x, output = self.x, self.case.output
        if not self.in_the_output:
            x.copy_(_logical(self.case.source, self.buffers[self.case.source]))
        for link in self.case.links:
            x = self._apply(link, x)
        if not self.in_the_output:
            if output.dtype in RANGES:
                x.round_().clamp_(*RANGES[output.dtype])
            _write(output, self.out, x)

    def _read(self, tensor: Tensor) -> torch.Tensor:
        return _logical(tensor, self.buffers[tensor]).float()

    def _spare(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape not in self.spares:
            self.spares[x.shape] = torch.empty_like(x)
        return self.spares[x.shape]

    def _apply(self, link: Link, x: torch.Tensor) -> torch.Tensor:
        entry, operands = link.entry, [self._read(tensor) for tensor in link.operands]
        if isinstance(entry, Depthwise):
            return _convolved(x, entry.window, *operands)
        if isinstance(entry, Eltwise):
            self._eltwise(entry, x)
            return x if entry.scale == 1 else x.mul_(entry.scale)
        (y,) = operands
        if isinstance(entry, Sum):
            y = torch.sub(y, entry.zero_point, out=self._spare(x)) if entry.zero_point else y
            x.add_(y, alpha=entry.scale)
        elif entry.algorithm == "prelu":
            # PyTorch's own has no in-place form, and takes only one weight or one for each channel.
            negative = torch.clamp(x, max=0, out=self._spare(x))
            x.relu_().addcmul_(negative, y)
        else:
            _BINARIES[entry.algorithm](x, y, out=x)
        return x

    def _eltwise(self, entry: Eltwise, x: torch.Tensor) -> None:
        alpha, beta = entry.alpha, entry.beta
        match entry.algorithm:
            case "relu":
                functional.leaky_relu_(x, alpha) if alpha else x.relu_()
            case "linear":
                torch.add(x.new_full((), beta), x, alpha=alpha, out=x)
            case "clip":
                x.clamp_(alpha, beta)
            case "tanh":
                x.tanh_()
            case "gelu_erf":
                torch.ops.aten.gelu_(x)
            case "gelu_tanh":
                torch.ops.aten.gelu_(x, approximate="tanh")
            case "logistic":
                x.sigmoid_()
            case "swish" if alpha == 1:
                functional.silu(x, inplace=True)
            case "swish":
                x.mul_(torch.mul(x, alpha, out=self._spare(x)).sigmoid_())
            case "hardswish":
                gate = torch.add(x.new_full((), beta), x, alpha=alpha, out=self._spare(x))
                x.mul_(gate.clamp_(0, 1))


def _convolved(
    x: torch.Tensor, window: Window, weights: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    batch, channels, depth, *image = x.shape
    kernel, stride, pad = window
    height, width = (math.ceil(size / stride) for size in image)
    planes = x.transpose(1, 2).flatten(0, 1)
    # PyTorch pads both ends alike, so the far end gets whatever more it needs beforehand.
    below, right = (max((kernel - 1 - (size - 1) % stride) - 2 * pad, 0) for size in image)
    if below or right:
        planes = functional.pad(planes, (0, right, 0, below))
    y = functional.conv2d(planes, weights[0], bias.flatten(), stride, pad, groups=channels)
    return y[..., :height, :width].unflatten(0, (batch, depth)).transpose(1, 2)


def _by_dimension(tensor: Tensor, buffer: torch.Tensor) -> torch.Tensor:
    """A view whose axes are the digits of N, then those of C, and so on."""
    digits = tensor.digits
    order = sorted(range(len(digits)), key=lambda index: AXES.index(digits[index].axis))
    return buffer.view([digit.size for digit in digits]).permute(order)


def _padded_shape(tensor: Tensor) -> list[int]:
    return [math.prod(d.size for d in tensor.digits if d.axis == axis) for axis in AXES]


def _logical(tensor: Tensor, buffer: torch.Tensor) -> torch.Tensor:
    """As N, C, D, H, W. It is a view, or a copy where blocks are beyond strides."""
    padded = _by_dimension(tensor, buffer).reshape(_padded_shape(tensor))
    return padded[tuple(map(slice, tensor.shape))]


def _write(tensor: Tensor, buffer: torch.Tensor, x: torch.Tensor) -> None:
    lacking = [padded - size for padded, size in zip(_padded_shape(tensor), x.shape, strict=True)]
    if any(lacking):
        x = functional.pad(x, [end for more in reversed(lacking) for end in (0, more)])
    view = _by_dimension(tensor, buffer)
    view.copy_(x.reshape(view.shape))
