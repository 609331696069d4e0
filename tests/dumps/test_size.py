import json
import os
import subprocess
import sys

import pytest

from cli import plan_preview
from ebbtide.dumps import sources
from ebbtide.dumps.reading import read_dump
from ebbtide.errors import EbbtideError

MEMORY_KIB = 400 << 10


def sparse(path, size):
    path.touch()
    os.truncate(path, size)
    return path


@pytest.mark.parametrize(
    ("sizes", "limit"),
    [([1, sources.MAX_FILE_BYTES + 1], "1.json: larger than 4 GiB"), ([sources.MAX_FILE_BYTES] * 5, "16 GiB in all")],
)
def test_a_folder_past_a_limit_is_refused_before_any_file_is_read(tmp_path, sizes, limit):
    for index, size in enumerate(sizes):
        sparse(tmp_path / f"{index}.json", size)
    with pytest.raises(EbbtideError, match=limit):
        read_dump([str(tmp_path)])


@pytest.mark.parametrize("source", ["large.json", ".", "-", "swelling.txt"])
def test_a_dump_that_does_not_fit_in_memory_gets_one_line(tmp_path, source):
    large = sparse(tmp_path / "large.json", 1 << 30)
    # Small as text, and twenty times as large as objects.
    (tmp_path / "swelling.txt").write_text("[" + "{}," * 10_000_000 + "{}]")
    limited = ["sh", "-c", f'ulimit -v {MEMORY_KIB} && exec "$@"', "sh"]
    with large.open() as piped:
        command = [*limited, sys.executable, "-m", "cli", "plan", "--from", source]
        done = subprocess.run(command, stdin=piped, cwd=tmp_path, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert line.endswith(": too large for the memory that this process may use")


def test_running_out_of_memory_while_planning_gets_one_line(ebbtide, monkeypatch, tmp_path):
    item = {"apiVersion": "v1", "metadata": {"name": "a"}, "spec": {"containers": [{"name": "c"}]}}
    items = [item | {"kind": kind} for kind in ("Node", "Pod")]
    (tmp_path / "dump.json").write_text(json.dumps(items))
    monkeypatch.setattr(plan_preview.gc, "disable", lambda: None)
    monkeypatch.setattr(plan_preview, "make_plan", lambda *_, **__: bytearray(sys.maxsize // 2))
    done = ebbtide("plan", "--from", tmp_path / "dump.json", status=1)
    assert done.err.splitlines()[-1].startswith("ebbtide: out of memory")
