"""The pages of parameters say what ompi_info says. `WRITE_PAGE=1 pytest` brings them up to date."""

import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from rig import CONDA, DEBIAN12, Host
from rig.hosts import ROOT
from rig.job import component_path

PAGE = ROOT / "docs" / "parameters.md"
FIELD = re.compile(
    r"^mca:\w+:uct:(param|pvar):[a-z]+_uct_(\w+):(value|help|type):(.*)$", re.MULTILINE
)
ROW = re.compile(r"^\| `(\w+)` \| `(.*?)` \|", re.MULTILINE)
# These depend on how the host was built.
OF_THE_BUILD = ("flags", "accelerator_", "cuda_")


def described(host: Host, kind: str, framework: str = "btl") -> dict[str, dict[str, str]]:
    """The fields of each parameter or performance variable, by name."""
    stub = {"LD_PRELOAD": str(host.plugin("libbtl_uct_preload.so"))}
    loading = stub if host.series != "4.1" and framework == "btl" else component_path(host)
    command = [
        str(host.tool("ompi_info")),
        "--param",
        framework,
        "uct",
        "--level",
        "9",
        "--parsable",
    ]
    env = host.environment() | {name: str(value) for name, value in loading.items()}
    output = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    fields: dict[str, dict[str, str]] = defaultdict(dict)
    for its_kind, name, field, text in FIELD.findall(output):
        if its_kind == kind:
            fields[name][field] = text.strip('"')
    return fields


def section(title: str, page: Path = PAGE) -> str:
    return page.read_text().split(f"## {title}\n")[1].split("\n## ")[0]


def assert_table(title: str, rows: list[str], page: Path = PAGE) -> None:
    written = [line for line in section(title, page).splitlines() if line.startswith("| `")]
    if os.environ.get("WRITE_PAGE"):
        page.write_text(page.read_text().replace("\n".join(written), "\n".join(rows), 1))
    else:
        assert written == rows


@pytest.mark.parametrize("host", [DEBIAN12, CONDA], ids=str)
def test_page_equals_ompi_info(host: Host) -> None:
    parameters = described(host, "param")
    assert all(len(fields["help"]) > 20 for fields in parameters.values())
    own = {name: fields for name, fields in parameters.items() if fields["type"] == "string"}
    assert_table("Own", [f"| `{n}` | `{f['value']}` | {f['help']} |" for n, f in own.items()])

    generic = {n: f["value"] for n, f in parameters.items() if n not in own}
    expected = {n: value for n, value in generic.items() if not n.startswith(OF_THE_BUILD)}
    assert dict(ROW.findall(section("Generic"))) == expected

    counters = described(host, "pvar")
    assert_table("Counters", [f"| `{name}` | {f['help']} |" for name, f in counters.items()])


@pytest.mark.parametrize("host", [DEBIAN12, CONDA], ids=str)
def test_collectives_page_equals_ompi_info(host: Host) -> None:
    parameters = described(host, "param", "coll")
    rows = [f"| `{n}` | `{f['value']}` | {f['help']} |" for n, f in parameters.items()]
    assert_table("Parameters", rows, PAGE.with_name("collectives.md"))
