"""The bundle of a real training run fits an issue tracker, and every reader opens it."""

import zipfile

from case import case_named, require, same
from toolchain import python_program
from traces import record

LIMIT_BYTES = 24_000_000


@case_named("bundle-zip")
def zip_of_training(case):
    command = python_program(case, "transformers_training", "torch", "transformers")
    trace, _ = record(case, [*command, "--api-key", "sk-SECRET"])
    cutape, bundle = case.machine.cutape, case.folder / "bug.zip"
    page = trace.read("bundle", "--out", bundle).stdout
    size, is_whole = bundle.stat().st_size, "Left out" not in page
    case.notes.append(f"{size} bytes, with {'all' if is_whole else 'some'} of the images")
    require(size <= LIMIT_BYTES, f"it has {size} bytes")
    with case.step("secret"), zipfile.ZipFile(bundle) as archive:
        holders = [name for name in archive.namelist() if b"sk-SECRET" in archive.read(name)]
        same("files with the key", holders, [])
    for reader in ("show", "summary", "check", "why"):
        with case.step(reader):
            same("warnings", "warning" in case.execute(cutape, reader, bundle).stderr, False)
    with case.step("diff"):
        case.execute(cutape, "diff", trace.folder, bundle)
    for reader in ("report", "timeline"):
        with case.step(reader):
            case.execute(cutape, reader, bundle, "--out", case.folder / reader)
    for words in (["ptx", "check"], ["ptx", "stats"], ["extract", "--out", case.folder / "code"]):
        with case.step(" ".join(map(str, words[:2]))):
            stderr = case.execute(cutape, *words, bundle, status=0 if is_whole else 2).stderr
            warnings = [line for line in stderr.splitlines() if "warning" in line]
            same("damage", [line for line in warnings if "left out of the bundle" not in line], [])
