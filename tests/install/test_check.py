"""`btl-uct check`."""

import re
import shutil
from pathlib import Path

import pytest

from rig import CONDA, CONDA_503, DEBIAN12, DEBIAN13, PYPI
from tests.install.user import ACROSS, PLAIN, Cluster, User, as_user_of

GROUPS = ["Messages", "Puts and gets", "Atomics", "Collectives"]
TIME = r"[\d.]+ [nµm]s"


def results(stdout: str) -> dict[str, str]:
    return dict(re.findall(rf"^({'|'.join(GROUPS)}) +(.*)$", stdout, re.MULTILINE))


def page(user: User) -> str:
    return (user.folder / "btl-uct-check.html").read_text()


@as_user_of(CONDA)
def test_between_nodes_beside_both_peers(user: User) -> None:
    markup = "-x 'NOTE=<script>'"
    result = user.runs(f"btl-uct check --rounds 1 -- {ACROSS} {markup}", Cluster.TWO_HOSTS)
    assert "Times are between rank 0 on hostA and rank 1 on hostB" in result.stdout
    assert results(result.stdout) == dict.fromkeys(GROUPS, "exact")
    rows = re.findall(rf"^\w.* +{TIME} +{TIME} +{TIME} +[\d.]+x$", result.stdout, re.MULTILINE)
    assert len(rows) == 17, str(result)
    assert "round 1 of at most 1" in result.stderr

    html = page(user)
    assert html.count("<svg") == 5
    assert "NOTE=&lt;script&gt;" in html
    assert not re.search("<script|src=|href=", html)


def test_a_peer_that_fails_is_no_failure(user: User) -> None:
    result = user.runs(
        "UCX_TLS=self OMPI_MCA_btl_uct_memory_domains=posix btl-uct check --rounds 1"
    )
    assert "no network was tested" in result.stdout
    assert "A job on ucx ended early" in result.stdout
    assert re.search(rf"^Barrier +{TIME} +{TIME} +- +[\d.]+x$", result.stdout, re.MULTILINE)
    assert "Output of the job that failed on ucx" in page(user)


@pytest.mark.parametrize(
    ("user", "launcher", "cluster"),
    [
        (DEBIAN13, f"{ACROSS} --tag-output", Cluster.TWO_HOSTS),
        (
            PYPI,
            "mpirun --host hostA:2,hostB --bind-to none --mca mpi_yield_when_idle 1",
            Cluster.TWO_HOSTS,
        ),
        (DEBIAN12, "srun --mpi=pmix -N 2", Cluster.SLURM),
        (CONDA_503, "", Cluster.ONE_HOST),
    ],
    ids=["tagged", "three-ranks", "srun", "5.0.3"],
    indirect=["user"],
)
def test_other_launchers(user: User, launcher: str, cluster: Cluster) -> None:
    found = results(user.runs(f"btl-uct check --rounds 0 -- {launcher}", cluster).stdout)
    assert [found[group].split(";")[0] for group in GROUPS] == ["exact"] * 4


def check_with_fault(user: User, fault: str, options: str = "") -> dict[str, str]:
    library = shutil.copy(
        user.host.compile_library(Path(__file__).with_name("faulty.c")), user.folder
    )
    flags = f"-x LD_PRELOAD={library} -x FAULT={fault}"
    result = user.tries(f"btl-uct check {options} -- {PLAIN} {flags}")
    assert result.status == 1, str(result)
    assert "btl-uct check: FAILED" in page(user)
    return results(result.stdout)


@pytest.mark.parametrize(
    ("fault", "group"), list(zip(["message", "put", "atomic", "collective"], GROUPS, strict=True))
)
def test_wrong_data_fails_its_own_row(user: User, fault: str, group: str) -> None:
    found = check_with_fault(user, fault)
    assert re.match(r"FAILED: .*word \d+ on rank \d is 0x", found.pop(group))
    assert list(found.values()) == ["exact"] * 3


@pytest.mark.parametrize(
    ("fault", "said"), [("hang", "got no further for 3 s"), ("crash", "ended early")]
)
def test_a_job_that_does_not_finish(user: User, fault: str, said: str) -> None:
    found = check_with_fault(user, fault, "--timeout 3")
    assert all(found[group].startswith(f"FAILED: the job {said}") for group in GROUPS), found


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("-- mpirun -n 1", "the check needs two"),
        (f"-- {PLAIN} --mca btl_uct_use off", "btl-uct did not carry them"),
        ("--report /nowhere/report.html", "cannot write /nowhere/report.html"),
        ("-- true", "ended early"),
    ],
    ids=["one-rank", "off", "report", "no-launcher"],
)
def test_it_never_passes_without_having_checked(user: User, arguments: str, said: str) -> None:
    result = user.tries(f"btl-uct check {arguments}")
    assert result.status == 1, str(result)
    assert said in result.output, str(result)
