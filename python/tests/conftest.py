"""Installs a wheel into a fresh environment, in which the tests run their programs.

The wheel is CUTAPE_WHEEL, or else is made of the binary CUTAPE_BIN or target/debug/cutape.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
BACKEND = CHECKOUT / "python/backend/cutape_build.py"
BINARY = Path(os.environ.get("CUTAPE_BIN", CHECKOUT / "target/debug/cutape"))
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    given = os.environ.get("CUTAPE_WHEEL")
    return Path(given or output(sys.executable, BACKEND, BINARY, "--out", folder, "--level=0"))


@pytest.fixture(scope="session")
def variables(tmp_path_factory, wheel):
    """Those of a shell in the environment. It has no Rust, and a driver that acts out kernels."""
    root = tmp_path_factory.mktemp("environment")
    output(sys.executable, "-m", "venv", "--without-pip", root)
    output(*PIP, "--python", root / "bin/python", "install", "--no-index", wheel)
    # NumPy, pyarrow, DuckDB and pytest are borrowed.
    [packages] = root.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shell = {"PATH": f"{root}/bin:/usr/bin:/bin", "HOME": str(root), "LANG": "C.UTF-8"}

    simulated = Path(output("cutape", "lib-dir", "--simulated", env=shell), "libcuda.so.1")
    driver = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic-functions,--no-as-needed", "-o", driver]
    source = CHECKOUT / "tests/drivers/running.c"
    output("cc", *flags, f'-DSIMULATED_DRIVER="{simulated}"', source, simulated, "-ldl")
    return shell | {"LD_LIBRARY_PATH": str(driver.parent)}


class Shell:
    """A scratch folder that holds `gpu.py`, and the programs that run in it."""

    def __init__(self, folder, variables):
        self.folder, self.variables = folder, dict(variables)
        for file in ("python/tests/gpu.py", "tests/programs/kernels.ptx"):
            shutil.copy(CHECKOUT / file, folder)

    def run(self, *command, status=0):
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def write(self, name, code):
        (self.folder / name).write_text(textwrap.dedent(code))

    def python(self, code, *launcher):
        """Runs code that has `cutape` and `pytest`. Any warning is an error."""
        self.write("script.py", "import cutape, pytest\n" + textwrap.dedent(code))
        return self.run(*launcher, "python", "-W", "error", "script.py")


@pytest.fixture
def shell(tmp_path, variables):
    return Shell(tmp_path, variables)
