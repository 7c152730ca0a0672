"""`open`, `Capsule`, and the table of `export`."""

RECORDED = """
        cutape.install("trace")
        import gpu
"""


def test_a_fault_has_its_verdict_summary_and_calls(shell):
    shell.python(f"""{RECORDED}
        gpu.launch("faulting", gpu.upload(b"1234"))
        with pytest.raises(RuntimeError):
            gpu.wait()
    """)
    shell.python("""
        trace = cutape.open("trace")
        assert trace.verdict.kind == "gpu-fault"
        assert trace.verdict.suspects[0]["kernel"] == "faulting"
        assert str(trace.verdict).startswith(trace.verdict.title + "\\n")
        assert trace.summary[0]["launches"] == 1
        assert [call["function"] for call in trace.calls(failed=True)] == ["cuCtxSynchronize"]
        assert [call["function"] for call in trace.calls("faulting")] == ["cuLaunchKernel"]
        assert next(trace.calls())["function"] == "cuInit"
        with pytest.raises(cutape.Error, match="unclosed group"):
            next(trace.calls("("))
    """)


def test_a_missing_or_damaged_trace_names_the_file_and_the_cause(shell):
    shell.python(f"""{RECORDED}
        for number in range(3000):
            gpu.launch("number", number)
    """)
    shell.python("""
        import os, pathlib
        os.mkdir("empty")
        for path, cause in [("-absent", "No such file"), ("empty", "no trace")]:
            with pytest.raises(cutape.Error) as raised:
                cutape.open(path)
            assert path in str(raised.value) and cause in str(raised.value), raised.value
        [calls] = pathlib.Path("trace").glob("*/calls.bin")
        os.truncate(calls, 30000)
        with pytest.raises(cutape.DamagedTraceError, match=f"{calls} is (cut|trunc)"):
            cutape.open("trace")
        trace = cutape.open("trace", allow_damage=True)
        assert trace.damage and 0 < len(list(trace.launches())) < 3000
        calls.write_bytes(b"text")
        with pytest.raises(cutape.Error, match=f"{calls} is not"):
            cutape.open("trace")
    """)


def test_the_table_agrees_with_show_over_several_row_groups(shell):
    shell.python(f"""{RECORDED}
        import ctypes, json
        address = gpu.upload(bytes(48))
        gpu.launch("touch", address, threads=32)
        with pytest.raises(RuntimeError):
            gpu.launch("nothing", threads=4096)
        device = ctypes.byref(ctypes.c_int())
        for _ in range(140_000):
            gpu.driver.cuCtxGetDevice(device)
        gpu.wait()
        gpu.call("cuMemFree_v2", ctypes.c_uint64(address))

        trace = cutape.open("trace")
        table = trace.calls_table()
        assert table.num_rows == trace.summary[0]["calls"] > 140_000
        rows = table[:20].to_pylist() + table[-20:].to_pylist()
        shown = list(trace.calls())
        for row, call in zip(rows, shown[:20] + shown[-20:], strict=True):
            for key in ("id", "process", "host", "rank", "pid", "tid", "function", "status"):
                assert row[key] == call[key], key
            assert json.loads(row["args"]) == call["args"]
            assert (row["duration_ns"] is None) == (call["duration_ns"] is None)
        work = [(row["kind"], row["bytes"]) for row in rows if row["kind"] not in (None, "query")]
        assert work == [
            ("load", None), ("allocate", 48), ("copy", 48), ("launch", None), ("launch", None),
            ("wait", None), ("free", 48),
        ], work
        [place, _] = trace.launches_table(["python_file", "python_function"]).to_pylist()
        assert place == {{"python_file": gpu.__file__, "python_function": "call"}}, place
        launches = trace.launches_table(["kernel", "grid_x", "block_x", "stream", "failed"])
        assert [tuple(row.values()) for row in launches.to_pylist()] == [
            ("touch", 2, 32, 1, False), ("nothing", 2, 4096, 1, True),
        ]
    """)


