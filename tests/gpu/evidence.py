"""Keeps what is needed to study a run of the suite on a machine with no GPU."""

import gzip
import io
import tarfile

ARCHIVE_BYTES = 15 << 20
LARGEST_CALLS = 64 << 20
LARGEST_OTHER = 512 << 10


def shorten(text, limit):
    """Cuts out the middle: the start says what failed, and the end often says why."""
    if len(text) <= limit:
        return text
    half = max(limit - 5, 2) // 2
    return f"{text[:half]} ... {text[-half:]}"


class Log:
    """Every command of every case, with its output. Written as each case ends."""

    def __init__(self, folder):
        self.path = folder and folder / "gpu-suite.log"
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            self.path.write_text("")

    def add(self, case):
        if self.path:
            with self.path.open("a") as file:
                print(f"===== {case.headline()}", *case.failures, *case.log, sep="\n", file=file)


def worth_keeping(path):
    if not path.is_file() or path.name.startswith("module_"):
        return False
    essential = path.name in ("calls.bin", "catalog.jsonl")
    return path.stat().st_size <= (LARGEST_CALLS if essential else LARGEST_OTHER)


def pack(case, trace, with_images):
    """One trace as a piece of a .tar.gz: gzip streams and unterminated archives both join up."""
    piece = io.BytesIO()
    with tarfile.open(fileobj=piece, mode="w") as archive:
        for path in filter(worth_keeping, sorted(trace.rglob("*"))):
            if with_images or path.parent.name != "images":
                archive.add(path, path.relative_to(case.folder.parent))
        length = archive.offset
    return gzip.compress(piece.getbuffer()[:length], 3)


def pack_traces(cases, target):
    """Packs the traces without their large files, those of failed cases first, while they fit."""
    with target.open("wb") as file:
        for case in sorted(cases, key=lambda case: (not case.failures, case.seconds)):
            for trace in case.traces if case.failures else case.traces[:1]:
                piece = pack(case, trace, with_images=True)
                if len(piece) > ARCHIVE_BYTES // 32:
                    piece = pack(case, trace, with_images=False)
                if file.tell() + len(piece) <= ARCHIVE_BYTES:
                    file.write(piece)
        file.write(gzip.compress(bytes(2 * tarfile.BLOCKSIZE)))
