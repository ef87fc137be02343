"""What is wrong with a device or a peer is said once, with its cause, and in bounded time."""

from rig import Fabric, Host
from rig.guest import Guest
from tests.mpi.harness import (
    NO_REPORT,
    assert_said_once,
    assert_stopped,
)
from tests.verbs.harness import Cluster, both_hosts, dropping_ud

HELLO = "hello messages window"

# Root ignores ulimit -l unless it loses this capability.
UNPRIVILEGED = ["setpriv", "--bounding-set=-ipc_lock"]


@both_hosts
def test_too_little_locked_memory_to_start(guest: Guest, host: Host) -> None:
    wrapper = ["prlimit", "--memlock=65536", *UNPRIVILEGED]
    result = Cluster(guest, host, fabric=Fabric.SHM).run(HELLO, wrapper, mca=NO_REPORT, timeout=60)
    assert_stopped(result, "rxe0", "ulimit -l")


@both_hosts
def test_too_little_locked_memory_for_a_window(guest: Guest, host: Host) -> None:
    line = "faults no_locked_memory"
    result = Cluster(guest, host).run(line, UNPRIVILEGED, mca=NO_REPORT, timeout=60)
    assert_stopped(result, "rxe0", "ulimit -l")


@both_hosts
def test_port_is_down(guest: Guest, host: Host) -> None:
    # Taking the link down also removes the route and the neighbour that rxe-run made for it.
    restore = (
        "ip link set d1 up; ip route add 10.77.1.1 dev d1 table 100;"
        " ip neigh replace 10.77.1.1 lladdr 02:00:00:00:00:01 dev d1 nud permanent"
    )
    with guest.changed("ip link set d1 down", restore):
        result = Cluster(guest, host, "rxe1", Fabric.SHM).run(HELLO, mca=NO_REPORT, timeout=60)
    assert_stopped(result, "rxe1", r"(?i)\bdown\b|not active")
    assert_said_once(result, r"(?i)\bdown\b|not active")


@both_hosts
def test_peer_does_not_answer(guest: Guest, host: Host) -> None:
    mca = {**NO_REPORT, "btl_uct_peer_timeout": 2, "btl_uct_transports": "rc_verbs,ud_verbs"}
    with dropping_ud(guest, 100):
        result = Cluster(guest, host).run(HELLO, mca=mca, timeout=60)
    assert_stopped(result, "rank [01]", "_verbs/rxe0:1", "(?i)answer|respon|timed? ?out")
