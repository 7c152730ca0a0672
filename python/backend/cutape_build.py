"""Packs the `cutape` binary and the Python package as a wheel.

pip calls this as the build backend. As a script, it packs a binary that is already built.
"""

import argparse
import base64
import hashlib
import io
import json
import re
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CHECKOUT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
WORKSPACE = tomllib.loads((CHECKOUT / "Cargo.toml").read_text("utf-8"))["workspace"]
VERSION = WORKSPACE["package"]["version"]
NAME = f"cutape-{VERSION}"
# By ELF's `e_machine`.
PROCESSORS = {62: "x86_64", 183: "aarch64"}
OLDEST_GLIBC_MINOR = 28


def processor_of(binary: bytes) -> str:
    machine = int.from_bytes(binary[18:20], "little")
    if not binary.startswith(b"\x7fELF") or machine not in PROCESSORS:
        raise SystemExit("the binary is no Linux program for x86-64 or aarch64")
    return PROCESSORS[machine]


def manylinux_tag(binary: bytes) -> str:
    """Goes by all of the file, since the libraries that it carries need a glibc too."""
    needed = (int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)(?=[.\0])", binary))
    return f"manylinux_2_{max([OLDEST_GLIBC_MINOR, *needed])}_{processor_of(binary)}"


def metadata() -> bytes:
    lines = [
        "Metadata-Version: 2.4",
        "Name: cutape",
        f"Version: {VERSION}",
        f"Summary: {PROJECT['description']}",
        f"Requires-Python: {PROJECT['requires-python']}",
        f"License-Expression: {PROJECT['license']}",
        *(f"License-File: {name}" for name in PROJECT["license-files"]),
        *(f"Classifier: {text}" for text in PROJECT["classifiers"]),
        "Description-Content-Type: text/markdown",
    ]
    for extra, packages in PROJECT["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += (f'Requires-Dist: {package}; extra == "{extra}"' for package in packages)
    return "\n".join([*lines, "", ""]).encode() + Path(CHECKOUT, PROJECT["readme"]).read_bytes()


def description_files() -> dict[str, bytes]:
    """The files of `.dist-info` that do not depend on the binary."""
    entry_points = "".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in PROJECT["entry-points"].items()
    )
    files = {"METADATA": metadata(), "entry_points.txt": entry_points.encode()}
    files |= {f"licenses/{one}": (CHECKOUT / one).read_bytes() for one in PROJECT["license-files"]}
    return {f"{NAME}.dist-info/{name}": contents for name, contents in files.items()}


def record_line(name: str, contents: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=")
    return f"{name},sha256={digest.decode()},{len(contents)}\n"


def write_wheel(binary: bytes, platform: str, folder: Path, level: int = 6) -> Path:
    """Equal inputs give equal bytes, and a failure leaves no part of a wheel."""
    package, tag = CHECKOUT / "python/cutape", f"py3-none-{platform}"
    sources = sorted([*package.glob("*.py"), package / "py.typed"])
    script, record = f"{NAME}.data/scripts/cutape", f"{NAME}.dist-info/RECORD"
    about = f"Wheel-Version: 1.0\nGenerator: cutape_build\nRoot-Is-Purelib: false\nTag: {tag}\n"
    files = {f"cutape/{source.name}": source.read_bytes() for source in sources}
    files |= {script: binary, **description_files(), f"{NAME}.dist-info/WHEEL": about.encode()}
    lines = [record_line(name, contents) for name, contents in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        partial = Path(staging, "wheel")
        with zipfile.ZipFile(partial, "w") as wheel:
            for name, contents in files.items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (stat.S_IFREG | (0o755 if name == script else 0o644)) << 16
                wheel.writestr(entry, contents, zipfile.ZIP_DEFLATED, level)
        return partial.replace(folder / f"{NAME}-{tag}.whl")


def build_binary() -> Path:
    if not shutil.which("cargo"):
        rust = WORKSPACE["package"]["rust-version"]
        raise SystemExit(
            f"building cutape needs Rust {rust} or later, and cargo is not on PATH. "
            "Install Rust, or install a wheel of cutape, which needs none."
        )
    command = "cargo build --release --locked -p cutape --message-format json-render-diagnostics"
    done = subprocess.run(command.split(), cwd=CHECKOUT, stdout=subprocess.PIPE)
    if done.returncode:
        raise SystemExit(f"`{command}` ended with {done.returncode}")
    programs = (json.loads(line).get("executable") for line in done.stdout.splitlines())
    return next(Path(path) for path in programs if path and Path(path).name == "cutape")


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Any = None) -> str:
    """Lets an installer resolve versions without a build."""
    for name, contents in description_files().items():
        path = Path(metadata_directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return f"{NAME}.dist-info"


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    """A wheel for this machine alone."""
    binary = build_binary().read_bytes()
    return write_wheel(binary, f"linux_{processor_of(binary)}", Path(wheel_directory)).name


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    """The files that git tracks."""
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=CHECKOUT, text=True)
    path, about = Path(sdist_directory, f"{NAME}.tar.gz"), metadata()
    with tarfile.open(path, "w:gz") as archive:
        for name in filter(None, tracked.split("\0")):
            archive.add(CHECKOUT / name, f"{NAME}/{name}", recursive=False)
        entry = tarfile.TarInfo(f"{NAME}/PKG-INFO")
        entry.size = len(about)
        archive.addfile(entry, io.BytesIO(about))
    return path.name


def main() -> None:
    parser = argparse.ArgumentParser(description="Packs a cutape binary, and prints the wheel.")
    parser.add_argument("binary", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the wheel")
    parser.add_argument("--require", metavar="TAG", help="fail unless the binary has this platform")
    parser.add_argument("--level", type=int, default=6, help="of compression, from 0 to 9")
    options = parser.parse_args()
    try:
        binary = options.binary.read_bytes()
    except OSError as error:
        parser.error(str(error))
    platform = manylinux_tag(binary)
    if options.require not in (None, platform):
        raise SystemExit(f"{options.binary} is for {platform}, not for {options.require}")
    print(write_wheel(binary, platform, options.out, options.level))


if __name__ == "__main__":
    main()
