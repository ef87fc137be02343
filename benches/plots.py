"""Latency and bandwidth against size, one panel for each path and kind of operation."""

from collections.abc import Mapping, Sequence

from benches.output import FOLDER
from benches.samples import Samples, unit

_COLOURS = {"ours": "#d55e00", "stock uct": "#009e73", "ucx": "#999999"}
_OWN_BTL_COLOUR = "#0072b2"
_TITLES = {"lat": "message", "bw": "message stream", "put": "put", "get": "get"}


def _curves(samples: Samples, wanted: str) -> dict[str, list[tuple[int, float]]]:
    """Each contender's medians on the warm cases of one kind, by size."""
    curves: dict[str, list[tuple[int, float]]] = {}
    for case, by_name in samples.values.items():
        name, _, size = case.partition(":")
        if name == wanted and size.isdigit() and int(size):
            for contender in by_name:
                point = (int(size), samples.median(case, contender))
                curves.setdefault(contender, []).append(point)
    return {name: sorted(points) for name, points in sorted(curves.items())}


def plot(file: str, by_path: Mapping[str, Samples], kinds: Sequence[str], rate: bool) -> None:
    """Writes target/bench/FILE: bytes per second if `rate`, else times."""
    # Imported here because it takes longer than a short tuning run.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1 + 4 * len(kinds), 3.4 * len(by_path)), layout="constrained")
    grid = figure.subplots(len(by_path), len(kinds), squeeze=False)
    for row, (path, samples) in zip(grid, by_path.items(), strict=True):
        for axes, kind in zip(row, kinds, strict=True):
            curves = _curves(samples, kind)
            if not curves:
                axes.set_axis_off()
                continue
            invert = rate and unit(kind) == "µs"
            for name, points in curves.items():
                values = [size / value / 1e3 if invert else value for size, value in points]
                colour = _COLOURS.get(name, _OWN_BTL_COLOUR)
                axes.plot([size for size, _ in points], values, ".-", label=name, color=colour)
            axes.set_xscale("log", base=2)
            axes.set_yscale("linear" if rate else "log")
            axes.set(title=f"{path}: {_TITLES[kind]}", xlabel="bytes")
            axes.set_ylabel("GB/s" if rate else "µs")
            axes.grid(alpha=0.3)
            axes.legend()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": file}):
        figure.savefig(FOLDER / file, metadata={"Date": None})
