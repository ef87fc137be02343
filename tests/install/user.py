"""A new user: an empty home, a clone of the project, and a shell on one of the hosts."""

import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rig import CACHE, ROOT, Host, Result
from rig.hosts import RIG

REPORT = "OMPI_MCA_btl_uct_report=1"
OVER_OB1 = "mpirun --allow-run-as-root --oversubscribe -n 2 --mca pml ob1"
MPIRUN = f"{OVER_OB1} --mca osc sm,uct"

# Unlike the rig's host, a user's has a network, which changes what mpirun accepts.
NETWORK = """
    ip link add eth0 type veth peer name eth1
    ip address add 192.0.2.1/24 dev eth0
    ip link set eth0 up
    ip link set eth1 up
"""


def clone(folder: Path) -> Path:
    """Clones the project, then adds the checkout's uncommitted work and its built plugins."""
    subprocess.run(["git", "clone", "-q", "--depth=1", ROOT.as_uri(), folder], check=True)
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    shutil.copytree(ROOT / "target" / "plugin", folder / "target" / "plugin")
    return folder


@dataclass(frozen=True)
class User:
    host: Host
    folder: Path
    """The working directory, which holds the home."""

    def __post_init__(self) -> None:
        self.home.mkdir()
        # The Debian 13 tree has no make.
        shutil.copy("/usr/bin/make", self.folder)
        shutil.copy(self.host.compile(ROOT / "examples" / "demo.c"), self.folder / "app")

    @property
    def home(self) -> Path:
        return self.folder / "home"

    def tries(self, script: str) -> Result:
        """Runs a script on a simulated host from which the checkout is hidden."""
        hidden = f"mount -t tmpfs tmpfs {shlex.quote(str(ROOT))}{NETWORK}{script}"
        command = self.host.enter([RIG / "one-host", "bash", "-ec", hidden])
        path = f"{self.host.prefix}/bin:/usr/sbin:/usr/bin"
        done = subprocess.run(
            command,
            env={"HOME": str(self.home), "PATH": path, "BTL_UCT_CACHE": str(CACHE), "LIMIT": "60"},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        return Result(script, done.returncode, done.stdout, done.stderr, 0)

    def runs(self, script: str) -> Result:
        result = self.tries(script)
        assert result.status == 0, str(result)
        return result


def make(project: Path, *words: str) -> str:
    """A make command that takes the plugins as already built."""
    built = ["-o", "toolchain", "-o", "plugin", "-o", "plugins"]
    return shlex.join(["./make", "-C", str(project), *built, *words])


def printed_lines(result: Result) -> str:
    """The commands that `make install` says to run a job with."""
    return "\n".join(re.findall(r"^    ((?:\. |.*mpirun ).*)$", result.stdout, re.MULTILINE))


def assert_ran_over_the_plugin(
    result: Result, one_sided: tuple[str, ...] = ("window_operations",)
) -> None:
    assert result.status == 0, str(result)
    assert len(result.counts) == 2, str(result)
    assert all(result.total[name] for name in ("sends", *one_sided)), str(result)
    assert result.stderr.splitlines() == result.report, str(result)


def assert_stripped(folder: Path) -> None:
    """`folder` has each library that the build makes, without debug information."""
    built = {file.name for file in (ROOT / "target" / "plugin" / "5.0").glob("*.so")}
    libraries = list(folder.glob("*.so"))
    assert {file.name for file in libraries} == built
    assert ".debug_" not in subprocess.check_output(["readelf", "-SW", *libraries], text=True)
