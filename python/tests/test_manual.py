"""The examples of the manual work as typed, and print what their comments say."""

import re
import shutil

from conftest import CHECKOUT


def blocks(page, language):
    text = (CHECKOUT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_the_examples_run_in_order_on_the_simulated_driver(shell):
    shutil.copytree(CHECKOUT / "docs/python", shell.folder, dirs_exist_ok=True)
    del shell.variables["LD_LIBRARY_PATH"]
    choose_driver, _, run_pytest = blocks("python.md", "sh")

    def typed(command, status=0):
        return shell.run("sh", "-c", choose_driver + command, status=status).stdout

    # The GPU suite runs the others.
    examples = [code for code in blocks("python.md", "python") if "\nimport torch" not in code]
    assert len(examples) == 3
    for code in examples:
        shell.write("example.py", code)
        printed = typed("python -W error example.py").splitlines()
        promised = re.findall(r"print\(.*\)  # (.*)", code)
        assert promised and set(promised) <= set(printed), printed

    report = typed("python -m " + run_pytest, status=1)
    assert "cuLaunchKernel failed with CUDA_ERROR_INVALID_VALUE" in report

    typed(blocks("export.md", "sh")[0])
    [query] = blocks("export.md", "sql")
    found = shell.python(f"import duckdb; print(duckdb.sql({query!r}).fetchall())")
    assert found.stdout == "[(None, 'scale', 3)]\n"


def test_every_column_is_described_with_its_type(shell):
    shell.run("cutape", "demo", "--out", "trace")
    code = "for field in cutape.open('trace').calls_table().schema: print(field.name, field.type)"
    actual = {
        tuple(re.split(r"[ \[]", line)[:2]) for line in shell.python(code).stdout.splitlines()
    }
    rows = re.findall(r"^\| (`.*?) \| (\w+) \|", (CHECKOUT / "docs/export.md").read_text(), re.M)
    described = {(name, of) for names, of in rows for name in re.findall(r"`(\w+)`", names)}
    assert {(name, of.replace("boolean", "bool")) for name, of in described} == actual
