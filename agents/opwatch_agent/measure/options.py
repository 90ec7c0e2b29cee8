"""Reads the options of `run` or a bench's `params`, with those that plug-ins declare."""

from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel, ValidationError

from opwatch_agent.backends import BACKENDS
from opwatch_agent.bench.metrics import METRICS
from opwatch_agent.errors import AgentError
from opwatch_agent.suites import Options, load_suite

_BUILT_IN = [name for name in Options.model_fields if name != "for_plugins"]


def parse_options(
    values: Mapping[str, object],
    prefix: str = "params.",
    suites: Sequence[str] = (),
    backend: str | None = None,
) -> Options:
    """The options for these suites and this backend. An error names `prefix` and the key."""
    own = {name: value for name, value in values.items() if name in _BUILT_IN}
    others = {name: value for name, value in values.items() if name not in own}
    try:
        options = Options.model_validate(own | {"for_plugins": others})
    except ValidationError as error:
        raise _refusal(error, prefix) from None
    models = [load_suite(suite).option_model for suite in suites]
    # On the command line, a plug-in's option is the value of one of the agent's.
    plugin_prefix = "--option " if prefix == "--" else prefix
    # A plug-in's backend is only loaded in the child process, which then checks the options.
    if not backend or backend in BACKENDS.built_in:
        check_plugin_options(options, models, plugin_prefix)
    else:
        _validate(options, filter(None, models), plugin_prefix)
    return options


def parse_metrics(names: Iterable[str]) -> tuple[str, ...]:
    """The values of `--metric`, each of which may be a list with commas."""
    words = [word.strip().lower() for text in names for word in text.split(",")]
    # Time is always measured.
    if unknown := [word for word in words if word not in (*METRICS, "time", "")]:
        raise AgentError(
            f"--metric: there is no metric {unknown[0]!r}", f"Choose from: {', '.join(METRICS)}."
        )
    return tuple(metric for metric in METRICS if metric in words)


def check_plugin_options(
    options: Options, models: Iterable[type[BaseModel] | None], prefix: str = "the option "
) -> None:
    declared = list(filter(None, models))
    known = [name for model in declared for name in model.model_fields]
    if unknown := [name for name in options.for_plugins if name not in known]:
        raise AgentError(
            f"{prefix}{unknown[0]}: no such option", f"Choose from: {', '.join(known + _BUILT_IN)}."
        )
    _validate(options, declared, prefix)


def _validate(options: Options, models: Iterable[type[BaseModel]], prefix: str) -> None:
    for model in models:
        try:
            options.of(model)
        except ValidationError as error:
            raise _refusal(error, prefix) from None


def _refusal(error: ValidationError, prefix: str) -> AgentError:
    first = error.errors()[0]
    cause = first["msg"].removeprefix("Value error, ")
    return AgentError(f"{prefix}{first['loc'][0]}: {cause}" if first["loc"] else cause)
