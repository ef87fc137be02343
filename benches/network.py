"""Ours against btl/tcp between two simulated hosts, on a link that tc slows to 10 Gb/s."""

import subprocess
from dataclasses import replace
from functools import partial

from benches.contenders import OWN_BTL
from benches.options import Options
from benches.output import Report
from benches.samples import Samples
from benches.table import against
from rig import Fabric

CASES = ("lat:8", "lat:16384", "lat:262144", "lat:1048576", "rate:8", "bw:65536", "bw:1048576")
WITH_DELAY = "netem rate 10gbit delay 50us limit 10000"
WITHOUT_DELAY = "tbf rate 10gbit burst 128k latency 10ms"


def _shaping() -> str:
    """Not every kernel has netem. The report's title says which was used."""
    trial = ["unshare", "--net", "tc", "qdisc", "add", "dev", "lo", "root", *WITH_DELAY.split()]
    return WITHOUT_DELAY if subprocess.run(trial, capture_output=True).returncode else WITH_DELAY


def run(options: Options, report: Report) -> object:
    shaping, cases, peer = _shaping(), options.choose(CASES), OWN_BTL["tcp"]
    network = {"SET_UP": f"tc qdisc add dev eth0 root {shaping}"}
    contenders = [
        replace(contender, fabric=Fabric.TWO_HOSTS, launcher_env=network, core_of_each_rank=True)
        for contender in (options.ours("tcp"), peer)
    ]
    launches = {c.name: partial(c.measure, "probe.c", cases, bind="none") for c in contenders}
    samples = Samples().collect(launches, options.pairs)
    report.table(
        f"Through `{shaping}`, medians of {options.pairs} pairs",
        ["Case", "Ours", "Peer", "Speed-up", "95% interval", "Target", ""],
        (against(samples, case, [peer.name], 1) for case in samples.values),
    )
    return samples
