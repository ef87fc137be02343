"""Instructions, allocations and atomic operations per 8-byte message, counted by callgrind."""

import re
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from benches.contenders import SOURCES, STOCK, Contender
from benches.messages import PML
from benches.options import Options
from benches.output import FOLDER, Report
from rig import WORK, Job, RigError

MESSAGES = 2000
LAYERS = ("Open MPI", "BTL", "UCT", "libc")
SIDES = ("send", "receive")

_ALLOCATOR = re.compile(r"(malloc|calloc|realloc|posix_memalign|aligned_alloc|memalign)(@.*|'\d+)?")
_CALLGRIND = (
    "valgrind",
    "--quiet",
    "--tool=callgrind",
    "--instr-atstart=no",
    "--collect-atstart=no",
    "--collect-bus=yes",
    "--compress-strings=no",
    "--compress-pos=no",
)


@dataclass(frozen=True)
class Cost:
    """What one MPI_Send or MPI_Recv does, on average, by the layer whose code does it."""

    instructions: dict[str, float]
    allocations: dict[str, float]
    """Calls of malloc and its kin, by their caller's layer."""
    bus_events: dict[str, float]
    """Lock-prefixed instructions and exchanges; those of a pthread lock count for libc."""


def _layer(library: str, function: str) -> str | None:
    """The stock BTL is linked into libopen-pal, so only its functions' names tell it apart."""
    name = Path(library).name
    if "btl_uct" in name or function.startswith("mca_btl_uct_"):
        return "BTL"
    if name.startswith(("libuct", "libucs", "libucm")):
        return "UCT"
    if name.startswith(("libmpi", "libopen-", "libpmix", "libevent", "mca_")):
        return "Open MPI"
    return None if name in ("counted", "connectx") else "libc"


def _parse(profile: Path) -> Cost:
    instructions, allocations, bus_events = Counter[str](), Counter[str](), Counter[str]()
    names = {"ob": "", "fn": "", "cfn": "", "cob": ""}
    lines = iter(profile.read_text(errors="replace").splitlines())
    for line in lines:
        key, _, value = line.partition("=")
        layer = _layer(names["ob"], names["fn"])
        if key in names:
            names[key] = value
        elif key == "calls":
            inclusive = int(next(lines).split()[1])  # The callee's own entry counts it.
            if Path(names["ob"]).name == "connectx" and "/libc." in names["cob"]:
                instructions["libc"] -= inclusive
            names["cob"] = ""
            if layer and _ALLOCATOR.fullmatch(names["cfn"]):
                allocations[layer] += int(value.split()[0])
        elif layer and line[:1].isdigit():
            _, executed, locked, *_ = [*map(int, line.split()), 0, 0]
            instructions[layer] += executed
            bus_events[layer] += locked
    totals = (instructions, allocations, bus_events)
    return Cost(*({layer: total[layer] / MESSAGES for layer in LAYERS} for total in totals))


def count(job: Job, keep: Path | None = None, call: str = "MPI_Send") -> dict[str, Cost]:
    """The cost of a `send` and a `receive` with the host and settings of `job`.

    `count(Job(CONDA, []))` measures the plugin. The profiles are left in KEEP.send and
    KEEP.receive, for callgrind_annotate.
    """
    program = job.host.compile(SOURCES / "counted.c")
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        flag = Path(name, "turn")
        flag.write_bytes(bytes(8))
        output = f"--callgrind-out-file={name}/%q{{OMPI_COMM_WORLD_RANK}}"
        argv = [*_CALLGRIND, output, str(program), str(MESSAGES), str(flag), call]
        result = replace(job, argv=argv, ranks=2, timeout=120).run()
        if result.status:
            raise RigError(f"callgrind failed:\n{result}")
        profiles = {side: Path(name, f"{rank}.1") for rank, side in enumerate(SIDES)}
        if keep:
            for side, profile in profiles.items():
                keep.with_suffix(f".{side}").write_bytes(profile.read_bytes())
        costs = {side: _parse(profile) for side, profile in profiles.items()}
    working = SIDES if "end" in call else SIDES[:1]
    if not all(costs[side].instructions["BTL"] for side in working):
        raise RigError(f"no instruction ran in a UCT BTL:\n{result}")
    return costs


def without_rings(ours: Contender) -> Contender:
    """A message then takes UCT's short send, as it does on a NIC."""
    return ours.tuned({"btl_uct_node_rings": 0})


def run(options: Options, report: Report) -> object:
    ours = options.ours("node")
    short = replace(without_rings(ours), name="ours, short send")
    costs = {
        c.name: count(c.job([]), FOLDER / file)
        for c, file in (
            (ours, "callgrind-ours"),
            (short, "callgrind-short"),
            (STOCK, "callgrind-stock"),
            (replace(ours.tuned(PML), name="ours, pml/uct"), "callgrind-pml"),
        )
    }
    rows = []
    for side in SIDES:
        for name, by_side in costs.items():
            cost = by_side[side]
            executed = [*cost.instructions.values(), sum(cost.instructions.values())]
            rare = [sum(cost.allocations.values()), sum(cost.bus_events.values())]
            share = cost.instructions["BTL"] / costs[STOCK.name][side].instructions["BTL"]
            cells = [*(f"{n:.0f}" for n in executed), *(f"{n:.2f}" for n in [share, *rare])]
            rows.append([side, name, *cells])
    header = ["Call", "On", *LAYERS, "Total", "BTL / stock BTL", "Allocations", "Bus events"]
    report.table("Instructions per 8-byte message on a node", header, rows)
    return costs
