"""The flags of `hotplate simulate`."""

from pathlib import Path
from typing import Any

import click

from hotplate.cli.options import DURATION, SIZE, Parsed, json_flag
from hotplate.model.function import Scaling
from hotplate.model.units import parse_idle_timeout
from hotplate.simulation.trace import START_COSTS


def _idle_timeout(text: str) -> str:
    parse_idle_timeout(text)
    return " ".join(text.lower().split())


def _chart_file(text: str) -> Path:
    path = Path(text)
    if path.suffix.lower() not in (".svg", "") or path.is_dir():
        raise ValueError("the chart is SVG, so name a file like chart.svg")
    if not path.parent.is_dir():
        raise ValueError(f"there is no folder {path.parent}")
    return path


class _PathOrUrl(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if "://" in str(value) else super().convert(value, param, ctx)


@click.command(context_settings={"show_default": True})
@click.argument("trace", type=_PathOrUrl(exists=True, path_type=Path))
@click.option(
    "--idle-timeout",
    type=Parsed("duration|auto", _idle_timeout),
    multiple=True,
    default=("10m", "auto"),
    help="Give it once for each to compare.",
)
@click.option("--backend", type=click.Choice(list(START_COSTS)), help="Take its usual start cost.")
@click.option("--start-cost", type=DURATION, help="By default as recorded, or that of a process.")
@click.option("--concurrency", type=click.IntRange(1), help="By default as recorded, or 1.")
@click.option("--memory", type=SIZE, help="Of each sandbox. By default as in the trace, or 256Mi.")
@click.option("--max-instances", type=click.IntRange(1), default=Scaling().max_instances)
@click.option("--memory-budget", type=SIZE, help="For all sandboxes together.")
@click.option("--seed", type=int, default=0, help="For when in its minute each call falls.")
@click.option("--plot", type=Parsed("file", _chart_file), help="Also draw a chart, as SVG.")
@json_flag
def simulate(backend: str | None, **flags: Any) -> None:
    """Compare idle timeouts on a trace, with the real scheduler and a virtual clock.

    TRACE is a server's state folder, the URL of the database that servers share, or a folder in
    the layout of the Azure Functions Trace 2019.
    """
    from hotplate.cli.simulator import run_simulation

    if backend and not flags["start_cost"]:
        flags["start_cost"] = START_COSTS[backend]
    run_simulation(flags.pop("trace"), **flags)
