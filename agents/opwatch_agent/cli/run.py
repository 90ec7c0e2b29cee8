"""`opwatch-agent run`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from opwatch_agent.errors import AgentError


def _option(meaning: str, metavar: str | None = None) -> Any:
    return typer.Option(help=meaning, metavar=metavar, show_default=False)


def run(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SUITE|PATH]...",
            help="Your benchmarks' file or folder, or a suite: ops, dot4, gdn, elementwise, "
            "postops, peak, or a plug-in's. Default: the suites.",
        ),
    ] = None,
    patterns: Annotated[
        list[str] | None,
        typer.Option("-k", metavar="TEXT", help="Only cases with these words. Repeatable."),
    ] = None,
    list_only: Annotated[
        bool, typer.Option("--list", help="Name the cases, and measure none.")
    ] = False,
    python: Annotated[
        str | None, _option("The interpreter for your benchmarks. Default: the agent's.", "PATH")
    ] = None,
    metric: Annotated[
        list[str] | None, _option("What to measure beside time: memory, energy.", "LIST")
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
    option: Annotated[
        list[str] | None, _option("An option that a plug-in declares. Repeatable.", "NAME=VALUE")
    ] = None,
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
    """Measure benchmarks or suites, verify their outputs, and upload them if a server is set.

    Exits with 1 if a case was wrong or failed, and with 2 on an error or a refused upload.
    """
    from opwatch_agent.checkout import locate
    from opwatch_agent.cli import run_tasks
    from opwatch_agent.cli.measuring import RunCommand
    from opwatch_agent.measure.messages import Selection
    from opwatch_agent.measure.options import parse_metrics, parse_options
    from opwatch_agent.measure.supervisor import Supervision
    from opwatch_agent.measure.targets import find_targets

    suites, paths = run_tasks.split(words or ())
    for_suites = {
        "batch": batch,
        "lanes": lanes,
        "steps": steps,
        "tokens": tokens,
        "chain": chain or (),
        "dtype": dtype,
        "layout": layout,
    }
    if paths and not suites:
        others = {"backend": backend, "lib": lib, "quick": quick, "classic": classic}
        if unused := [name for name, value in (for_suites | others).items() if value]:
            raise AgentError(
                f"--{unused[0]} is for the built-in suites",
                "Select among your own benchmarks' cases with -k.",
            )
    if python and not paths:
        raise AgentError("--python is for your own benchmarks", "Name their file or folder.")
    values = {
        "quick": quick,
        "reps": reps,
        "threads": threads,
        "cores": () if cores is None else cores,
    }
    options = parse_options(for_suites | values | _pairs(option or []), "--", suites, backend)
    selection = Selection(tuple(patterns or ()), parse_metrics(metric or ()), list_only)
    command = RunCommand(
        suites=suites,
        options=options,
        timeout=timeout,
        patterns=selection.patterns,
        variant=variant,
        output=output,
        classic=classic,
    )
    command.check()
    origin = None if list_only else locate(project, commit, branch)
    planner = run_tasks.Planner(options, Supervision(timeout), selection)
    tasks = planner.for_paths(paths, python, device) if paths else []
    if suites or not paths:
        tasks += planner.for_suites(
            suites, find_targets(backend, device, lib, Supervision(timeout))
        )
    raise typer.Exit(command.execute(tasks, origin) if origin else command.list_cases(tasks))


def _pairs(texts: list[str]) -> dict[str, str]:
    if malformed := [text for text in texts if "=" not in text]:
        raise AgentError(f"--option {malformed[0]}: write it as NAME=VALUE")
    return dict(text.split("=", 1) for text in texts)
