"""The Debian package, the RPM and the tarball run a job once the clone that made them is gone."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from rig import CACHE, CONDA, DEBIAN12, DEBIAN13, Host
from rig.arm import ARM
from tests.install.user import (
    ACROSS,
    MPIRUN,
    OVER_OB1,
    PLAIN,
    PRIVATE_USR,
    REPORT,
    Cluster,
    User,
    assert_documented,
    assert_ran_on_the_stack,
    assert_ran_over_the_plugin,
    assert_stripped,
    clone,
    make,
)
from tests.mpi.harness import Site

DEBIAN13_STUB = "/usr/lib/x86_64-linux-gnu/openmpi/lib/openmpi40/libbtl_uct_preload.so"
DEFAULT_PATH = "OMPI_MCA_mca_base_component_path=SYSTEM_DEFAULT PMIX_MCA_mca_base_component_path=:"


@pytest.fixture(scope="module")
def packages(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the tarball and the RPM, and a subfolder with the .deb of each series."""
    folder = tmp_path_factory.mktemp("packages")
    user, project = User(DEBIAN12, folder), clone(folder / "project")
    for series in ("4.1", "5.0"):
        user.runs(make(project, "deb", f"OMPI={series}"))
        shutil.copytree(project / "target" / "dist", folder / series)
    user.runs(make(project, "dist", "rpm"))
    shutil.copytree(project / "target" / "dist", folder, dirs_exist_ok=True)
    shutil.rmtree(project)
    return folder


def private_dpkg(host: Host) -> str:
    """Shell lines after which `dpkg` changes only the script's own mount namespace."""
    database = (host.root or Path("/")) / "var/lib/dpkg"
    return f"""
        {PRIVATE_USR}
        mkdir /run/dpkg /run/dpkg/{{info,updates}}
        cp {database}/status /run/dpkg/
        cp {database}/info/format /run/dpkg/info/
        dpkg() {{ command dpkg --admindir=/run/dpkg --log=/run/log --no-triggers "$@" &>/run/out ||
            {{ cat /run/out >&2; false; }}; }}
    """


@pytest.mark.parametrize(
    ("host", "launch"),
    [
        (DEBIAN12, f"{MPIRUN} --mca btl self,uct"),
        (DEBIAN13, f"{DEFAULT_PATH} {MPIRUN} -x LD_PRELOAD={DEBIAN13_STUB} --mca btl self,uct"),
        (DEBIAN13, f"{DEFAULT_PATH} {MPIRUN} --mca btl self,uctrs"),
        (DEBIAN12, f"btl-uct run -- {PLAIN}"),
        (DEBIAN13, f"btl-uct run -- {PLAIN}"),
    ],
    ids=["debian12", "debian13-preload", "debian13-uctrs", "debian12-run", "debian13-run"],
)
def test_deb(host: Host, launch: str, packages: Path, tmp_path: Path) -> None:
    (package,) = (packages / host.series).iterdir()
    script = f"{private_dpkg(host)}\ndpkg -i {package}\n{REPORT} {launch} ./app"
    assert_ran_over_the_plugin(User(host, tmp_path).tries(script))

    subprocess.run(["dpkg-deb", "-x", package, tmp_path / "files"], check=True)
    assert_stripped(tmp_path / "files/usr/lib/btl-uct", host.series)
    assert_documented(tmp_path / "files/usr")


def test_deb_preloaded_needs_no_path_under_osc_rdma(packages: Path, tmp_path: Path) -> None:
    (package,) = (packages / DEBIAN13.series).iterdir()
    launch = f"{OVER_OB1} --mca osc sm,rdma -x LD_PRELOAD={DEBIAN13_STUB} --mca btl self,uct"
    script = f"{private_dpkg(DEBIAN13)}\ndpkg -i {package}\n{REPORT} {launch} ./app"
    assert_ran_over_the_plugin(User(DEBIAN13, tmp_path).tries(script), ("puts", "gets", "atomics"))


def test_deb_of_the_other_series_is_refused(packages: Path, tmp_path: Path) -> None:
    (package,) = (packages / "5.0").iterdir()
    result = User(DEBIAN12, tmp_path).tries(f"{private_dpkg(DEBIAN12)}\ndpkg -i {package}")
    assert result.status != 0
    assert "depends on libopenmpi40" in result.stderr


