"""Launches the first-contact and teardown tests many times, then runs the random mix at length.

Stops at the first failure, and prints the command that repeats it.
"""

import argparse
import re
import sys
from itertools import cycle, islice

from tests.mpi.harness import ACCUMULATES_BY_ATOMICS, MAIN_FABRICS, MAIN_HOSTS, Site

SITES = [Site(host, fabric) for fabric in MAIN_FABRICS for host in MAIN_HOSTS]


def launch_repeatedly(launches: int, seed: int) -> None:
    for number, site in enumerate(islice(cycle(SITES), launches)):
        lap = number // len(SITES)
        if lap % 2 == 0:
            mca = {"btl_uct_num_contexts_per_module": 1 + lap // 2 % 4}
            site.passes("threads first_contact:4", "sends connections", ranks=4, mca=mca)
        else:
            line = f"atomics teardown:{seed + number}"
            result = site.passes(line, "atomics", ranks=4, mca=ACCUMULATES_BY_ATOMICS)
            assert result.stderr.splitlines() == result.report, str(result)
        if (number + 1) % 50 == 0 or number + 1 == launches:
            print(f"{number + 1} launches passed", flush=True)


def mix(seconds: float, seed: int) -> None:
    each = seconds / len(SITES)
    for number, site in enumerate(SITES):
        line = f"mix mix:{seed + number},{each:.1f}"
        result = site.passes(line, "sends puts gets atomics", timeout=each + 60)
        rounds = re.findall(r"\d+ rounds", result.stdout)[0]
        print(f"{site}: {rounds} of the mix agree with the model", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--launches", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=600, help="of the mix, over all sites")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    try:
        launch_repeatedly(args.launches, args.seed)
        mix(args.seconds, args.seed)
    except AssertionError as failure:
        sys.exit(f"soak failed:\n{failure}")


if __name__ == "__main__":
    main()
