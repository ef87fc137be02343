"""Runs other people's suites on the plugin; fails if a test passes only on Open MPI's own BTL.

The control runs only for tests that ours fails, and its outcome is kept in the cache. Logs and
lists go to target/conformance.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from rig import CONDA, DEBIAN12, Btl, Fabric, RigError
from tests.conformance.runner import FOLDER, Setting
from tests.conformance.suites import DEFAULT, QUICK, SUITES, WHOLE, Test
from tests.conformance.tally import Tally, listing, summary

HOSTS = {host.name: host for host in (DEBIAN12, CONDA)}
PATHS = {fabric.value: fabric for fabric in (Fabric.SHM, Fabric.TCP)}
LOST_CAUSE_SECONDS = 2
"""The limit of a test that is known to fail on the control, and so cannot fail the run."""
PATIENCE = 3
"""A test that times out only on ours is tried again, with this many times the limit."""


def _some_of(valid: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if not set(text.split(",")) <= set(valid):
            raise argparse.ArgumentTypeError(f"{text}: choose among {','.join(valid)}")
        return text.split(",")

    return parse


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    add = parser.add_argument
    add("--suites", type=_some_of(SUITES), default=DEFAULT, help=",".join(SUITES))
    add("--quick", dest="suites", action="store_const", const=QUICK, help=",".join(QUICK))
    add("--hosts", type=_some_of(HOSTS), default=HOSTS, help=",".join(HOSTS))
    add("--paths", type=_some_of(PATHS), default=PATHS, help=",".join(PATHS))
    add("--tests", nargs="+", default=[], metavar="PATTERN", help="test names, or their first word")
    add("--mca", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="for ours")
    add("--timeout", type=float, help="seconds for each test, in place of its own limit")
    add("--long", action="store_true", help="also the tests that take up to two minutes each")
    add("--all-controls", action="store_true", help="run the control of every test, afresh")
    add("--list", action="store_true", help="fetch, build and name the tests, and run none")
    return parser.parse_args()


def _chosen(suite: str, patterns: Sequence[str], long: bool) -> list[Test]:
    return [
        test
        for test in SUITES[suite].tests()
        if (long or not test.long)
        and any(
            fnmatchcase(n, p) for p in patterns or "*" for n in (test.name, test.name.split()[0])
        )
    ]


def _run(setting: Setting, suite: str, tests: Sequence[Test], args: argparse.Namespace) -> Tally:
    tally = Tally(setting, suite)
    start = time.monotonic()
    for test in tests:
        timeout = args.timeout or test.timeout
        control = None if args.all_controls else setting.known_control(test, timeout)
        lost = control and WHOLE in control.failed and not args.timeout
        ours = setting.run(suite, test, Btl.OURS, LOST_CAUSE_SECONDS if lost else timeout)
        if not control and (ours.failed or args.all_controls):
            control = setting.control(suite, test, timeout)
        if control and ours.beyond(control) and (second := setting.with_the_same_osc()):
            other = second.known_control(test, timeout) or second.control(suite, test, timeout)
            control = other if other.failed else control
        if control and ours.timed_out and ours.beyond(control) and not args.timeout:
            ours = setting.run(suite, test, Btl.OURS, PATIENCE * timeout)
        tally.add(test.name, ours, control)
        if tally.ours_only and tally.ours_only[-1][0] == test.name:
            print(f"FAIL {test.name}: {ours}: {setting.log(suite, test, Btl.OURS)}", flush=True)
    if not args.tests:
        tally.idle = [name for name in SUITES[suite].counters if not tally.counts[name]]
    tally.seconds = time.monotonic() - start
    print(f"{setting} {suite}: {tally.passed} of {len(tests)} pass", flush=True)
    return tally


def main() -> int:
    args = _arguments()
    chosen = {
        suite: tests for suite in args.suites if (tests := _chosen(suite, args.tests, args.long))
    }
    if not chosen:
        raise RigError("no test matches: --list names them, and --long adds more")
    if args.list:
        print("\n".join(f"{suite}: {t.name}" for suite, tests in chosen.items() for t in tests))
        return 0

    settings = [Setting(HOSTS[h], PATHS[p], dict(args.mca)) for h in args.hosts for p in args.paths]
    tallies = [_run(s, suite, tests, args) for suite, tests in chosen.items() for s in settings]
    ours_only = listing((t, t.ours_only) for t in tallies)
    text = f"# Conformance\n\n{summary(tallies)}\n## Fail on ours only\n\n{ours_only}"
    print(f"\n{text}")
    control_only = listing((t, t.control_only) for t in tallies)
    (FOLDER / "summary.md").write_text(f"{text}\n## Fail on the control only\n\n{control_only}")
    both = listing((t, t.both) for t in tallies)
    (FOLDER / "fail-on-both.md").write_text(f"# Tests that fail on ours and the control\n\n{both}")
    return 0 if all(tally.ok for tally in tallies) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RigError as error:
        sys.exit(str(error))
