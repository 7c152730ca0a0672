"""Records programs, reads their traces through cutape, and holds what every trace must satisfy."""

import functools
import json
import os
import re

from case import require, same

LAUNCH = re.compile(r"cuLaunch(Kernel(Ex)?|CooperativeKernel|Grid(Async)?)?(_ptsz)?")


class Trace:
    """A folder that is recorded once, by one of the start methods, and then read."""

    def __init__(self, case, name="trace"):
        self.case = case
        self.folder = case.folder / name
        case.traces.append(self.folder)

    def run_command(self, command, *flags):
        return [self.case.machine.cutape, "run", "--out", self.folder, *flags, "--", *command]

    def start(self, command, *flags, environment=None):
        return self.case.start(*self.run_command(command, *flags), environment=environment)

    def start_drop_in(self, command, environment=None):
        machine = self.case.machine
        recorder = machine.once(
            "lib-dir", lambda: self.case.execute(machine.cutape, "lib-dir").stdout.strip()
        )
        path = ":".join(filter(None, [recorder, os.environ.get("LD_LIBRARY_PATH")]))
        variables = {"LD_LIBRARY_PATH": path, "ZLUDA_DUMP_DIR": str(self.folder)}
        return self.case.start(*command, environment=variables | (environment or {}))

    def read(self, command, *arguments, status=0):
        words = [self.case.machine.cutape, *command.split(), self.folder, *arguments]
        return self.case.execute(*words, status=status)

    def lines(self, command, *arguments, status=0):
        output = self.read(command, "--json", *arguments, status=status).stdout
        return [json.loads(line) for line in output.split("\n") if line]

    def calls(self, pattern=None):
        return self.lines("show", *(["--only", pattern] if pattern else []))

    def summary(self):
        return self.lines("summary")

    @functools.cached_property
    def launches_and_graphs(self):
        return [call for call in self.calls("Launch") if "HostFunc" not in call["function"]]

    @property
    def launches(self):
        return [c for c in self.launches_and_graphs if LAUNCH.fullmatch(c["function"])]

    def findings(self, *flags):
        process = self.read("check", "--json", *flags, status=None)
        found = [json.loads(line) for line in process.stdout.split("\n") if line]
        same(f"check's status ({process.stderr[:200]})", process.child.returncode, int(bool(found)))
        return found

    def verdict(self, kind):
        """What `why` says, which must be of this kind."""
        process = self.read("why", "--json", status=None)
        verdict = json.loads(process.stdout)
        same(f"the verdict ({verdict['title']}: {verdict['cause']})", verdict["kind"], kind)
        same("why's status", process.child.returncode, int(kind != "ok"))
        return verdict

    def ptx_errors(self):
        """Each PTX file's errors, by its name."""
        process = self.read("ptx check", "--json", status=None)
        require(process.child.returncode in (0, 1), f"ptx check: {process.stderr[:300]}")
        files = [json.loads(line) for line in process.stdout.split("\n") if line]
        return {file["file"]: file["errors"] for file in files}

    @functools.cached_property
    def extracted(self):
        folder = self.folder.with_name(f"{self.folder.name}-extracted")
        self.read("extract", "--out", folder)
        return folder

    def members(self, module=None):
        """The bytes of the cubins and PTX files of one module, or of all."""
        pattern = "module_*" if module is None else f"module_{module:04}_*"
        paths = self.extracted.rglob(pattern)
        return {path.read_bytes() for path in paths if path.suffix in (".ptx", ".elf")}

    def expect_whole(self):
        """Nothing was lost, and each launch has a name and a module that was read."""
        require(self.launches, "no launch was recorded")
        for key in ("name", "module"):
            bare = [c for c in self.launches if (c.get("kernel") or {}).get(key) in (None, "")]
            example = bare and (bare[0]["function"], kernel_name(bare[0]))
            require(not bare, f"{len(bare)} of {len(self.launches)} have no {key}: {example}")
        for process in self.summary():
            same("lost calls", process["lost"], 0)
            same("unread modules", [m for m in process["modules"] if m["problem"]], [])

    def expect_no_findings(self):
        found = self.findings()
        kinds = sorted({finding["kind"] for finding in found})
        require(not found, f"{len(found)} findings {kinds}, first {found[:1]}")

    def expect_clean(self):
        """All that must hold for the trace of a correct program."""
        with self.case.step("launches"):
            self.expect_whole()
        with self.case.step("ptx check"):
            same("errors", {file: e[0] for file, e in self.ptx_errors().items() if e}, {})
        with self.case.step("check"):
            self.expect_no_findings()
        with self.case.step("why"):
            self.verdict("ok")


def kernel_name(call):
    return (call.get("kernel") or {}).get("name")


def parameter_number(call, index):
    return int.from_bytes(bytes.fromhex(call["kernel"]["params"][index]["bytes"]), "little")


def pointers(call, index=0):
    """The (at, allocation, offset) of each pointer in one parameter of a launch."""
    found = call["kernel"]["params"][index].get("pointers") or []
    return [(pointer["at"], pointer["allocation"], pointer["offset"]) for pointer in found]


def record(case, command, *flags, name="trace", status=0, environment=None):
    trace = Trace(case, name)
    return trace, trace.start(command, *flags, environment=environment).wait(status)


def untraced_output(case, command):
    key = ("untraced", *map(str, command))
    return case.machine.once(key, lambda: case.execute(*command).stdout)


def compare_modes(case, command, expected=None):
    """Runs a correct program untraced, under `run` and in drop-in mode. Returns `run`'s trace."""
    trace, dump = Trace(case), Trace(case, "dump")
    under_run, drop_in = trace.start(command), dump.start_drop_in(command)
    reference = untraced_output(case, command)
    require(reference, "the program printed nothing")
    if expected is not None:
        same("untraced output", reference, expected)
    with case.step("run"):
        same("output", under_run.wait().stdout, reference)
    trace.expect_clean()
    with case.step("drop-in"):
        same("output", drop_in.wait().stdout, reference)
        same("warnings", re.findall(r"^cutape: .*", drop_in.stderr, re.MULTILINE), [])
        dump.expect_whole()
        dump.verdict("ok")
        log = "".join(path.read_text(errors="replace") for path in dump.folder.rglob("log.txt"))
        logged = re.findall(rf"^{LAUNCH.pattern}\(.*\) -> CUDA_", log, re.MULTILINE)
        same("launches in log.txt", len(logged), len(dump.launches))
        require(any(dump.folder.rglob("module_*")), "no module was dumped")
        same("PTX error logs", [path.name for path in dump.folder.rglob("module_*.log")], [])
    return trace
