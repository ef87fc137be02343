"""The simulated NIC behaves as it says, and stops a caller that breaks one of UCT's rules."""

from pathlib import Path

import pytest

from rig import OWN, Btl, Fabric, Host, Job, Result
from rig.hosts import STRICT_CFLAGS

own_host = pytest.mark.parametrize("host", [OWN], ids=str)


def call(host: Host, case: str, fabric: Fabric = Fabric.DC) -> Result:
    program = host.compile(Path(__file__).with_name("caller.c"), (*STRICT_CFLAGS, "-luct", "-lucs"))
    # The NIC's own thread would land a put while the case looks at it.
    env = {"NIC_TICK": 10**6}
    return Job(host, [program, case], fabric, 1, Btl.DEFAULT, env=env, timeout=20).run()


@own_host
@pytest.mark.parametrize(
    ("case", "counters"),
    [("pending", "grants not_ready"), ("late_put", "puts atomics"), ("fenced_put", "puts atomics")],
)
def test_right_caller_passes(host: Host, case: str, counters: str) -> None:
    result = call(host, case)
    assert result.status == 0, str(result)
    assert all(result.nic[name] for name in counters.split()), str(result)


@own_host
@pytest.mark.parametrize(
    ("case", "fabric", "rule"),
    [
        ("long_message", Fabric.DC, "a short message fits max_short"),
        ("no_handler", Fabric.DC, "a message's id has a handler"),
        ("nested_progress", Fabric.DC, "progress is not called from a callback"),
        ("past_the_key", Fabric.DC, "a remote key is registered, and covers the access"),
        ("short_get", Fabric.DC, "a zero-copy get lies between min_zcopy and max_zcopy"),
        ("odd_atomic", Fabric.DC, "an atomic is aligned"),
        ("early_deregistration", Fabric.DC, "a zero-copy buffer is registered"),
        ("unpurged", Fabric.DC, "pending requests are purged"),
        ("early_close", Fabric.DC, "an interface outlives its endpoints"),
        ("unaddressed", Fabric.DC, "rc connects to an endpoint, and dc and ud to an interface"),
        ("addressed", Fabric.RC, "rc connects to an endpoint, and dc and ud to an interface"),
        ("unaddressed", Fabric.RC, "an endpoint is connected before it sends"),
    ],
)
def test_broken_rule_aborts(host: Host, case: str, fabric: Fabric, rule: str) -> None:
    result = call(host, case, fabric)
    assert result.crashed, str(result)
    assert result.status != 0, str(result)
    assert f"nic: broken rule: {rule}" in result.stderr, str(result)
