"""The Debian package and the tarballs run a job once the clone that made them is gone."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from rig import CONDA, DEBIAN12, DEBIAN13, Btl, Fabric, Host, Job
from tests.install.user import (
    MPIRUN,
    OVER_OB1,
    REPORT,
    User,
    assert_ran_over_the_plugin,
    assert_stripped,
    clone,
    make,
)

DEBIAN13_STUB = "/usr/lib/x86_64-linux-gnu/openmpi/lib/openmpi40/libbtl_uct_preload.so"
DEFAULT_PATH = "OMPI_MCA_mca_base_component_path=SYSTEM_DEFAULT PMIX_MCA_mca_base_component_path=:"


@pytest.fixture(scope="module")
def packages(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the tarballs, and with what `make deb` left for each series in a subfolder."""
    folder = tmp_path_factory.mktemp("packages")
    user, project = User(DEBIAN12, folder), clone(folder / "project")
    for series in ("4.1", "5.0"):
        user.runs(make(project, "deb", f"OMPI={series}"))
        shutil.copytree(project / "target" / "dist", folder / series)
    user.runs(make(project, "dist"))
    for tarball in (project / "target" / "dist").glob("*.tar.gz"):
        shutil.copy(tarball, folder)
    shutil.rmtree(project)
    return folder


def private_dpkg(host: Host) -> str:
    """Shell lines after which `dpkg` changes only the script's own mount namespace."""
    database = (host.root or Path("/")) / "var/lib/dpkg"
    return f"""
        mkdir /run/{{usr,usr.work}}
        mount -t overlay overlay -o lowerdir=/usr,upperdir=/run/usr,workdir=/run/usr.work /usr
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
    ],
    ids=["debian12", "debian13-preload", "debian13-uctrs"],
)
def test_deb(host: Host, launch: str, packages: Path, tmp_path: Path) -> None:
    (package,) = (packages / host.series).iterdir()
    script = f"{private_dpkg(host)}\ndpkg -i {package}\n{REPORT} {launch} ./app"
    assert_ran_over_the_plugin(User(host, tmp_path).tries(script))

    subprocess.run(["dpkg-deb", "-x", package, tmp_path / "files"], check=True)
    assert_stripped(next((tmp_path / "files").rglob("mca_btl_uct.so")).parent)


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


def load_module(packages: Path, series: str, home: Path) -> str:
    """Unpacks a tarball, and returns the shell lines that `module load btl-uct` evaluates."""
    (tarball,) = packages.glob(f"*-openmpi-{series}-*.tar.gz")
    subprocess.run(["tar", "-xf", tarball, "-C", home], check=True)
    (tree,) = home.iterdir()
    assert_stripped(tree / "lib")
    modules = {"MODULEPATH": str(tree / "modulefiles"), "HOME": str(home), "PATH": "/usr/bin"}
    return subprocess.check_output(["modulecmd", "bash", "load", "btl-uct"], env=modules, text=True)


@pytest.mark.parametrize("host", [DEBIAN12, CONDA, DEBIAN13], ids=str)
@pytest.mark.parametrize("name", ["uct", "uctrs"])
def test_tarball(host: Host, name: str, packages: Path, tmp_path: Path) -> None:
    user = User(host, tmp_path)
    module = load_module(packages, host.series, user.home)
    job = f"{REPORT} {MPIRUN} --mca btl self,{name} ./app"
    assert_ran_over_the_plugin(user.tries(f"{module}\n{job}"))


@pytest.mark.parametrize("host", [DEBIAN12, CONDA, DEBIAN13], ids=str)
def test_the_module_reaches_other_nodes(host: Host, packages: Path, tmp_path: Path) -> None:
    user = User(host, tmp_path)
    module = load_module(packages, host.series, user.home)
    listed = user.runs(f"{module}\nenv | grep -E '^(OMPI_MCA|PMIX_MCA|LD_PRELOAD)'").stdout
    variables = dict(line.split("=", 1) for line in listed.splitlines())
    options = shlex.split(f"--mca pml ob1 --mca osc sm,uct --mca btl self,uct -x {REPORT}")
    argv = [user.folder / "app"]
    job = Job(host, argv, Fabric.TWO_HOSTS, 2, Btl.DEFAULT, launcher_env=variables, options=options)
    assert_ran_over_the_plugin(job.run())
