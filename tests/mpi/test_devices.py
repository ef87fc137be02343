"""Nodes with many simulated NICs, some slow, far or broken, and other jobs on their fabric."""

from pathlib import Path

import pytest

from rig import CONDA, Fabric, Result
from rig.job import Settings
from tests.mpi.harness import (
    MAIN_HOSTS,
    NICS,
    NO_REPORT,
    Site,
    assert_lane,
    assert_said,
    assert_said_once,
    assert_stopped,
    on,
)

HELLO = "hello messages window"
HELLOS_WINDOW = 300_032
LONG = "rma scale=25 sizes"


def by_device(result: Result, what: str) -> list[int]:
    return [result.nic[f"{what}_{number}"] for number in range(10)]


def on_second_host(variables: str) -> list[str]:
    """A wrapper that sets variables for the ranks of hostB."""
    return ["sh", "-c", f'[ $(hostname) = hostA ] || export {variables}; exec "$0" "$@"']


@on(NICS)
def test_ranks_spread_over_the_fast_near_devices(site: Site) -> None:
    env = {"NIC_DEVICES": 6, "NIC_SLOW": 0b000001, "NIC_FAR": 0b001110}
    result = site.passes("messages scale=5 ordering", ranks=4, env=env)
    *others, first, second = by_device(result, "frames")[:6]
    assert not any(others), str(result)
    assert min(first, second) > (first + second) / 4, str(result)


@on([Fabric.DC])
def test_stripes_follow_bandwidth_on_the_best_eight(site: Site) -> None:
    env = {"NIC_DEVICES": 10, "NIC_SLOW": 0b1100000001}
    result = site.passes(LONG, "native_puts native_gets", env=env)
    slow, _, *fast, ninth, tenth = by_device(result, "bytes")
    assert (ninth, tenth) == (0, 0), str(result)
    assert all(7.5 < share / slow < 8.5 for share in fast), str(result)
    assert_said(result, "mlx5_8:1: at most 8 RDMA devices")


@on(NICS)
def test_nodes_differ_in_their_devices(site: Site) -> None:
    wrapper = on_second_host("NIC_DEVICES=2 NIC_FIRST=5")
    counting = "sends native_puts native_gets native_atomics"
    result = site.passes("mix scale=20 mix:1,0", counting, wrapper, ranks=4, env={"NIC_DEVICES": 3})
    assert all(by_device(result, "bytes")[number] for number in (0, 1, 5, 6)), str(result)


@on([Fabric.RC])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("NIC_BROKEN", "it could not be opened"),
        ("NIC_NO_QUEUES", "it could not be opened"),
        ("NIC_DOWN", "its link is down"),
    ],
)
def test_a_bad_device_is_skipped_with_one_warning(site: Site, fault: str, cause: str) -> None:
    wrapper = on_second_host(f"{fault}=1")
    result = site.passes(HELLO, wrapper=wrapper, ranks=4, env={"NIC_DEVICES": 2})
    assert_lane(result, "messages rc_mlx5/mlx5_1:1")
    assert_said(result, f"Warning: hostB cannot use mlx5_0: {cause}")
    assert result.stderr.count("Warning") == 1, str(result)


@on([Fabric.DC])
def test_the_only_device_is_bad(site: Site) -> None:
    env = {"NIC_BROKEN": 1}
    result = site.passes(HELLO, env=env)
    assert_lane(result, "messages tcp/eth0")
    assert_said_once(result, "Warning")
    mca = {**NO_REPORT, "btl_uct_memory_domains": "mlx5_0,tcp"}
    assert_stopped(site.run(HELLO, env=env, mca=mca), "mlx5_0 could not be opened")


@on([Fabric.DC])
def test_no_warning_of_a_device_that_the_site_leaves_out(site: Site) -> None:
    env: Settings = {"NIC_DEVICES": 2, "NIC_DOWN": 1, "UCX_NET_DEVICES": "mlx5_1:1"}
    assert "Warning" not in site.passes(HELLO, env=env).stderr


@on([Fabric.DC])
def test_xpmem_knem_and_rc_gda_are_passed_over(site: Site) -> None:
    result = site.passes(HELLO, ranks=4, env={"NIC_MODULES": 1})
    assert_said(result, *(f"not used: {name}: it could not be" for name in ("xpmem", "knem")))
    assert_said(result, "not used: rc_gda/mlx5_0:1: it is not known")
    assert "Warning" not in result.stderr, str(result)


@on([Fabric.DC])
def test_what_ucx_is_asked_for(site: Site) -> None:
    """Two ranks have two workers each, and only their services change threads."""
    env = {"UCX_RC_RX_QUEUE_LEN": 77}
    messages = site.passes("messages scale=10 sizes", "native_gets", env=env).nic
    assert messages["queue_entries"] == 4 * 77
    assert messages["registrations"] > 0
    assert not any(messages[name] for name in ("atomic_keys", "writable_bytes", "fenced_posts"))


@on([Fabric.RC])
def test_keys_cover_only_the_window(site: Site) -> None:
    """Each of two ranks registers it with two devices, and makes one key for atomics."""
    result = site.passes("hello window", "windows", env={"NIC_DEVICES": 2}, mca={"osc": "uct"})
    assert result.nic["atomic_keys"] == 2, str(result)
    assert result.nic["writable_bytes"] == 2 * 2 * HELLOS_WINDOW, str(result)


@on([Fabric.DC], [host for host in MAIN_HOSTS if host is not CONDA])
def test_flush_where_ucx_has_the_weak_fence(site: Site) -> None:
    env: Settings = {"NIC_WEAK_FENCE": 1, "NIC_DELAY": 30, "UCX_RC_DDP_ENABLE": "y"}
    mca = {"btl_uct_memory_domains": "mlx5_0"}
    site.passes("rma third_party", "native_puts", ranks=3, mca=mca, env=env)


@on([*NICS, Fabric.SRD])
def test_frames_of_an_earlier_job_are_dropped_and_counted(site: Site, tmp_path: Path) -> None:
    """The same job ran before, so even the names of its ranks may be the same."""
    frames = str(tmp_path / "frames")
    site.passes(HELLO, env={"NIC_RECORD": frames})
    result = site.passes(HELLO, "foreign_frames", env={"NIC_REPLAY": frames})
    assert result.total["foreign_frames"] <= result.nic["replayed"], str(result)
