"""`install`, `record` and `capture`, with and without `cutape run`."""

import pytest

RUN = ["cutape", "run", "--out", "trace"]
WINDOWS = """
import gpu
gpu.launch("number", 1)
with cutape.record():
    gpu.launch("number", 2)
    with cutape.record():
        gpu.launch("number", 3)
    gpu.launch("number", 4)
gpu.launch("number", 5)
with pytest.raises(KeyError), cutape.record():
    gpu.launch("number", 6)
    raise KeyError
gpu.launch("number", 7)
print(gpu.numbers(cutape.open("trace")))
"""


@pytest.mark.parametrize(
    ("start", "launcher", "recorded"),
    [
        ("cutape.install('trace', paused=True)", [], [2, 3, 4, 6]),
        ("cutape.install('trace')", [], [1, 2, 3, 4, 5, 6, 7]),
        ("", [*RUN, "--from-profiler", "--"], [2, 3, 4, 6]),
        ("", [*RUN, "--"], [1, 2, 3, 4, 5, 6, 7]),
        ("assert cutape.install('other', paused=True).name == 'trace'", [*RUN, "--"], [2, 3, 4, 6]),
    ],
)
def test_windows_hold_their_launches(shell, start, launcher, recorded):
    assert shell.python(start + WINDOWS, *launcher).stdout == f"{recorded}\n"
    assert not (shell.folder / "other").exists()


def test_a_window_may_open_before_cuda_starts(shell):
    shell.python("""
        folder = cutape.install(paused=True)
        with cutape.record():
            import gpu
            gpu.launch("number", 1)
        gpu.launch("number", 2)
        assert (folder.name, gpu.numbers(cutape.open(folder))) == ("cutape-1", [1])
    """)


def test_keywords_are_options_and_do_not_reach_children(shell):
    shell.python("""
        import os
        earlier = dict(os.environ)
        cutape.install("a b", sync=True, keep="1M", inject=["cuMemAlloc:2@1", "cuMemAlloc:1@2"])
        changed = {name for name, _ in set(os.environ.items()) ^ set(earlier.items())}
        assert changed <= {"NVTX_INJECTION64_PATH"}, changed
        os.mkdir("elsewhere")
        import gpu
        os.chdir("elsewhere")
        for status in "21":
            with pytest.raises(RuntimeError, match=f"failed with {status}"):
                gpu.upload(b"1")
        options = cutape.open("../a b").summary[0]["options"]
        assert (options["sync"], options["keep"]) == (True, 1 << 20)
    """)


def test_wrong_options_are_named_and_leave_the_process_free_to_try_again(shell):
    shell.python("""
        for options, cause in [({"snyc": True}, "--snyc"), ({"keep": "lots"}, "lots")]:
            with pytest.raises(cutape.Error, match=cause):
                cutape.install(**options)
        with pytest.raises(cutape.Error, match="a file is in the way"):
            cutape.install("gpu.py")
        first = cutape.install()
        assert cutape.install() == first
        with pytest.warns(RuntimeWarning, match="keeps its options"):
            assert cutape.install(sync=True) == first
    """)


def test_a_driver_that_is_loaded_already_is_an_error_that_says_what_to_do(shell):
    shell.python("""
        import gpu
        with pytest.raises(cutape.Error, match="before you import torch.*restart the kernel"):
            cutape.install("trace")
    """)
    assert not (shell.folder / "trace").exists()


def test_without_a_recorder_the_blocks_warn_and_load_no_driver(shell):
    shell.python("""
        for block in (cutape.record(), cutape.capture("k")):
            with pytest.warns(RuntimeWarning, match="nothing is being recorded") as seen, block:
                pass
            assert seen[0].filename == __file__
        assert "libcuda" not in open("/proc/self/maps").read()
    """)


def test_a_forked_child_is_recorded_with_its_own_windows(shell):
    shell.python("""
        import os
        cutape.install("trace", paused=True)
        if not (child := os.fork()):
            import gpu
            with cutape.record():
                gpu.launch("number", 1)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        import gpu
        gpu.launch("number", 2)
        assert gpu.numbers(cutape.open("trace")) == [1]
    """)


@pytest.mark.parametrize(
    ("start", "launcher"),
    [("cutape.install(paused=True)", []), ("cutape.install()", []), ("pass", [*RUN, "--"])],
)
def test_capture_takes_the_matching_launches_of_its_block(shell, start, launcher):
    code = f"""
        {start}
        import gpu
        def launches(*numbers):
            for number in numbers:
                gpu.launch("number", number)
                gpu.launch("nothing")
        def captured(paths):
            return [cutape.Capsule(path).value(0, "uint64") for path in paths]
        launches(1, 1, 1)
        with cutape.capture("^num") as every:
            launches(2, 3)
        launches(4)
        with cutape.capture("number@2-3") as some:
            launches(5, 6, 7, 8)
        launches(9)
        assert (captured(every), captured(some)) == ([2, 3], [6, 7])
        assert len(list(some[0].parent.iterdir())) == 4
        with pytest.warns(RuntimeWarning, match="no launch of 'absent'"), cutape.capture("absent"):
            launches(10)
        with pytest.raises(cutape.Error, match="unclosed group"), cutape.capture("("):
            pass
    """
    shell.python(code, *launcher)


def test_capture_reaches_into_a_graph_that_was_made_in_a_pause(shell):
    shell.python("""
        cutape.install(paused=True)
        import gpu
        replay = gpu.graph_of(1, 2, 3)
        replay()
        for _ in range(2):
            with cutape.capture("number@3-4") as paths:
                replay()
                replay()
            replay()
            assert [cutape.Capsule(path).value(0, "uint64") for path in paths] == [3, 1]
    """)


def test_capture_says_when_the_import_came_too_late(shell):
    code = "import gpu, cutape\nwith cutape.capture('k'): pass"
    done = shell.run(*RUN, "--", "python", "-c", code, status=1)
    assert "import cutape first" in done.stderr
