"""Compares the plugin with its peers on conda-forge's Open MPI; results go to target/bench."""

import argparse
import sys

from benches import (
    applications,
    baseline,
    collectives,
    failover,
    footprint,
    gpu,
    helper,
    instructions,
    message_sizes,
    messages,
    network,
    nic,
    patterns,
    raw,
    shmem,
    sweep,
    table,
    threads,
)
from benches.contenders import PATHS
from benches.options import Options
from benches.output import Report
from rig import RigError

# Each benchmark, with its default number of pairs.
BENCHMARKS = {
    "table": (table, 31),
    "messages": (messages, 15),
    "patterns": (patterns, 15),
    "applications": (applications, 7),
    "shmem": (shmem, 15),
    "collectives": (collectives, 9),
    "sweep": (sweep, 6),
    "message-sizes": (message_sizes, 6),
    "network": (network, 15),
    "nic": (nic, 1),
    "failover": (failover, 15),
    "gpu": (gpu, 7),
    "raw": (raw, 15),
    "instructions": (instructions, 1),
    "threads": (threads, 5),
    "footprint": (footprint, 31),
    "helper": (helper, 31),
    "baseline": (baseline, 31),
}
USUAL = ("table", "messages", "patterns", "shmem", "collectives")


def _words(text: str) -> list[str]:
    return text.split(",")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benches",
        description=__doc__,
        epilog="\n".join(f"{name:13} {module.__doc__}" for name, (module, _) in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("benchmark", nargs="?", choices=BENCHMARKS, help=f"without one: {', '.join(USUAL)}")
    add("--pairs", type=int, help="rounds of launches")
    add("--paths", type=_words, default=PATHS, help="node,tcp")
    add("--cases", type=_words, default=[], help="names or patterns: lat:8,put:4097:cold,'bw:*'")
    add("--mca", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="for ours")
    add("-x", dest="env", action="append", default=[], metavar="NAME=VALUE", help="for ours")
    add("--against", metavar="DIR", help="for baseline: the target/plugin of another build")
    args = parser.parse_args()
    if not set(args.paths) <= set(PATHS):
        parser.error(f"the paths are {', '.join(PATHS)}")
    if args.pairs is not None and args.pairs < 1:
        parser.error("--pairs must be at least 1")
    if not all("=" in pair for pair in args.env):
        parser.error("-x takes NAME=VALUE")
    if (args.benchmark == "baseline") != bool(args.against):
        parser.error("baseline needs --against, and no other benchmark takes it")

    env = dict(pair.split("=", 1) for pair in args.env)
    # Each benchmark has cases of its own.
    for name in [args.benchmark or "table"] if args.benchmark or args.cases else USUAL:
        module, pairs = BENCHMARKS[name]
        options = Options(
            args.pairs or pairs, args.paths, args.cases, dict(args.mca), env, args.against
        )
        # A partial run leaves the files of the last full one alone.
        partial = args.cases or len(args.paths) < len(PATHS)
        report = Report(f"{name}-partial" if partial else name)
        report.save(options, module.run(options, report))


if __name__ == "__main__":
    try:
        main()
    except RigError as error:
        sys.exit(str(error))
