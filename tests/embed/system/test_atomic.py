import subprocess
import sys
import time
from contextlib import contextmanager

from embed.system.atomic import atomically, discard_drafts, scratch_folder
from tests.commands import ROOT

WRITE = "import sys\nfrom embed.system.atomic import *\nto = Path(sys.argv[1])\n"


def start(code, path):
    command = [sys.executable, "-c", WRITE + code, path]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@contextmanager
def halfway(target):
    with start(
        "with atomically(to) as d: d.write_text('x'); print(flush=True); input()", target
    ) as p:
        p.stdout.readline()
        yield p


def test_the_next_write_clears_what_a_kill_left_and_nothing_else(tmp_path):
    mine = [tmp_path / name / "notes" for name in (".partial-foo", ".partial-download")]
    for file in mine:
        file.parent.mkdir()
        file.write_text("mine")
    with halfway(tmp_path / "live") as live, halfway(tmp_path / "dead") as dead:
        dead.kill()
        dead.wait()
        assert len([*tmp_path.iterdir()]) == 4
        with atomically(tmp_path / "next") as draft:
            draft.touch()
        live.communicate(b"\n")
    assert {path.name for path in tmp_path.iterdir()} == {
        *("live", "next", ".partial-foo", ".partial-download")
    }
    assert [[*file.parent.iterdir()] for file in mine] == [[file] for file in mine]


def test_writers_survive_each_others_sweeps(tmp_path):
    code = "for n in range(300):\n with atomically(Path(f'{to}-{n}')) as d: d.write_text(str(n))"
    with start(code, tmp_path / "a") as first, start(code, tmp_path / "b") as second:
        while None in (first.poll(), second.poll()):
            discard_drafts(tmp_path)
    assert (first.returncode, second.returncode) == (0, 0)
    discard_drafts(tmp_path)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert written == {f"{who}-{n}": str(n) for who in "ab" for n in range(300)}


def test_a_write_costs_no_more_in_a_full_folder(tmp_path):
    def seconds(folder):
        started = time.process_time()
        for _ in range(300):
            with scratch_folder(folder):
                pass
        return time.process_time() - started

    (tmp_path / "full").mkdir()
    for number in range(10_000):
        (tmp_path / f"full/{number}").touch()
    assert seconds(tmp_path / "full") < 5 * seconds(tmp_path / "empty")
