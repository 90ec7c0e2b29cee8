"""A program that runs small cases of the GPU kernels once each, and checks their outputs.

Arguments: `cuda` (emulated) or `opencl`, a suite, a case's name or "", and optionally a text to
replace in the kernels and its replacement.
"""

import sys

import numpy as np

from opwatch_agent.backends.opencl import OpenclBackend
from opwatch_agent.suites import Case, Options, elementwise, generator, load_suite, ops
from opwatch_agent.suites.checks import expect_relative_l2
from support.emulated_cuda import EmulatedCuda

SMALL = Options(quick=True, batch=1, lanes=1001, steps=37, tokens=2, chain=("sum+relu",))
PEAK = [Case(name="copy", params={"mib": 1}), Case(name="fma", params={"lanes": 5001, "steps": 77})]


class MutableOpencl(OpenclBackend):
    def build(self, text):
        return super().build(text.replace(*self.mutation))


def small_cases(suite):
    if suite is not elementwise.SUITE:
        return PEAK if suite.name == "peak" else suite.cases(SMALL)
    return [case for case in suite.cases(SMALL) if case.name in ("sub", "chain")]


def check_short_attention(backend):
    """Oclgrind interprets every instruction, so it gets two tiles of one head."""
    from opwatch_agent.backends.gpu.ops import attention

    ops.TOKENS, ops.HEADS = 70, 1
    qkv = generator.values(70 * 3 * ops.HEAD_SIZE).reshape(70, 3, -1)
    mask, out = np.zeros((70, 70), np.float16), backend.allocate(qkv.size // 3)
    backend.execute(attention(backend, backend.upload(qkv), backend.upload(mask), out))
    expect_relative_l2(out.read(0, out.size), ops.attention(qkv, mask).ravel(), 1e-5)
    print("verified flash_attn")


def main(runtime, suite_name, only, old="", new=""):
    kind = EmulatedCuda if runtime == "cuda" else MutableOpencl
    backend, suite = kind(kind.slots()[0], SMALL), load_suite(suite_name)
    backend.mutation = (old, new)
    if (runtime, only) == ("opencl", "flash_attn"):
        return check_short_attention(backend)
    for general in small_cases(suite):
        for case in backend.cases(suite, general) if only in ("", general.name) else ():
            kernel = backend.prepare(suite, case)
            kernel.output.fill(0xFF)
            if kernel.reset:
                kernel.reset(0)
            kernel.run(1)
            suite.check(case, kernel.output, 0)
            print("verified", case.name, dict(case.params))
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
