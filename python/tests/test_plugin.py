"""`pytest --cutape`."""

import re

import pytest

PYTEST = ["python", "-m", "pytest", "-p", "no:cacheprovider"]
TESTS = """
import gpu

def test_passes():
    gpu.launch("nothing")
    gpu.wait()

def test_wrong_number():
    assert 1 == 2

def test_crashes():
    gpu.launch("faulting", 0)
    gpu.wait()

def test_victim():
    assert 1 == 2
"""


def sections(output):
    """The text that cutape added, by test."""
    parts = re.split(r"^_+ (test_\w+) _+$", output, flags=re.MULTILINE)[1:]
    return {
        name: text.partition("- cutape -")[2]
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


@pytest.mark.parametrize(
    ("launcher", "flags"),
    [([], []), ([], ["-n1"]), (["cutape", "run", "--"], ["--show-capture=no"])],
)
def test_each_failure_gets_the_verdict_and_the_trace_is_kept(shell, launcher, flags):
    shell.write("test_gpu.py", TESTS)
    shell.write("conftest.py", "import gpu")
    output = shell.run(*launcher, *PYTEST, "--cutape", *flags, status=1).stdout
    said = sections(output)
    assert "Nothing went wrong" in said["test_wrong_number"]
    assert "ILLEGAL_ADDRESS" in said["test_crashes"] and "faulting" in said["test_crashes"]
    assert "before the test began" not in said["test_crashes"]
    assert "before the test began, in test_gpu.py::test_crashes" in said["test_victim"]
    [trace] = shell.folder.glob("cutape-*")
    assert f"the trace is in {trace}" in output
    assert "faulting" in shell.run("cutape", "why", trace, status=1).stdout


def test_only_a_fresh_folder_is_removed_when_all_pass(shell):
    shell.write("test_gpu.py", TESTS)
    assert not shell.run(*PYTEST, "--cutape", "-k", "passes").stderr
    assert not list(shell.folder.glob("cutape-*"))
    shell.run(*PYTEST, "--cutape-out=named", "-k", "passes")
    assert "1 launch" in shell.run("cutape", "summary", "named").stdout


def test_without_the_flag_nothing_is_recorded(shell):
    shell.write("test_gpu.py", TESTS)
    assert "- cutape -" not in shell.run(*PYTEST, status=1).stdout
    assert not list(shell.folder.glob("cutape-*"))


def test_a_failure_without_cuda_says_so_and_leaves_no_folder(shell):
    shell.write("test_host.py", "def test_host(): assert False")
    said = sections(shell.run(*PYTEST, "--cutape", status=1).stdout)
    assert "No CUDA call was recorded" in said["test_host"]
    assert not list(shell.folder.glob("cutape-*"))


def test_a_folder_from_an_earlier_install_is_never_removed(shell):
    shell.write("test_nothing.py", "def test_nothing(): pass")
    code = """import cutape, pytest
(cutape.install("results") / "model.txt").write_text("mine")
assert pytest.main(["--cutape", "-p", "no:cacheprovider", "-W", "ignore"]) == 0"""
    shell.run("python", "-c", code)
    assert shell.run("cat", "results/model.txt").stdout == "mine"
