"""The wheel, and pip's build from source."""

import os
import re
import sys
import zipfile

import pytest
from conftest import BACKEND, BINARY, CHECKOUT, PIP, output


def test_the_command_works_with_no_rust(shell):
    assert "did you mean `mul`" in shell.run("cutape", "demo", "--out", "trace").stdout


def test_importing_loads_no_other_package_and_no_driver(shell):
    code = """import io, sys
earlier = set(sys.modules)
from cutape import *
print({name.split(".")[0] for name in set(sys.modules) - earlier} - sys.stdlib_module_names)
print("libcuda" in io.open("/proc/self/maps").read())"""
    assert shell.run("python", "-c", code).stdout == "{'cutape'}\nFalse\n"


def test_the_package_is_typed(wheel):
    assert "cutape/py.typed" in zipfile.ZipFile(wheel).namelist()


def test_auditwheel_agrees_with_the_tag(wheel):
    said = output(sys.executable, "-m", "auditwheel", "show", wheel)
    found = re.search(r'platform\s+tag:\s+"manylinux_2_(\d+)_(\w+)"', said)
    claimed = re.search(r"manylinux_2_(\d+)_(\w+)\.whl", wheel.name)
    assert int(found[1]) <= int(claimed[1]) and found[2] == claimed[2], said


@pytest.mark.parametrize(
    ("machine", "versions", "tag"),
    [
        (62, b"\0GLIBC_2.2.5\0GLIBC_2.17\0", "manylinux_2_28_x86_64"),
        (183, b"\0GLIBC_2.17\0 a library that it carries \0GLIBC_2.34\0", "manylinux_2_34_aarch64"),
    ],
)
def test_the_tag_comes_from_the_binary(shell, machine, versions, tag):
    (shell.folder / "binary").write_bytes(b"\x7fELF" + bytes(14) + bytes([machine, 0]) + versions)
    pack = [sys.executable, BACKEND, "binary", "--out", "dist"]
    assert tag in shell.run(*pack, "--require", "manylinux_2_17_x86_64", status=1).stderr
    assert not (shell.folder / "dist").exists()
    assert shell.run(*pack).stdout.endswith(f"-py3-none-{tag}.whl\n")


def test_pip_builds_the_checkout_with_cargo_and_says_if_that_is_missing(shell):
    install = [*PIP, "install", "--no-index", "--target", "site", CHECKOUT]
    tools = shell.folder / "tools"
    tools.mkdir()
    shell.variables["PATH"] = str(tools)
    assert "cargo is not on PATH" in shell.run(*install, status=1).stderr
    # A release build would take minutes.
    shell.write("tools/cargo", f"""#!/bin/sh\necho '{{"executable": "{BINARY.resolve()}"}}'""")
    os.chmod(tools / "cargo", 0o755)
    shell.run(*install)
    shell.variables["PYTHONPATH"] = "site"
    shell.run("site/bin/cutape", "demo", "--out", "trace")
    shell.run(sys.executable, "-c", "import cutape; assert cutape.open('trace').summary")


def test_each_command_has_a_man_page_with_its_flags(shell):
    shell.run("cutape", "manual", "--out", "man")
    commands = re.findall(r"^  ([a-z][\w-]*) ", shell.run("cutape", "--help").stdout, re.MULTILINE)
    pages = {page.name for page in (shell.folder / "man").iterdir()}
    assert {"cutape.1", *(f"cutape-{name}.1" for name in commands if name != "help")} <= pages
    assert r"from\-profiler" in (shell.folder / "man/cutape-run.1").read_text()