def test_the_files_of_two_ranks_are_queried_together(shell):
    for rank in (0, 1):
        shell.variables["RANK"] = str(rank)
        shell.python(f"""
            cutape.install("trace{rank}")
            import gpu
            for _ in range({rank} + 1):
                gpu.launch("_Z5scalePfi", 0, 0)
        """)
        shell.run("cutape", "export", f"trace{rank}", "--out", f"{rank}.parquet")
    shell.python("""
        import duckdb, time
        query = "SELECT rank, demangled, count(*), epoch(min(time)) FROM '*.parquet'"
        rows = duckdb.sql(query + " WHERE kind = 'launch' GROUP BY ALL ORDER BY 4").fetchall()
        launches = [row[:3] for row in rows]
        assert launches == [(rank, "scale(float*, int)", rank + 1) for rank in (0, 1)]
        assert 0 < time.time() - rows[0][3] < 3600
    """)


def test_export_spares_the_trace_and_reports_a_full_disk(shell):
    shell.python(RECORDED)
    [calls] = shell.folder.glob("trace/*/calls.bin")
    for out, cause in [(calls, "would destroy the input"), ("/dev/full", "No space left")]:
        assert cause in shell.run("cutape", "export", "trace", "--out", out, status=2).stderr


def test_a_capsule_gives_arrays_of_the_chosen_type_and_shape_and_replays(shell):
    shell.python(f"""{RECORDED}
        import numpy, struct
        numbers = numpy.arange(8, dtype="float32")
        source, target = gpu.upload(numbers.tobytes()), gpu.upload(bytes(32))
        with cutape.capture("copy_four|by_value") as paths:
            gpu.launch("copy_four", source + 8, target)
            gpu.launch("by_value", struct.pack("<QdQ", source, 1.5, target))
        copy, fields = map(cutape.Capsule, paths)

        assert (copy.kernel, copy.grid) == ("copy_four", (2, 1, 1))
        assert copy.before(0, "float32").tolist() == [2, 3, 4, 5, 6, 7]
        assert copy.before(1, numpy.float32, 4).tolist() == [0, 0, 0, 0]
        assert copy.after(1, "torch.float32", (2, 2)).tolist() == [[2, 3], [4, 5]]
        assert copy.after(1, "complex64", (-1, 2)).tolist() == [[2 + 3j, 4 + 5j], [0, 0]]
        assert copy.before(0, "bfloat16", 4).tolist() == [0, 2, 0, 3]
        assert copy.before(0, "float32", ()).tolist() == 2
        assert copy.before(0, "float32", (0, 3)).shape == (0, 3)
        assert fields.value(0, "float64", at=8) == 1.5
        assert fields.before(0, "float32", 1, at=16).tolist() == [2]
        for cause, attempt in [
            ("points to 24 bytes", lambda: copy.before(0, "float32", 7)),
            ("no argument 2", lambda: copy.before(2, "uint8")),
            ("pointers at 0, 16", lambda: fields.before(0, "uint8")),
            ("has 24 bytes", lambda: fields.value(0, "float64", at=20)),
            ("gpu.py.* not a capsule", lambda: cutape.Capsule("gpu.py")),
            ("absent.*No such file", lambda: copy.replay(module="absent")),
        ]:
            with pytest.raises(cutape.Error, match=cause):
                attempt()

        assert copy.replay()["result"] == "identical"
        import subprocess
        idle = subprocess.check_output(["cutape", "lib-dir", "--simulated"], text=True).strip()
        assert copy.replay(driver=idle + "/libcuda.so.1")["result"] == "differs"
    """)


def test_a_notebook_shows_the_report_in_a_frame_whose_links_stay_in_it(shell):
    shell.python(f"""{RECORDED}
        gpu.launch("nothing")
        from html.parser import HTMLParser
        tags, parser = [], HTMLParser()
        parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
        parser.feed(cutape.open("trace")._repr_html_())
        [(tag, frame)] = tags
        assert (tag, frame["sandbox"]) == ("iframe", "allow-scripts")
        assert '<base href="about:srcdoc">' in frame["srcdoc"]
        assert "Nothing went wrong" in frame["srcdoc"]
    """)
