"""Runs one program by hand: python -m rig --fabric tcp tests/mpi/programs/messages.c sizes"""

import argparse
import sys
from pathlib import Path

from rig import HOSTS, Btl, Fabric, Job, RigError


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m rig", description=__doc__)
    parser.add_argument("--host", choices=HOSTS, default="debian12")
    parser.add_argument("--fabric", type=Fabric, choices=list(Fabric), default=Fabric.SHM)
    parser.add_argument("--btl", type=Btl, choices=list(Btl), default=Btl.OURS)
    parser.add_argument("-n", dest="ranks", type=int, default=2)
    parser.add_argument("--mca", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"))
    parser.add_argument("-x", dest="env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("argv", nargs=argparse.REMAINDER, help="words that end in .c are compiled")
    args = parser.parse_args()
    if not args.argv:
        parser.error("name a program")

    host = HOSTS[args.host]
    result = Job(
        host,
        [host.compile(Path(word)) if word.endswith(".c") else word for word in args.argv],
        fabric=args.fabric,
        ranks=args.ranks,
        btl=args.btl,
        mca=dict(args.mca),
        env=dict(pair.split("=", 1) for pair in args.env),
        cwd=Path.cwd(),
        timeout=args.timeout,
    ).run()
    print(result.command, result.output, sep="\n", end="")
    print(f"exit status {result.status} after {result.seconds:.1f} s")
    return result.status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RigError as error:
        sys.exit(str(error))
