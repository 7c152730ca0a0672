"""One test that passes, and one that asks for too large a block."""

from work import step


def test_a_step() -> None:
    step()


def test_a_wider_step() -> None:
    step(threads=2048)
