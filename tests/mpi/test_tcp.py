"""The TCP lane: its interfaces, its ports, the site's rules, and frames that it holds."""

from pathlib import Path

import pytest

from rig import CONDA, Fabric, Result
from rig.job import Settings
from tests.mpi.harness import (
    MAIN_FABRICS,
    NO_REPORT,
    SMALL_SOCKETS,
    Site,
    assert_lane,
    assert_said,
    assert_stopped,
    on,
)

HELLO = "hello messages window"
PORTS = "20000-20999"
TWO_LINKS = {"LINKS": "2"}


def speed(interface: str, megabits: int) -> str:
    """A command for SET_UP."""
    return (
        f"echo {megabits} >/run/speed && mount --bind /run/speed /sys/class/net/{interface}/speed"
    )


def dead_end(interface: str) -> str:
    """A command for SET_UP. It spares the launcher's ports."""
    return (
        "nft 'add table ip dead; add chain ip dead in { type filter hook input priority 0; };"
        f" add rule ip dead in iifname {interface} tcp dport {PORTS} drop'"
    )


def on_two_links(site: Site, line: str, set_up: str = "", mca: Settings | None = None) -> Result:
    mca = {"btl_uct_tcp_ports": PORTS, **(mca or {})}
    return site.passes(line, ranks=2, mca=mca, launcher_env={**TWO_LINKS, "SET_UP": set_up})


def split(settings: Settings) -> tuple[Settings, Settings]:
    """The MCA parameters among some settings, and the variables of UCX."""
    env = {name: value for name, value in settings.items() if name.startswith("UCX_")}
    return {name: value for name, value in settings.items() if name not in env}, env


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize(("slow", "fast"), [("eth0", "eth1"), ("eth1", "eth0")])
def test_the_faster_interface_carries_everything(site: Site, slow: str, fast: str) -> None:
    result = on_two_links(site, HELLO, speed(slow, 1000))
    assert_lane(result, f"messages tcp/{fast}")
    assert result.total["striped"] == 0, str(result)


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize(("dead", "alive"), [("eth0", "eth1"), ("eth1", "eth0")])
def test_an_interface_that_leads_nowhere_is_passed_over(site: Site, dead: str, alive: str) -> None:
    assert_lane(on_two_links(site, HELLO, dead_end(dead)), f"messages tcp/{alive}")


@on([Fabric.TWO_HOSTS])
def test_no_interface_answers(site: Site) -> None:
    mca = {**NO_REPORT, "btl_uct_tcp_ports": PORTS, "btl_uct_peer_timeout": 1}
    result = site.run(
        HELLO, ranks=2, mca=mca, launcher_env={"SET_UP": dead_end("eth0")}, timeout=20
    )
    assert_stopped(result, "rank . over tcp/eth0", r"192\.0\.2\..:200.. from eth0: timed out")


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize("line", ["messages scale=25 sizes", "rma scale=25 sizes third_party"])
def test_long_transfers_stripe_over_equal_interfaces(site: Site, line: str) -> None:
    result = site.passes(line, "striped", SMALL_SOCKETS, launcher_env={"LINKS": "3"})
    assert result.total["striped"] > 10, str(result)


@on([Fabric.TWO_HOSTS])
def test_a_fence_waits_for_the_stripes(site: Site) -> None:
    """The stripe is far slower than the main socket, so whatever could pass it would."""
    slow = "tc qdisc add dev eth1 root tbf rate 400mbit burst 128k latency 1s"
    line, launcher_env = "shmem long_fence:static", {**TWO_LINKS, "SET_UP": slow}
    site.passes(line, "puts striped", ranks=2, mca={"spml": "uct"}, launcher_env=launcher_env)


@on([Fabric.TWO_HOSTS])
def test_ipv6(site: Site) -> None:
    only_ipv6 = "ip -4 addr flush dev eth1; ip addr add 2001:db8::$HOST_NUMBER/64 dev eth1 nodad"
    result = on_two_links(site, HELLO, only_ipv6, {"btl_uct_memory_domains": "2001:db8::/32"})
    assert_lane(result, "messages tcp/eth1")
    assert_said(result, r"lane tcp/eth1: .* at \[2001:db8::1\]:20000")


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize(
    "settings",
    [
        {"btl_tcp_if_exclude": "lo,eth0"},
        {"btl_tcp_if_include": "10.0.0.0/16"},
        {"UCX_NET_DEVICES": "mlx5_0:1,eth1"},
        {"btl_uct_memory_domains": "posix,10.0.1.0/24"},
        {"btl_uct_memory_domains": "eth1", "btl_tcp_if_include": "eth0", "UCX_TLS": "rc,sm"},
    ],
    ids=",".join,
)
def test_rules_choose_the_interface(site: Site, settings: Settings) -> None:
    mca, env = split(settings)
    result = site.passes(HELLO, ranks=2, mca=mca, env=env, launcher_env=TWO_LINKS)
    assert_lane(result, "messages tcp/eth1")
    assert "lane tcp/eth0" not in result.stderr, str(result)


