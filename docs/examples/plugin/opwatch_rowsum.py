"""A suite that sums the rows of a matrix, and a backend that runs it with NumPy."""

import math

import numpy as np
from pydantic import BaseModel, PositiveInt

from opwatch_agent.backends import ArrayOutput, Backend, Kernel, host_clock
from opwatch_agent.suites import Case, Options, Output, Suite, expect_close, generator, sample

WIDTH = 1024


class RowsumOptions(BaseModel):
    rows: PositiveInt = 65_536


def cases(options: Options) -> list[Case]:
    rows = 256 if options.quick else options.of(RowsumOptions).rows
    moved = 4 * rows * (WIDTH + 1)
    return [Case(name="sum", params={"rows": rows}, bytes=moved, memory=moved)]


def check(case: Case, output: Output, repetition: int) -> None:
    for row in sample(case.count("rows")):
        exact = math.fsum(generator.values(WIDTH, start=row * WIDTH))
        expect_close(output.read(row, 1), np.array([exact]), 1e-4, f"row {row}")


SUITE = Suite(name="rowsum", cases=cases, check=check, option_model=RowsumOptions)


class NumpyBackend(Backend):
    name = "numpy"

    @classmethod
    def supports(cls, suite: Suite) -> bool:
        return suite is SUITE

    def prepare(self, suite: Suite, case: Case) -> Kernel:
        rows = case.count("rows")
        matrix = generator.values(rows * WIDTH).reshape(rows, WIDTH)
        out = np.empty(rows, np.float32)
        return Kernel(run=host_clock(lambda: matrix.sum(axis=1, out=out)), output=ArrayOutput(out))
