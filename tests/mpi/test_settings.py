"""No setting hangs or crashes a job, and a wrong one is named."""

import re
from pathlib import Path

import pytest

from rig import CONDA, DEBIAN12, Fabric
from tests.mpi.harness import (
    LOST_HELP,
    NO_REPORT,
    ONE_HOST,
    Site,
    assert_lane,
    assert_said,
    assert_said_once,
    assert_stopped,
    on,
)

HELLO = "hello messages window"
UNREACHABLE = f"(?i)reach|{LOST_HELP}"


@on()
@pytest.mark.parametrize(
    ("parameter", "value", "valid"),
    [
        ("memory_domains", "psoix", "posix"),
        ("memory_domains", "posix,tpc", "sysv"),
        ("memory_domains", "mlx5_77", "sysv"),
        ("async_progress", "maybe", "false"),
        ("peer_timeout", "soon", "86400"),
        ("memory_domains", "posi", "posix"),
        ("transports", "rc_vrebs", "tcp"),
        ("connection_domains", "tpc", "tcp"),
        ("num_contexts_per_module", "1000", "64"),
        ("num_contexts_per_module", "-7", "64"),
        ("eager_limit", "abc", "128 to"),
        ("eager_limit", "12kk", "128 to"),
        ("max_send_size", "1.5", "128 to"),
        ("latency", "fast", "4294967295"),
        ("flags", "sned", "send,put"),
        ("ring_prefetch", "often", "store"),
    ],
)
def test_wrong_value_is_named_once(site: Site, parameter: str, value: str, valid: str) -> None:
    result = site.run(HELLO, ranks=4, mca={**NO_REPORT, f"btl_uct_{parameter}": value}, timeout=20)
    wrong = value.split(",")[-1] + r"\b"
    assert_stopped(result, f"btl_uct_{parameter}", wrong, valid)
    assert_said_once(result, wrong)


@on()
def test_device_that_only_other_nodes_may_have_is_a_warning(site: Site) -> None:
    result = site.passes(HELLO, ranks=4, mca={"btl_uct_memory_domains": "posix,mlx5_77"})
    assert_said_once(result, "mlx5_77")
    assert_said(result, "btl/uct: Warning: .*mlx5_77.* The job goes on")


@on()
@pytest.mark.parametrize(
    ("name", "valid"),
    [
        ("btl_uct_memory_domain", "btl_uct_memory_domains"),
        ("btl_uctrs_reprot", "btl_uct_report"),
        ("coll_uct_priorty", "coll_uct_priority"),
    ],
)
def test_wrong_name_stops_the_job(site: Site, name: str, valid: str) -> None:
    result = site.run(HELLO, mca={**NO_REPORT, name: "posix"}, timeout=20)
    assert_stopped(result, name.replace("uctrs", "uct") + " is set", valid)


@on()
@pytest.mark.parametrize("typed", ["1.5M", "1536k", "1536 KiB", "0x180000", "1572864"])
def test_size_as_people_type_it(site: Site, typed: str) -> None:
    """A message of 300,000 bytes is got unless it fits the eager limit."""
    mca = {"btl_uct_eager_limit": typed, "btl_uct_max_send_size": typed}
    assert site.passes("hello messages", mca=mca).total["gets"] == 0


@on()
def test_long_message_is_got_by_default(site: Site) -> None:
    site.passes("hello messages", "gets")


@on()
@pytest.mark.parametrize(("in_file", "given"), [("uctrs", "uct"), ("uct", "uctrs")])
def test_command_line_beats_a_file_under_either_name(
    site: Site, tmp_path: Path, in_file: str, given: str
) -> None:
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text(f"btl_{in_file}_memory_domains = posix\n")
    mca = {f"btl_{given}_memory_domains": "sysv"}
    assert_lane(site.passes(HELLO, mca=mca, launcher_env={"HOME": str(tmp_path)}), "messages sysv")


@on()
def test_message_is_text_and_needs_no_file(site: Site, tmp_path: Path) -> None:
    """A file in a temporary folder could be another user's."""
    trace = ["strace", "-ff", "-e", "trace=%file", "-o", str(tmp_path / "trace")]
    mca = {**NO_REPORT, "btl_uct_memory_domains": "posix,mlx5_7%n%s"}
    result = site.passes("hello messages", "", trace, mca=mca, env={"TMPDIR": "/tmp/elsewhere"})
    assert_said(result, "mlx5_7%n%s")
    assert "\0" not in result.output
    calls = "".join(file.read_text() for file in tmp_path.glob("trace.*"))
    assert "mca_btl_uct.so" in calls
    assert not re.findall(r'"/tmp/elsewhere.*|.*help-.*uct.*', calls)


