"""The shape of the source tree: which layer may know which, and what lies at the top."""

import re

import pytest

from harness.system import ROOT, output_of, run

TRANSPORT_NEEDS = ("drivers/rdma/", "drivers/scsi/transport.h")
# What each layer may include besides itself and core. Only mgmt knows them all.
MAY_INCLUDE = {
    "core": (),
    "cache": (),
    "vdisk": (),
    "drivers/backend": (),
    "drivers/rdma": (),
    "drivers/fabric": (),
    "drivers/scsi": (),
    "drivers/iscsi": TRANSPORT_NEEDS,
    "drivers/srp": TRANSPORT_NEEDS,
    "mgmt": ("cache/", "drivers/", "vdisk/"),
}


def tracked(*paths):
    return output_of(run(["git", "-C", ROOT, "ls-files", *paths])).splitlines()


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_a_layer_includes_only_what_lies_under_it(layer):
    includes = [
        (file, header)
        for file in tracked(f"{layer}/*.h", f"{layer}/*.cpp")
        for header in re.findall(r'^\s*#\s*include\s*["<](.+)[">]', (ROOT / file).read_text(), re.M)
        if (ROOT / header).is_file() or (ROOT / file).parent.joinpath(header).is_file()
    ]
    allowed = ("core/", f"{layer}/", *MAY_INCLUDE[layer])
    assert includes
    assert [(file, header) for file, header in includes if not header.startswith(allowed) or ".." in header] == []


def test_every_driver_has_a_rule():
    assert {file.rsplit("/", 1)[0] for file in tracked("drivers/*/CMakeLists.txt")} <= MAY_INCLUDE.keys()


def test_the_top_level_holds_only_the_known_names():
    names = {file.split("/")[0] for file in tracked() if not file.startswith(".")}
    folders = {"cache", "core", "docs", "drivers", "mgmt", "tests", "tools", "vdisk"}
    assert names == folders | {"CMakeLists.txt", "LICENSE", "README.md"}
