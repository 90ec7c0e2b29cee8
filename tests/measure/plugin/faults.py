"""A plug-in whose cases, named by --chain, misbehave, and a backend with two simulated cards."""

import os
from pathlib import Path

import numpy as np

from opwatch_agent.backends import ArrayOutput, Backend, Kernel, Slot
from opwatch_agent.backends.cpu import Step, allocate
from opwatch_agent.suites import Case, Suite, expect_equal

COUNT = 100


def cases(options):
    names = options.chain or ["right"]
    return [Case(name=n, memory=10**15 if n == "huge" else 0, repetitions=3) for n in names]


def check(case, output, repetition):
    expect_equal(output.read(0, COUNT), np.arange(COUNT, dtype=np.float32))


def prepare(backend, case):
    if case.name == "raising":
        raise ZeroDivisionError("a bug in a backend")
    if marker := os.environ.get("FAULTS_PID_FILE"):
        Path(marker).write_text(str(os.getpid()))
    out = allocate(COUNT)
    library = backend.compile(Path(__file__).with_suffix(".c"))
    return backend.kernel([Step(library, case.name, out, COUNT)], out)


SUITE = Suite(name="faults", cases=cases, check=check, kernels={"cpu": __name__})


class Cards(Backend):
    name = "cards"

    @classmethod
    def slots(cls, lib=None):
        return [
            Slot(name=f"SIM{n}", index=n, kind="gpu", model="Simulated X1", uuid=f"GPU-{n}{n}")
            for n in range(2)
        ]

    @classmethod
    def supports(cls, suite):
        return suite.name == "faults"

    def prepare(self, suite, case):
        out = np.empty(COUNT, np.float32)

        def run(calls):
            out[:] = np.arange(COUNT)
            return calls * 1e-3 * (1 + self.slot.index)

        return Kernel(run=run, output=ArrayOutput(out))

    def reported_name(self):
        return "cards-simulated"

    def environment(self):
        return {"toolkit": os.environ.get("TOOLKIT"), "token": os.environ.get("OPWATCH_TOKEN")}

    def libraries(self):
        return [self.lib / "libcards.so"] if self.lib else []


class Absent(Backend):
    name = "absent"

    @classmethod
    def slots(cls, lib=None):
        import no_such_driver

        return no_such_driver.slots()
