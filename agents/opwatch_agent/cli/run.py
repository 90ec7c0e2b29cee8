"""`opwatch-agent run`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(meaning: str, metavar: str | None = None) -> Any:
    return typer.Option(help=meaning, metavar=metavar, show_default=False)


def run(
    suites: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SUITE]...",
            help="ops, dot4, gdn, elementwise, postops, peak, or a plug-in's. Default: all.",
        ),
    ] = None,
    backend: Annotated[
        str | None, _option("cpu, cuda, opencl, ggml or torch. Default: the first three.", "NAME")
    ] = None,
    device: Annotated[
        str | None, _option("A name, a slot such as CUDA0, or an index. Default: all.", "NAME")
    ] = None,
    lib: Annotated[
        Path | None, _option("The folder of your build of ggml or PyTorch.", "DIR")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Use small sizes.")] = False,
    reps: Annotated[int | None, _option("Take exactly this many samples a case.", "N")] = None,
    timeout: Annotated[
        float, _option("Fail a case after this long without progress. Default: 120.", "SECONDS")
    ] = 120,
    threads: Annotated[int | None, _option("CPU threads. Default: the big cores.", "N")] = None,
    cores: Annotated[str | None, _option("Cores to pin to, such as 4-7 or 0,2.", "LIST")] = None,
    batch: Annotated[int | None, _option("ops and postops: the batch size.", "N")] = None,
    lanes: Annotated[int | None, _option("dot4: the number of chains.", "N")] = None,
    steps: Annotated[int | None, _option("dot4: the length of a chain.", "N")] = None,
    tokens: Annotated[int | None, _option("gdn: the number of tokens.", "N")] = None,
    chain: Annotated[
        list[str] | None, _option("postops: a chain, such as sum+relu. Repeatable.", "CHAIN")
    ] = None,
    dtype: Annotated[str | None, _option("postops: the source's data type.", "TYPE")] = None,
    layout: Annotated[str | None, _option("postops, elementwise: the layout.", "NAME")] = None,
    classic: Annotated[
        bool, typer.Option("--classic", help="Print the original programs' lines, not a table.")
    ] = False,
    output: Annotated[
        Path | None, _option("Write the runs as JSON Lines; - is standard output.", "FILE")
    ] = None,
    variant: Annotated[str, _option("Your label for this build.", "LABEL")] = "",
    project: Annotated[str | None, _option("Default: the checkout's name.", "NAME")] = None,
    commit: Annotated[str | None, _option("Default: the checkout's commit.", "SHA")] = None,
    branch: Annotated[str | None, _option("Default: the checkout's branch.", "NAME")] = None,
) -> None:
    """Measure suites, verify their outputs, and upload the results if a server is set.

    Exits with 1 if a case was wrong or failed, and with 2 on an error or a refused upload.
    """
    from opwatch_agent.checkout import locate
    from opwatch_agent.cli.measuring import RunCommand
    from opwatch_agent.measure.measurement import parse_options
    from opwatch_agent.measure.supervisor import Supervision
    from opwatch_agent.measure.targets import find_targets

    options = {
        "quick": quick,
        "reps": reps,
        "threads": threads,
        "cores": () if cores is None else cores,
        "batch": batch,
        "lanes": lanes,
        "steps": steps,
        "tokens": tokens,
        "chain": chain or (),
        "dtype": dtype,
        "layout": layout,
    }
    command = RunCommand(
        suites=list(dict.fromkeys(suites or ())),
        options=parse_options(options, prefix="--"),
        timeout=timeout,
        origin=locate(project, commit, branch),
        variant=variant,
        output=output,
        classic=classic,
    )
    command.check()
    raise typer.Exit(command.execute(find_targets(backend, device, lib, Supervision(timeout))))
