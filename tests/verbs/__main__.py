"""Prints a Markdown table of what the plugin and the stock btl/uct pass on Soft-RoCE."""

import argparse

from rig import CONDA, Btl, Fabric, Result
from tests.mpi.harness import unfinished_cases
from tests.verbs.harness import Cluster, booted

ROWS = (
    ("Messages of every size", "messages scale=5 sizes strided"),
    ("Order under back-pressure", "messages scale=5 ordering back_pressure bursts"),
    ("Put and get of every size", "rma scale=5 sizes"),
    ("Every epoch and window flavour", "rma scale=5 epochs epochs:allocated epochs:dynamic"),
    ("Every atomic operation and type", "atomics scale=5 operations"),
    ("Compare-and-swap", "atomics scale=5 swaps swap_counters"),
    ("Contended counters, two nodes", "atomics scale=20 counters"),
    ("Contended counters, one node", "atomics scale=20 counters"),
    ("Exclusive locks", "atomics scale=20 locks"),
    ("Remapped memory", "registration remapped partly_remapped freed"),
    ("Threads", "threads scale=10 first_contact:4 messages:2 foreign_flush:3"),
)


def verdict(result: Result, line: str) -> str:
    if "WRONG" in result.stderr:
        return "wrong data"
    if result.timed_out:
        return "hangs"
    if result.crashed:
        return "crashes"
    return "aborts" if result.status or unfinished_cases(result, line) else "passes"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.verbs", description=__doc__)
    parser.add_argument("--btl", type=Btl, nargs="+", default=[Btl.OURS, Btl.STOCK])
    parser.add_argument("--only", default="", help="the rows whose title contains this")
    parser.add_argument("--timeout", type=float, default=60, help="seconds until a job hangs")
    args = parser.parse_args()

    print(f"| Open MPI 5.0.11, rc_verbs | {' | '.join(args.btl)} |")
    print("|---" * (1 + len(args.btl)) + "|")
    with booted() as guest:
        for title, line in ROWS:
            if args.only in title:
                fabric = Fabric.SHM if title.endswith("one node") else Fabric.TWO_HOSTS
                cluster = Cluster(guest, CONDA, fabric=fabric)
                results = (cluster.run(line, btl=btl, timeout=args.timeout) for btl in args.btl)
                print(f"| {title} | {' | '.join(verdict(r, line) for r in results)} |", flush=True)


if __name__ == "__main__":
    main()
