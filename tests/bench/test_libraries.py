"""Real libraries: on the processor, and on an NVIDIA card where there is one."""

import pytest

from opwatch_agent.measure.benchmarks import default_devices
from support import needs

pytestmark = pytest.mark.slow

# Each defines `x`, and a `kernel` that doubles it. `tail` is a kernel with a wrong last element.
LIBRARIES = {
    "torch": """
        import torch
        def make(device, n):
            x = torch.rand(n, device=device) + 1
            def tail():
                out = torch.empty_like(x)
                torch.mul(x[:-1], 2, out=out[:-1])
                return out
            return x, lambda: x * 2, tail
    """,
    "jax": """
        import jax
        def make(device, n):
            x = jax.numpy.ones(n)
            double = jax.jit(lambda x: x * 2)
            return x, lambda: double(x), lambda: double(x).at[-1].set(0)
    """,
    "cupy": """
        import cupy
        def make(device, n):
            x = cupy.ones(n, "float32")
            def tail():
                out = cupy.empty_like(x)
                cupy.multiply(x[:-1], 2, out=out[:-1])
                return out
            return x, lambda: x * 2, tail
    """,
    "triton": """
        import torch, triton, triton.language as tl
        @triton.autotune([triton.Config({"BLOCK": size}) for size in (256, 1024)], key=[])
        @triton.jit
        def double(x, out, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)
        def make(device, n):
            x = torch.rand(n, device=device) + 1
            def first(count):
                out = torch.empty_like(x)
                double[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, count)
                return out
            return x, lambda: first(n), lambda: first(n - 1)
    """,
}
CASE = """
        @benchmark(n={n})
        def doubled(device, n):
            x, kernel, tail = make(device, n)
            return Work(kernel, lambda: x + x, against=dict(tail=tail), bytes=8 * n)
"""


@pytest.fixture
def card():
    return next(iter(default_devices()[1:]), None) or pytest.skip("needs an NVIDIA GPU")


def check(own, tail, n):
    assert (own.status, own.verified) == ("ok", True), own.message
    assert (tail.status, tail.message.split(" is ")[0]) == ("wrong", f"output[{n - 1}]")


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_library_on_the_processor(write, measure, library):
    needs.module(library, f"pip install {library}")
    write(LIBRARIES[library] + CASE.format(n=1000))
    check(*measure().results, 1000)


def test_jax_is_waited_for(write, measure):
    needs.module("jax", "pip install jax")
    write("""
        import jax

        @benchmark
        def product():
            x = jax.numpy.ones((400, 400))
            square = jax.jit(lambda x: x @ x @ x)
            waited = lambda: square(x).block_until_ready()
            return Work(lambda: square(x), against={"waited": waited})
    """)
    own, waited = measure(reps=15).results
    assert min(own.samples) > min(waited.samples) / 3


@pytest.mark.gpu
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_on_a_card(write, measure, card, library):
    pytest.importorskip(library)
    n = 2**26
    write(LIBRARIES[library] + CASE.format(n=n))
    measured = measure(device=card, metrics=("memory", "energy"))
    own, _, memory, energy, tail = measured.results
    check(own, tail, n)
    assert own.details["clock"] == ("host" if library == "jax" else "device")
    # No card moves 20 TB/s, or draws under 10 W or over 2 kW.
    assert own.bytes / own.value < 20e12
    assert 10 < energy.value / own.value < 2000
    assert 8 * n <= memory.value < (8.1 * n if library != "jax" else 40 * n)


@pytest.mark.gpu
def test_a_side_stream_a_flush_and_a_fault_on_a_card(write, measure, card):
    pytest.importorskip("torch")
    write("""
        import torch

        @benchmark(how=["plain", "side stream", "fault", "cold"])
        def negate(device, how):
            x = torch.rand(2**26, device=device)
            stream = torch.cuda.Stream() if how == "side stream" else torch.cuda.current_stream()
            beyond = torch.tensor([2**40], device=device)

            def call():
                with torch.cuda.stream(stream):
                    return x[beyond] if how == "fault" else x.neg_()

            return Work(call, flush_cache=how == "cold")
    """)
    plain, side, fault, cold = measure(device=card).results
    assert [r.details["clock"] for r in (plain, side, cold)] == ["device", "host", "device"]
    assert min(side.value, cold.value) > 0.8 * plain.value
    assert fault.status == "failed"
