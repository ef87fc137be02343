"""Runs other people's suites on the plugin.

The run fails unless each test passes, or fails exactly as expected.toml says. Logs go to
target/conformance.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from rig import Btl, RigError
from tests.conformance import expected
from tests.conformance.expected import Failure
from tests.conformance.runner import FOLDER, HANG, HOSTS, PATHS, Setting
from tests.conformance.suites import DEFAULT, QUICK, SUITES, Test
from tests.conformance.tally import Tally, summary

HANG_SECONDS = 10
"""The limit of a test that is listed as one that hangs."""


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
    add("--mca", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"))
    add("-x", dest="env", action="append", default=[], metavar="NAME=VALUE")
    add("--timeout", type=float, help="seconds for each test, in place of its own limit")
    add("--long", action="store_true", help="also the tests that take up to two minutes each")
    add("--control", action="store_true", help="run on Open MPI's own BTLs, to find a cause")
    add("--expected", type=Path, default=expected.LIST, help="another list of failures")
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


def _run(
    setting: Setting,
    suite: str,
    tests: Sequence[Test],
    failures: Sequence[Failure],
    args: argparse.Namespace,
) -> Tally:
    tally = Tally(setting, suite)
    start = time.monotonic()
    if setting.fabric.spans_hosts and not args.long:
        tests = [test for test in tests if not test.long_between_hosts]
    for test in tests:
        listed = [failure for failure in failures if failure.covers(setting, suite, test.name)]
        hangs = any(failure.ending == HANG for failure in listed)
        timeout = args.timeout or (HANG_SECONDS if hangs else test.timeout)
        outcome = setting.run(suite, test, timeout)
        objection = expected.objection(outcome, listed)
        tally.add(outcome, objection)
        if objection:
            print(f"FAIL {test.name}: {objection}: {setting.log(suite, test)}", flush=True)
    if not args.tests and not args.control:
        counters = SUITES[suite].counters_on.get(setting.host, SUITES[suite].counters)
        tally.idle = [name for name in counters if not tally.counts[name]]
    tally.seconds = time.monotonic() - start
    print(f"{setting} {suite}: {tally.passed} of {len(tests)} pass", flush=True)
    return tally


def _check_names(failures: Sequence[Failure], suites: Iterable[str]) -> None:
    for suite in suites:
        listed = {name for failure in failures if failure.suite == suite for name in failure.tests}
        if unknown := listed - {test.name for test in SUITES[suite].tests()}:
            raise RigError(f"tests are listed that {suite} lacks: {sorted(unknown)}")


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

    failures = expected.load(args.expected)
    _check_names(failures, chosen)
    btl = Btl.CONTROL if args.control else Btl.OURS
    mca, env = dict(args.mca), dict(pair.split("=", 1) for pair in args.env)
    settings = [Setting(HOSTS[h], PATHS[p], btl, mca, env) for h in args.hosts for p in args.paths]
    tallies = [
        _run(setting, suite, tests, failures, args)
        for suite, tests in chosen.items()
        for setting in settings
    ]
    print(f"\n{summary(tallies)}")
    (FOLDER / "summary.md").write_text(summary(tallies))
    return 0 if all(tally.ok for tally in tallies) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RigError as error:
        sys.exit(str(error))
