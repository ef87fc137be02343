"""The Open MPI installations that the plugin is tested on, and compiling for them."""

import hashlib
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

RIG = Path(__file__).resolve().parent
ROOT = RIG.parent
WORK = ROOT / "target" / "rig"
CACHE = Path(os.environ.get("BTL_UCT_CACHE") or Path.home() / ".cache" / "btl-uct")

STRICT_CFLAGS = ("-std=gnu11", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread")
_MPI_VARIABLES = ("OMPI_", "OPAL_", "PMIX_", "PRTE_", "UCX_", "LD_PRELOAD", "LD_LIBRARY_PATH")


class RigError(Exception):
    """Something that a job needs is missing or does not build."""


@dataclass(frozen=True)
class Host:
    """One installation of Open MPI and UCX."""

    name: str
    series: str
    prefix: Path
    components: Path
    """The folder of the host's own loadable components."""
    root: Path | None = None
    """A Debian tree whose /usr and /etc replace the machine's while the host's programs run."""

    def __str__(self) -> str:
        return self.name

    def tool(self, name: str) -> Path:
        """The path of one of the host's programs, as a command from `enter` sees it."""
        path = self.prefix / "bin" / name
        if not os.path.lexists((self.root or Path("/")) / path.relative_to("/")):
            raise RigError(f"host {self} has no {name}: run scripts/install-host {self}")
        return path

    def enter(self, command: Sequence[str | Path]) -> list[str]:
        """`command`, wrapped so that it sees the host's files."""
        wrapper = [RIG / "in-root", self.root] if self.root else []
        return [str(word) for word in [*wrapper, *command]]

    def environment(self) -> dict[str, str]:
        """The caller's environment, without its MPI settings and its ~/.openmpi."""
        home = WORK / "home"
        home.mkdir(parents=True, exist_ok=True)
        kept = {k: v for k, v in os.environ.items() if not k.startswith(_MPI_VARIABLES)}
        return kept | {
            "HOME": str(home),
            "PATH": f"{self.prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "OMPI_CC": "gcc",
            "OSHMEM_CC": "gcc",
        }

    def plugin(self, file: str = "mca_btl_uct.so") -> Path:
        """One file of the plugin as built for this host's series."""
        path = ROOT / "target" / "plugin" / self.series / file
        if not path.exists():
            raise RigError(f"{path} is missing: run make plugin OMPI={self.series}")
        return path

    def compile(self, source: Path, flags: Sequence[str] = STRICT_CFLAGS) -> Path:
        """Builds a C program, unless it, the headers beside it and `flags` are unchanged."""
        source = source.resolve()
        digest = hashlib.sha256(repr((self, flags)).encode())
        for file in [source, *sorted(source.parent.glob("*.h"))]:
            digest.update(file.read_bytes())
        program = WORK / self.name / digest.hexdigest()[:12] / source.stem
        if program.exists():
            return program

        program.parent.mkdir(parents=True, exist_ok=True)
        partial = program.with_suffix(f".{os.getpid()}")
        compiler = "oshcc" if b"<shmem.h>" in source.read_bytes() else "mpicc"
        command = self.enter([self.tool(compiler), source, "-o", partial, *flags])
        built = subprocess.run(command, env=self.environment(), capture_output=True, text=True)
        if built.returncode != 0:
            raise RigError(f"{source} does not build for {self}:\n{built.stderr}")
        return partial.replace(program)


_DEBIAN = Path("/usr/lib/x86_64-linux-gnu/openmpi/lib")

DEBIAN12 = Host("debian12", "4.1", Path("/usr"), _DEBIAN / "openmpi3")
CONDA = Host("conda", "5.0", CACHE / "conda-5.0", CACHE / "conda-5.0" / "lib" / "openmpi")
DEBIAN13 = Host("debian13", "5.0", Path("/usr"), _DEBIAN / "openmpi40", root=CACHE / "debian13")

HOSTS = {host.name: host for host in (DEBIAN12, CONDA, DEBIAN13)}