@on([Fabric.TWO_HOSTS])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("btl_tcp_if_exclude", "eth0"),
        ("UCX_NET_DEVICES", "mlx5_0:1"),
        ("UCX_TLS", "rc,sm"),
        ("UCX_TLS", "^tcp"),
    ],
)
def test_rule_that_leaves_no_network_is_named(site: Site, name: str, value: str) -> None:
    mca, env = split({**NO_REPORT, name: value})
    result = site.run(HELLO, ranks=2, mca=mca, env=env, timeout=20)
    assert_stopped(result, f"tcp/eth0: {name} leaves it out")


@on()
def test_rules_in_files_count(site: Site, tmp_path: Path) -> None:
    (tmp_path / "ucx.conf").write_text("UCX_TLS=tcp\nUCX_TCP_PORT_RANGE=21000-21009\n")
    result = site.passes(HELLO, env={"UCX_CONFIG_DIR": str(tmp_path)})
    assert_said(result, r"lane tcp/lo: .* at 127\.0\.0\.1:21000", "posix/memory: UCX_TLS leaves")

    (tmp_path / "ucx.conf").unlink()
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text("btl_tcp_if_exclude = lo  # ours\r\n")
    result = site.passes(HELLO, launcher_env={"HOME": str(tmp_path)})
    assert_said(result, "tcp/lo: btl_tcp_if_exclude leaves it out")


@on([Fabric.TCP])
@pytest.mark.parametrize(
    ("settings", "port"),
    [
        ({"btl_uct_tcp_ports": "20000-20001", "btl_tcp_port_min_v4": 21000}, 20000),
        ({"btl_tcp_port_min_v4": 21000, "UCX_TCP_PORT_RANGE": "22000-22001"}, 21000),
        ({"UCX_TCP_PORT_RANGE": "22000-22001"}, 22000),
    ],
    ids=["ours", "btl-tcp", "ucx"],
)
def test_port_comes_from_the_first_range_that_is_set(
    site: Site, settings: Settings, port: int
) -> None:
    mca, env = split(settings)
    assert_said(site.passes(HELLO, mca=mca, env=env), rf"at 127\.0\.0\.1:{port}\b")


@on([Fabric.TCP])
@pytest.mark.parametrize(
    ("mca", "said"),
    [
        ({"btl_uct_tcp_ports": "20000"}, r"from 20000 to 20000 \(btl_uct_tcp_ports\)"),
        ({"btl_tcp_port_min_v4": 21000, "btl_tcp_port_range_v4": 1}, "btl_tcp_port_range_v4"),
        ({"btl_uct_tcp_ports": "9-8"}, 'btl_uct_tcp_ports is "9-8"'),
    ],
    ids=["ours", "btl-tcp", "backwards"],
)
def test_range_that_is_used_up_or_wrong(site: Site, mca: Settings, said: str) -> None:
    assert_stopped(site.run(HELLO, mca={**NO_REPORT, **mca}, timeout=20), said)


@on([Fabric.DC])
def test_falling_to_tcp_draws_one_warning_for_the_job(site: Site) -> None:
    result = site.passes(HELLO, ranks=4, env={"UCX_NET_DEVICES": "eth0"})
    assert_lane(result, "messages tcp/eth0")
    assert result.stderr.count("has an RDMA device") == 1, str(result)
    assert_said(result, "Warning: hostA has an RDMA device, but .*UCX_NET_DEVICES leaves it out")


@on([Fabric.DC], [CONDA])
@pytest.mark.parametrize(
    "mca", [{}, {"btl_uct_memory_domains": "tcp"}, {"btl_uct_transports": "tcp,any"}], ids=str
)
def test_no_warning_where_the_nic_is_used_or_tcp_is_chosen(site: Site, mca: Settings) -> None:
    result = site.passes("hello messages", mca=mca)
    assert "Warning" not in result.stderr, str(result)


@on([Fabric.RC])
def test_connection_requests_take_tcp_where_there_is_no_ud(site: Site) -> None:
    mca: Settings = {"btl_uct_transports": "rc", "btl_uct_num_contexts_per_module": 3}
    result = site.passes("threads first_contact:4 transfers:2", "connection_requests", mca=mca)
    assert_lane(result, "messages rc_mlx5.*connections over tcp/eth0")


@on(MAIN_FABRICS)
@pytest.mark.parametrize("async_progress", [0, 1])
def test_a_burst_leaves_while_its_sender_computes(site: Site, async_progress: int) -> None:
    mca = {"btl_uct_async_progress": async_progress}
    result = site.passes("messages started_burst", ranks=2, mca=mca)
    is_held = bool(async_progress) and site.fabric is not Fabric.SHM
    assert (result.total["helper_writes"] > 0) == is_held, str(result)


@on([Fabric.TCP])
def test_every_size_through_small_sockets(site: Site) -> None:
    site.passes("messages scale=25 sizes strided ordering bursts", "gets", SMALL_SOCKETS)


@on([Fabric.TCP, Fabric.TWO_HOSTS])
def test_ucx_tcp_is_one_more_lane_when_listed(site: Site) -> None:
    result = site.passes(HELLO, "sends puts gets atomics", mca={"btl_uct_transports": "ucx_tcp"})
    assert_lane(result, "messages ucx_tcp/")
