"""Fetches and builds other people's suites in the cache, from the machine's own registries."""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from rig.hosts import CACHE

SUITES = CACHE / "suites"
MPI4PY = "mpi4py==4.1.2"
MPICH_OPTIONS = (
    "CC=mpicc.openmpi",
    "MPICC=mpicc.openmpi",
    "CFLAGS=-O1",
    "--enable-strictmpi",
    "--disable-fortran",
    "--disable-cxx",
    "--disable-spawn",
    "--disable-romio",
    "--disable-shared",
    "--disable-dependency-tracking",
)
# Files, a pattern and its replacement. Open MPI has dropped the MPI-1 names of two constructors,
# and its handles are neither ints nor alike when null.
MPICH_PORTING = (
    ("dtpools/src/dtpools_custom.c", r"MPI_Type_(hvector|hindexed)\(", r"MPI_Type_create_\1("),
    ("coll/nonblocking[23].c", r"int \*(send|recv)types", r"MPI_Datatype *\1types"),
    ("threads/pt2pt/mt_probe_impl.c", "MPI_REQUEST_NULL", "MPI_MESSAGE_NULL"),
)


def _run(command: Sequence[str | Path], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def _once(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache folder `name`, filled afresh unless an earlier call ran to its end."""
    folder = SUITES / name
    complete = folder / ".complete"
    if not complete.exists():
        print(f"fetching {name}", file=sys.stderr, flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        fill(folder)
        complete.touch()
    return folder


def _unpack(archive: Path, members: str, folder: Path) -> None:
    _run(["tar", "xf", archive, "--strip-components=1", "--wildcards", members], folder)
    archive.unlink()


def _fill_mpi4py(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    _run([*pip, "install", "--no-deps", "--only-binary=:all:", "--target=site", MPI4PY], folder)
    _run([*pip, "download", "--no-deps", "--no-binary=mpi4py", MPI4PY], folder)
    _unpack(next(folder.glob("mpi4py-*.tar.gz")), "*/test/*", folder)


def mpi4py() -> Path:
    """A folder with mpi4py's wheel in `site` and its tests in `test`."""
    return _once(f"mpi4py-python{sys.version_info.major}.{sys.version_info.minor}", _fill_mpi4py)


def _apt_source(package: str, folder: Path, release: str = "$(RELEASE)") -> Path:
    """Downloads a package's upstream archive, leaving the machine's apt state as it is."""
    state = folder / "apt"
    for part in ("lists/partial", "cache", "parts"):
        (state / part).mkdir(parents=True)
    line = f"deb-src $(REPO_URI) {release} $(COMPONENT)"
    debian = ["Identifier: Packages", "Label: Debian"]
    sources = _run(["apt-get", "indextargets", "--format", line, *debian], state)
    if not sources:
        sys.exit("apt knows no Debian archive: run `apt-get update`")
    (state / "sources.list").write_text("\n".join(sorted(set(sources.splitlines()))) + "\n")
    apt = [
        "apt-get",
        f"-oDir::Etc::SourceList={state}/sources.list",
        f"-oDir::Etc::SourceParts={state}/parts",
        f"-oDir::State::Lists={state}/lists",
        f"-oDir::Cache={state}/cache",
    ]
    _run([*apt, "update"], state)
    _run([*apt, "source", "--download-only", package], state)
    archive = next(state.glob(f"{package}_*.orig.tar.*z"))
    archive = archive.rename(folder / archive.name)
    shutil.rmtree(state)
    return archive


def _fill_mpich(folder: Path) -> None:
    _unpack(_apt_source("mpich", folder), "*/test/mpi/*", folder)
    top = folder / "test/mpi"
    for files, pattern, replacement in MPICH_PORTING:
        for file in top.glob(files):
            file.write_text(re.sub(pattern, replacement, file.read_text()))
    _run(["./configure", *MPICH_OPTIONS], top)
    _run(["make", "-j2"], top / "dtpools")
    _run(["make", "-j2"], top / "util")


def mpich(part: str) -> Path:
    """The folder `part` of MPICH's `test/mpi`, built for Debian's Open MPI.

    The same programs run on conda's. Those that need MPI 4 do not compile, and are left absent.
    """
    folder = _once("mpich-ported", _fill_mpich) / "test/mpi" / part
    built = folder / ".built"
    if not built.exists():
        print(f"building mpich/{part}", file=sys.stderr, flush=True)
        with (folder / "make.log").open("w") as log:
            subprocess.run(["make", "-k", "-j2"], cwd=folder, stdout=log, stderr=log, check=False)
        built.touch()
    return folder


def _fill_armci(folder: Path) -> None:
    # Debian 12 has only a beta release.
    _unpack(_apt_source("armci-mpi", folder, "trixie"), "*/*", folder)
    _run(["./autogen.sh"], folder)
    _run(["./configure", "CC=mpicc.openmpi", "CFLAGS=-O1", "--disable-shared"], folder)
    _run(["make", "-j2", "checkprogs"], folder)


def armci() -> Path:
    """ARMCI-MPI's source, with its tests built for Debian's Open MPI."""
    return _once("armci-mpi", _fill_armci)
