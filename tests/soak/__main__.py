"""Launches the first-contact and teardown tests many times, then runs the random mix at length.

Each runs on the BTL and on pml/uct. The mix also runs on the simulated NICs, and on Soft-RoCE in a
guest. Stops at the first failure, and prints the command that repeats it.
"""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice, product

from rig import Result
from rig.guest import Guest
from rig.job import Settings
from tests.mpi.harness import ACCUMULATES_BY_ATOMICS, MAIN_FABRICS, MAIN_HOSTS, NICS, Site
from tests.mpi.test_osc import OSC
from tests.mpi.test_pml import PML
from tests.verbs.harness import Cluster, booted

SITES = [Site(host, fabric) for fabric in MAIN_FABRICS for host in MAIN_HOSTS]
ON_NICS = [Site(host, fabric) for fabric in NICS for host in MAIN_HOSTS]
STACKS: dict[str, tuple[Settings, str]] = {
    "the BTL": ({}, "sends puts gets atomics"),
    "pml/uct": ({**PML, **OSC}, "matches unexpected window_operations"),
}
"""By name: what selects it, and the counters that the mix must raise."""


def launch_repeatedly(launches: int, seed: int) -> None:
    for number, site in enumerate(islice(cycle(SITES), launches)):
        lap = number // len(SITES)
        stack = PML if lap % 3 == 2 else {}
        if lap % 2 == 0:
            mca = {**stack, "btl_uct_num_contexts_per_module": 1 + lap // 2 % 4}
            site.passes("threads first_contact:4", "sends connections", ranks=4, mca=mca)
        else:
            line, mca = f"atomics teardown:{seed + number}", {**stack, **ACCUMULATES_BY_ATOMICS}
            result = site.passes(line, "atomics", ranks=4, mca=mca)
            assert result.stderr.splitlines() == result.report, str(result)
        if (number + 1) % 50 == 0 or number + 1 == launches:
            print(f"{number + 1} launches passed", flush=True)


def mix(seconds: float, seed: int, guest: Guest) -> None:
    places: dict[str, Callable[..., Result]] = {str(site): site.passes for site in SITES}
    for site in ON_NICS:
        places[str(site)] = partial(site.passes, env={"NIC_REFUSE": 10, "NIC_DELAY": 30})
    for host in MAIN_HOSTS:
        places[f"{host} on Soft-RoCE"] = Cluster(guest, host).passes
    each = seconds / (len(places) * len(STACKS))
    for number, (place, stack) in enumerate(product(places, STACKS)):
        mca, counting = STACKS[stack]
        line = f"mix scale={10 if 'RoCE' in place else 100} mix:{seed + number},{each:.1f}"
        result = places[place](line, counting, mca=mca, timeout=each + 180)
        rounds = re.findall(r"\d+ rounds", result.stdout)[0]
        print(f"{place}, {stack}: {rounds} of the mix agree with the model", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--launches", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=600, help="of the mix, over all sites")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    try:
        launch_repeatedly(args.launches, args.seed)
        with booted() as guest:
            mix(args.seconds, args.seed, guest)
    except AssertionError as failure:
        sys.exit(f"soak failed:\n{failure}")


if __name__ == "__main__":
    main()
