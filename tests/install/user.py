"""A new user: an empty home, a clone of the project, and a shell on one of the hosts."""

import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import pytest

from rig import CACHE, ROOT, Host, Result
from rig.hosts import RIG
from rig.job import clean
from tests.mpi.harness import PROGRAMS

AS_ROOT = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
PLAIN = "mpirun --oversubscribe -n 2"
ACROSS = "mpirun --host hostA,hostB --bind-to none"
MESSAGES = "./hello messages"
"""For jobs without us: Debian 12's own BTL crashes on the compare-and-swap of ./app."""
REPORT = "OMPI_MCA_btl_uct_report=1"
OVER_OB1 = "mpirun --allow-run-as-root --oversubscribe -n 2 --mca pml ob1"
MPIRUN = f"{OVER_OB1} --mca osc sm,uct"

# After this, only the script sees its changes to /usr.
PRIVATE_USR = """
    mkdir /run/{usr,usr.work}
    mount -t overlay overlay -o lowerdir=/usr,upperdir=/run/usr,workdir=/run/usr.work /usr
"""

# Unlike the rig's host, a user's has a network, which changes what mpirun accepts.
NETWORK = """
    ip link add eth0 type veth peer name eth1
    ip address add 192.0.2.1/24 dev eth0
    ip link set eth0 up
    ip link set eth1 up
"""


class Cluster(Enum):
    ONE_HOST = auto()
    TWO_HOSTS = auto()
    SLURM = auto()


def clone(folder: Path) -> Path:
    """Clones the project, then adds the checkout's uncommitted work and its built plugins."""
    subprocess.run(["git", "clone", "-q", "--depth=1", ROOT.as_uri(), folder], check=True)
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for built in ("plugin", "command", "aarch64/plugin", "aarch64/command"):
        shutil.copytree(ROOT / "target" / built, folder / "target" / built)
    return folder


@dataclass(frozen=True)
class User:
    host: Host
    folder: Path
    """The working directory, which holds the home."""
    tree: Path | None = None
    """An installation, whose command is on PATH."""

    def __post_init__(self) -> None:
        self.home.mkdir(exist_ok=True)
        # The Debian 13 tree has no make.
        shutil.copy("/usr/bin/make", self.folder)
        shutil.copy(self.host.compile(ROOT / "examples" / "demo.c"), self.folder / "app")
        self.program("hello")

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def parameter_file(self) -> Path:
        return self.home / ".openmpi" / "mca-params.conf"

    def writes_parameters(self, text: str) -> None:
        self.parameter_file.parent.mkdir(exist_ok=True)
        self.parameter_file.write_text(text)

    def program(self, name: str) -> Path:
        """One of tests/mpi/programs, outside the checkout."""
        return Path(shutil.copy(self.host.compile(PROGRAMS / f"{name}.c"), self.folder))

    def tries(self, script: str, cluster: Cluster = Cluster.ONE_HOST) -> Result:
        """Runs a script on a simulated host from which the checkout is hidden."""
        prelude = f"mount -t tmpfs tmpfs {shlex.quote(str(ROOT))}{NETWORK}"
        rig: list[str | Path] = [RIG / "one-host"]
        if cluster is not Cluster.ONE_HOST:
            # Their ssh agent is in the checkout.
            prelude, rig = "", [RIG / "two-hosts", "--command"]
            rig += [RIG / "slurm"] * (cluster is Cluster.SLURM)
        command = self.host.enter([*rig, "bash", "-ec", f"{AS_ROOT}\n{prelude}{script}"])
        path = f"{self.host.prefix}/bin:/usr/sbin:/usr/bin"
        if self.tree:
            path = f"{self.tree}/bin:{path}"
        done = subprocess.run(
            command,
            env={"HOME": str(self.home), "PATH": path, "BTL_UCT_CACHE": str(CACHE), "LIMIT": "60"},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        return Result(script, done.returncode, done.stdout, clean(done.stderr), 0)

    def runs(self, script: str, cluster: Cluster = Cluster.ONE_HOST) -> Result:
        result = self.tries(script, cluster)
        assert result.status == 0, str(result)
        return result


def as_user_of(*hosts: Host) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("user", hosts, ids=str, indirect=True)


def make(project: Path, *words: str) -> str:
    """A make command that takes the plugins as already built."""
    built = ["-o", "toolchain", "-o", "plugin", "-o", "plugins", "-o", "command", "-o", "arm"]
    return shlex.join(["./make", "-C", str(project), *built, *words])


def printed_lines(result: Result) -> str:
    """The command that `make install` says to run a job with."""
    return "\n".join(re.findall(r"^    (.*mpirun .*)$", result.stdout, re.MULTILINE))


def verdict(result: Result) -> str:
    """The report's first line, without its prefix."""
    assert result.report, str(result)
    return result.report[0].removeprefix("btl/uct: ")


def assert_ran_on_the_stack(result: Result) -> None:
    assert_ran_over_the_plugin(result)
    assert verdict(result).startswith("carries this job: pml uct, osc uct, coll "), str(result)
    assert result.total["matches"], str(result)


def assert_ran_without_us(result: Result, why: str) -> None:
    assert result.status == 0, str(result)
    assert "ok messages" in result.stdout, str(result)
    assert verdict(result).startswith(f"carries nothing, because {why}: pml "), str(result)
    assert result.report == result.report[:1], str(result)


def assert_ran_over_the_plugin(
    result: Result, one_sided: tuple[str, ...] = ("window_operations",)
) -> None:
    assert result.status == 0, str(result)
    assert len(result.counts) == 2, str(result)
    assert all(result.total[name] for name in ("sends", *one_sided)), str(result)
    assert result.stderr.splitlines() == result.report, str(result)


def assert_stripped(folder: Path, *series: str) -> None:
    """`folder` has each library that the build makes for `series`, without debug information."""
    built = ROOT / "target" / "plugin" / "5.0"
    expected = {file.name for file in built.glob("stubs/*.so")}
    expected |= {f"{each}/{file.name}" for each in series for file in built.glob("*.so")}
    libraries = [*folder.glob("*.so"), *folder.glob("?.?/*.so")]
    assert {str(file.relative_to(folder)) for file in libraries} == expected
    assert ".debug_" not in subprocess.check_output(["readelf", "-SW", *libraries], text=True)


def assert_documented(prefix: Path) -> None:
    """`prefix` has the manual, the man pages and the completions."""
    manual = {file.name for file in (prefix / "share/doc/btl-uct/docs").iterdir()}
    assert manual == {file.name for file in (ROOT / "docs").iterdir()}
    for pattern in ("man/man1/btl-uct.1*", "man/man1/btl-uct-check.1*", "bash-*/*/btl-uct*"):
        assert list((prefix / "share").glob(pattern)), pattern
