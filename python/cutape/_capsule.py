"""Reads a captured launch's arguments and memory as NumPy arrays, and replays it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cutape import _command
from cutape._command import AnyPath, Error, Json

if TYPE_CHECKING:
    from numpy.typing import NDArray

Shape = int | Sequence[int]
BFLOAT16 = ("bfloat16", "bf16")


def _numpy_name(dtype: Any) -> Any:
    """PyTorch's types have NumPy's names."""
    return str(dtype).removeprefix("torch.") if str(dtype).startswith("torch.") else dtype


class Capsule:
    """One kernel launch, with its memory before and after. Arguments count from 0.

    `json` has all keys of `cutape capsule --json`. Only `replay` needs a GPU.
    """

    def __init__(self, path: AnyPath) -> None:
        self.path = Path(path).absolute()
        [self.json] = _command.objects("capsule", self.path)
        self.kernel: str = self.json["kernel"]
        self.grid: tuple[int, ...] = tuple(self.json["grid"])
        self.block: tuple[int, ...] = tuple(self.json["block"])
        self.arguments: list[Json] = self.json["params"]

    def before(
        self, argument: int, dtype: Any, shape: Shape | None = None, *, at: int | None = None
    ) -> "NDArray[Any]":
        """The memory that an argument pointed to when the kernel began.

        `dtype` is a type of NumPy or PyTorch, or its name. bfloat16 is widened to float32. Without
        a `shape`, the array runs to the end of the saved buffer. If the argument is a struct with
        several pointers, `at` is the offset of one in it.
        """
        return self._array(argument, dtype, shape, at, after=False)

    def after(
        self, argument: int, dtype: Any, shape: Shape | None = None, *, at: int | None = None
    ) -> "NDArray[Any]":
        """Like `before`, as the kernel left it."""
        return self._array(argument, dtype, shape, at, after=True)

    def value(self, argument: int, dtype: Any, *, at: int = 0) -> Any:
        """An argument that was passed by value, or the field `at` this offset in it."""
        import numpy

        dtype, data = _numpy_name(dtype), bytes.fromhex(self._argument(argument)["bytes"])
        if isinstance(dtype, str) and dtype in BFLOAT16:
            bits = int(self.value(argument, "uint16", at=at))
            return numpy.uint32(bits << 16).view("float32")
        of = numpy.dtype(dtype)
        if not 0 <= at <= len(data) - of.itemsize:
            raise Error(
                f"{self.path}: argument {argument} has {len(data)} bytes, so no {of} at {at}"
            )
        return numpy.frombuffer(data, of, 1, at)[0]

    def replay(self, **options: object) -> Json:
        """Runs the launch again in another process, and gives what `cutape replay --json` prints.

        The keywords are that command's options, such as `module="edited.ptx"` or `rtol=1e-5`.
        """
        for name in ("grid", "block"):
            if isinstance(shape := options.get(name), list | tuple):
                options[name] = "x".join(map(str, shape))
        [report] = _command.objects("replay", self.path, *_command.flags(options), judges=True)
        return report

    def _argument(self, argument: int) -> Json:
        if not 0 <= argument < len(self.arguments):
            count = len(self.arguments)
            raise Error(f"{self.path}: there is no argument {argument}; the kernel has {count}")
        return self.arguments[argument]

    def _pointer(self, argument: int, at: int | None) -> Json:
        pointers: list[Json] = self._argument(argument)["pointers"]
        chosen = [pointer for pointer in pointers if at in (None, pointer["at"])]
        if len(chosen) == 1:
            return chosen[0]
        if not pointers:
            raise Error(f"{self.path}: argument {argument} points to no memory that was saved")
        offsets = ", ".join(str(pointer["at"]) for pointer in pointers)
        raise Error(
            f"{self.path}: argument {argument} has pointers at {offsets}; pick one with at="
        )

    def _array(
        self, argument: int, dtype: Any, shape: Shape | None, at: int | None, *, after: bool
    ) -> "NDArray[Any]":
        import numpy

        pointer, dtype = self._pointer(argument, at), _numpy_name(dtype)
        is_widened = isinstance(dtype, str) and dtype in BFLOAT16
        of = numpy.dtype("uint16" if is_widened else dtype)
        room = self.json["buffers"][pointer["buffer"] - 1]["bytes"] - pointer["offset"]
        most = room // of.itemsize
        lengths = [int(length) for length in numpy.atleast_1d(-1 if shape is None else shape)]
        count = most if -1 in lengths else math.prod(lengths)
        if not 0 <= count <= most:
            raise Error(
                f"{self.path}: argument {argument} points to {room} bytes, "
                f"which do not hold the shape {shape} of {dtype}"
            )
        with _command.scratch_file("numbers.npy") as file:
            options = {
                "type": "bf16" if is_widened else "u8",
                "offset": pointer["offset"],
                "count": count if is_widened else count * of.itemsize,
                "after": after,
                "npy": file,
            }
            _command.output("capsule", self.path, str(pointer["buffer"]), *_command.flags(options))
            numbers: NDArray[Any] = numpy.load(file)
        return (numbers if is_widened else numbers.view(of)).reshape(lengths)

    def __repr__(self) -> str:
        return f"<cutape.Capsule {self.kernel!r}, grid {self.grid}, block {self.block}>"
