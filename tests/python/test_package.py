"""The installed package: its command, its threads, and its manual."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import fulgurite
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

ROOT = Path(__file__).parents[2]
COMMAND = Path(sysconfig.get_path("scripts")) / "fulgurite"


def run(*command: Any, folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_command_runs_a_printed_stage(tmp_path: Path) -> None:
    compiled, x = fulgurite.jit(lambda x: x[:, 1:].softmax(1)), torch.randn(2, 3)
    expected = compiled(x)
    (tmp_path / "f.fg").write_text(fulgurite.last_traces(compiled)[0])
    save_file({"x": x}, tmp_path / "in")
    run(COMMAND, "run", "f.fg", "--inputs", "in", "--outputs", "out", folder=tmp_path)
    assert_close(load_file(tmp_path / "out")["out0"], expected)


@pytest.mark.parametrize(
    "program", sorted(ROOT.glob("tests/compatibility/*/program.py")), ids=lambda path: path.parent.name
)
def test_a_program_of_an_earlier_release_resumes(program: Path, tmp_path: Path) -> None:
    state = shutil.copy(program.with_name("state.safetensors"), tmp_path)
    assert (
        run(sys.executable, program, state, folder=tmp_path) == program.with_name("printed.txt").read_text()
    )


def test_the_extension_shows_nothing_that_could_clash(tmp_path: Path) -> None:
    symbols = run("nm", "-D", "--defined-only", "--just-symbols", fulgurite._native.__file__, folder=tmp_path)
    assert symbols.split() == ["PyInit__native"]


def test_threads_follow_pytorch(tmp_path: Path) -> None:
    script = """if True:
        import os, torch, fulgurite
        compiled, x = fulgurite.jit(lambda x: x @ x), torch.ones(512, 512)
        for count in (1, 3):
            torch.set_num_threads(count)
            expected = x @ x + 0
            before = len(os.listdir("/proc/self/task"))
            assert torch.equal(compiled(x), expected)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run(sys.executable, "-c", script, folder=tmp_path).split() == ["0", "2"]


PAGES = [page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")] if "```py\n" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual(page: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """A page's examples run in order, in one folder. Its commands build C on what they export."""
    monkeypatch.chdir(tmp_path)
    namespace, c_files = {"__name__": "manual"}, ""
    for block in re.finditer(r"^```(py|c \S+|console py)\n(.*?)^```\n", page.read_text(), re.M | re.S):
        if block[1] == "py":
            exec(block[2], namespace)
        elif block[1] == "console py":
            (tmp_path / page.name).write_text(c_files + block[0])
            run(ROOT / "tests/project/follow.sh", page.name, "py", "cc", folder=tmp_path)
        else:
            c_files += block[0]


def test_pytorchs_private_names_are_in_one_module() -> None:
    private = re.compile(r"\b(torch|Tensor)(\.\w+)*\._(?!_)\w+|from torch\S* import .*\b_(?!_)\w+")
    files = [
        file for file in Path(fulgurite.__file__).parent.rglob("*.py") if private.search(file.read_text())
    ]
    assert [file.name for file in files] == ["_private.py"]
