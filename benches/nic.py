"""Instructions and registrations on the simulated NIC, whose own work is left out."""

from dataclasses import replace

from benches.contenders import SOURCES, STOCK, Contender
from benches.instructions import count
from benches.messages import PML
from benches.options import Options
from benches.output import FOLDER, Report, verdict
from rig import Fabric

MOST = 0.8
MOST_FOR_FAILOVER = 1.03
CALLS = ("MPI_Send", "MPI_Put", "MPI_Fetch_and_op")
LONG = "lat:1048576"

# Each operation then ends at the first poll.
_PROMPT = {"NIC_DELAY": 1, "NIC_TICK": 500_000}


def _contenders(options: Options) -> list[Contender]:
    """UCP uses private parts of a transport, so pml/ucx and osc/ucx cannot run on this NIC."""
    ours = replace(options.ours("node"), fabric=Fabric.DC).tuned({}, _PROMPT)
    whole = ours.tuned({**PML, "osc": "sm,uct"})
    stock = replace(STOCK, fabric=Fabric.DC).tuned({"btl_uct_memory_domains": "mlx5_0"}, _PROMPT)
    return [
        stock,
        replace(ours, name="our BTL"),
        replace(whole, name="pml/uct, osc/uct"),
        replace(ours.tuned({"btl_uct_failover": 0}), name="our BTL, no failover"),
        replace(whole.tuned({"btl_uct_failover": 0}), name="pml/uct, osc/uct, no failover"),
    ]


def _instructions(contender: Contender, call: str, number: int) -> float:
    costs = count(contender.job([]), FOLDER / f"callgrind-nic-{number}-{call}", call)
    return sum(sum(cost.instructions.values()) for cost in costs.values())


def _registrations(contender: Contender) -> int:
    """Those that long messages add to a job of short ones."""
    program = contender.host.compile(SOURCES / "probe.c")
    long, short = (contender.run([program, case], bind="none") for case in (LONG, "lat:8"))
    return long.nic["registrations"] - short.nic["registrations"]


def run(options: Options, report: Report) -> object:
    contenders = _contenders(options)
    costs: dict[str, list[float]] = {
        call: [_instructions(c, call, number) for number, c in enumerate(contenders)]
        for call in options.choose(CALLS)
    }
    costs[f"registrations of {LONG}"] = [_registrations(c) for c in contenders]
    rows = []
    for name, (stock, btl, whole, bare_btl, bare_whole) in costs.items():
        share, failover = min(btl, whole) / stock, max(btl / bare_btl, whole / bare_whole)
        rows.append(
            [
                name,
                *(f"{cost:.0f}" for cost in costs[name]),
                f"{share:.2f}x {verdict(share <= MOST)}",
                f"{failover:.3f}x {verdict(failover <= MOST_FOR_FAILOVER)}",
            ]
        )
    header = ["Cost", *(c.name for c in contenders), "Ours / stock", "With failover / without"]
    report.table(
        "On the simulated NIC: a send with its receive, an access with its flush", header, rows
    )
    return costs