LIMITS = (
    "eager_limit",
    "rndv_eager_limit",
    "max_send_size",
    "put_limit",
    "get_limit",
    "rdma_pipeline_send_length",
    "rdma_pipeline_frag_size",
    "min_rdma_pipeline_size",
)
EXTREMES: dict[str, dict[str, int]] = {
    "all-zero": dict.fromkeys(LIMITS, 0),
    "eager-above-max-send": {"eager_limit": 2**20, "max_send_size": 1000},
    "least": {**dict.fromkeys(LIMITS, 1024), "eager_limit": 128, "max_send_size": 128},
    "most": {**dict.fromkeys(LIMITS, 2**40), "eager_limit": 2**24, "max_send_size": 2**24},
}


@on(ONE_HOST)
@pytest.mark.parametrize("extreme", EXTREMES)
def test_extreme_generic_limits(site: Site, extreme: str) -> None:
    site.passes(HELLO, mca={f"btl_uct_{name}": value for name, value in EXTREMES[extreme].items()})


@on()
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("eager_limit", 1),
        ("eager_limit", 2**40),
        ("max_send_size", 100),
        ("max_send_size", 2**40),
        ("put_limit", 100),
        ("get_limit", 1),
        ("rdma_pipeline_frag_size", 100),
        ("put_alignment", 4096),
        ("get_alignment", 3),
    ],
)
def test_generic_limit_out_of_range(site: Site, name: str, value: int) -> None:
    result = site.run(HELLO, mca={f"btl_uct_{name}": value}, timeout=20)
    assert_stopped(result, f"btl_uct_{name} is .?{value}", "Valid values")


@on(ONE_HOST)
def test_flags_leave_only_sends(site: Site) -> None:
    result = site.passes("hello messages", mca={"btl_uct_flags": 1, "btl_uct_atomic_flags": 0})
    assert result.total["gets"] == result.total["puts"] == 0, str(result)


@on(hosts=[DEBIAN12])
@pytest.mark.parametrize("typed", [" sysv , cma ", "sysv,", "SysV", "sysv\r", ",cma,,sysv"])
def test_list_on_the_command_line(site: Site, typed: str) -> None:
    result = site.passes(HELLO, mca={"btl_uct_memory_domains": typed})
    assert_lane(result, "messages sysv/memory")


@on()
def test_list_in_the_environment(site: Site) -> None:
    result = site.passes(HELLO, launcher_env={"OMPI_MCA_btl_uct_memory_domains": "SYSV, cma,"})
    assert_lane(result, "messages sysv/memory")


@on()
def test_file_with_comments_and_windows_line_ends(site: Site, tmp_path: Path) -> None:
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi" / "mca-params.conf").write_bytes(
        b"btl_uct_memory_domains = Sysv, cma,\r\nbtl_uct_transports = sysv , any  # ours\r\n"
        b"btl_uct_eager_limit = 16k # measured\r\n"
    )
    result = site.passes(HELLO, launcher_env={"HOME": str(tmp_path)})
    assert_lane(result, "messages sysv/memory")


@on(hosts=[CONDA])
@pytest.mark.parametrize(
    ("transports", "lane"),
    [("sysv,posix,any", "sysv"), ("posix,sysv", "posix"), ("^posix", "tcp"), ("tcp", "tcp")],
)
def test_transports_are_ranked_and_excluded(site: Site, transports: str, lane: str) -> None:
    result = site.passes(HELLO, mca={"btl_uct_transports": transports})
    assert_lane(result, f"messages {lane}/")


@on([Fabric.SHM, Fabric.TWO_HOSTS])
@pytest.mark.parametrize("domains", ["all", "tcp"])
def test_domains_that_reach_every_peer(site: Site, domains: str) -> None:
    site.passes(HELLO, "sends puts gets atomics", mca={"btl_uct_memory_domains": domains})


@on()
@pytest.mark.parametrize("domains", ["none", "cma"])
def test_domains_that_carry_no_message(site: Site, domains: str) -> None:
    result = site.run(HELLO, mca={**NO_REPORT, "btl_uct_memory_domains": domains}, timeout=20)
    assert_stopped(result, UNREACHABLE)


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize("domains", ["posix", "sysv,cma"])
def test_domains_that_reach_no_other_host(site: Site, domains: str) -> None:
    result = site.run(HELLO, mca={**NO_REPORT, "btl_uct_memory_domains": domains}, timeout=20)
    assert_stopped(result, UNREACHABLE)


@on([Fabric.TWO_HOSTS])
def test_another_btl_takes_the_unreachable_peers(site: Site) -> None:
    mca = {"btl": "self,uct,tcp", "btl_uct_memory_domains": "posix"}
    result = site.passes("messages everyone scale=10 sizes", mca=mca)
    assert_lane(result, "rank 0 to 1: messages posix/memory")
    assert not any("tcp/" in line for line in result.lanes), str(result)