@pytest.mark.parametrize("host", [DEBIAN12, CONDA], ids=str)
def test_rpm(host: Host, packages: Path, tmp_path: Path) -> None:
    """Debian's rpm knows of no installed package, so it cannot check what this one requires."""
    (package,) = packages.glob("*.rpm")
    script = f"""{PRIVATE_USR}
        rpm --dbpath /run/rpm --install --nodeps {package} 2>/run/out || cat /run/out >&2
        {REPORT} btl-uct run -- {PLAIN} ./app
        cp -r /run/usr installed
        rpm --dbpath /run/rpm --erase btl-uct 2>/run/out
        test ! -e /usr/lib/btl-uct"""
    assert_ran_on_the_stack(User(host, tmp_path).tries(script))
    assert_stripped(tmp_path / "installed/lib/btl-uct", "4.1", "5.0")
    assert_documented(tmp_path / "installed")


@pytest.fixture(scope="module")
def unpacked(packages: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    (tarball,), folder = packages.glob("*-x86_64.tar.gz"), tmp_path_factory.mktemp("opt")
    subprocess.run(["tar", "-xf", tarball, "-C", folder], check=True)
    (tree,) = folder.iterdir()
    assert_stripped(tree / "lib" / "btl-uct", "4.1", "5.0")
    assert_documented(tree)
    return tree


def load_module(tree: Path, user: User) -> str:
    """The shell lines that `module load btl-uct` evaluates."""
    path = f"{user.host.prefix}/bin:/usr/sbin:/usr/bin"
    modules = {"MODULEPATH": str(tree / "modulefiles"), "HOME": str(user.home), "PATH": path}
    return subprocess.check_output(["modulecmd", "bash", "load", "btl-uct"], env=modules, text=True)


@pytest.mark.parametrize("host", [DEBIAN12, CONDA, DEBIAN13], ids=str)
@pytest.mark.parametrize("name", ["uct", "uctrs"])
def test_the_module_with_flags(host: Host, name: str, unpacked: Path, tmp_path: Path) -> None:
    user = User(host, tmp_path)
    job = f"{REPORT} {MPIRUN} --mca btl self,{name} ./app"
    assert_ran_over_the_plugin(user.tries(f"{load_module(unpacked, user)}\n{job}"))


@pytest.mark.parametrize("host", [DEBIAN12, CONDA, DEBIAN13], ids=str)
def test_the_module_makes_it_the_default(host: Host, unpacked: Path, tmp_path: Path) -> None:
    user = User(host, tmp_path)
    user.writes_parameters("pml = ucx\n")
    script = f"{load_module(unpacked, user)}\nbtl-uct --version; {ACROSS} -x {REPORT} ./app"
    assert_ran_on_the_stack(user.tries(script, Cluster.TWO_HOSTS))


def test_the_tarball_for_arm_runs_a_job(packages: Path, tmp_path: Path) -> None:
    (tarball,) = packages.glob("*-aarch64.tar.gz")
    subprocess.run(["tar", "-xf", tarball, "-C", tmp_path], check=True)
    (tree,) = tmp_path.iterdir()
    assert_documented(tree)
    Site(replace(ARM, plugins=tree / "lib" / "btl-uct")).passes("hello messages window")
    command = ["qemu-aarch64", "-L", f"{CACHE}/debian12-arm", f"{tree}/bin/btl-uct", "--version"]
    assert subprocess.check_output(command, text=True).split() == tree.name.rsplit("-", 1)


def test_the_tarball_runs_on_glibc_2_28(unpacked: Path, tmp_path: Path) -> None:
    """Conda's Open MPI and UCX run on it too. The command is the program, through that loader."""
    (libraries,) = (CACHE / "glibc-2.28").glob("*/sysroot/lib64")
    (loader,) = libraries.glob("ld-linux-*.so.?")
    old = f"{loader} --library-path {libraries}:{CONDA.prefix}/lib {unpacked}/bin/btl-uct"
    job = f"{PLAIN} -x LD_DEBUG=libs -x LD_DEBUG_OUTPUT=trace {old} rank libmpi.so.40 verify"
    result = User(CONDA, tmp_path, unpacked).tries(f"{REPORT} btl-uct run -- {job}")
    assert_ran_on_the_stack(result)
    assert "Wrong" not in result.stdout, str(result)
    trace = "".join(file.read_text() for file in tmp_path.glob("trace.*"))
    assert f"calling init: {libraries}/libc.so.6" in trace
