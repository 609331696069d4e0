import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from cli.dispatch import COMMANDS

PLAN = ["plan", "--from", str(Path(__file__).parents[3] / "docs" / "sample-cluster.yaml")]
PRINTERS = pytest.mark.parametrize(
    "words", [["--help"], ["plan", "--help"], PLAN, [*PLAN, "-o", "json"]], ids=["overview", "help", "table", "json"]
)


def ebbtide(*words, before="", **options):
    """Runs the command, after the Python statement `before` has prepared its process."""
    command = [sys.executable, "-m", "cli", *words]
    if before:
        # Not `preexec_fn`: it runs the fork handlers of this process, and gRPC's write to the child's stderr.
        launcher = f"import os, resource, sys; {before}; os.execv(sys.argv[1], sys.argv[1:])"
        command = [sys.executable, "-c", launcher, *command]
    return subprocess.run(command, text=True, **({"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["runn"], "unknown command 'runn'; did you mean run?"),
        (["run", "--scan-intervall", "5s"], "unknown flag --scan-intervall; did you mean --scan-interval?"),
        (["run", "--flow"], "unknown flag --flow; did you mean --flower?"),
        (["run", "-dry-run"], "unknown flag -dry-run; did you mean --dry-run?"),
        (["run", "--workers=0"], "--workers: expected a whole number from 1"),
        (["--scan-interval=5", "run"], "bad value '5' for --scan-interval"),
        (["run", "--databse-url=postgresql://u:hunter2@db/e"], "unknown flag --databse-url; did you mean"),
        (["run", "now"], "unexpected argument 'now'"),
        (["run", "--database-url", "postgresql://u:a", "hunter2@db/e"], "unexpected argument '***'"),
        (["--namespace", "--v=1", "run"], "--namespace needs a value"),
        (["--dry-run", "false", "run"], "is ambiguous"),
        (["--namespace", "plan", "runn"], "unknown command 'runn'"),
        (["db"], "required: ACTION"),
    ],
)
def test_a_mistake_on_the_command_line_is_one_line(words, message):
    # The refused flag makes sure that nothing starts, should the mistake go unnoticed.
    result = ebbtide(*words, "--async-node-groups")
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert message in line
    assert "hunter2" not in line


def test_a_flags_value_is_not_taken_for_the_command(tmp_path):
    result = ebbtide("--state-dir", "db", "--dry-run", "status", cwd=tmp_path)
    assert result.returncode == 1
    assert f"there is no database at {tmp_path / 'db' / 'ebbtide.db'}" in result.stderr


def test_help_lists_every_command_and_version_is_known():
    overview = ebbtide("--help").stdout
    assert [name for name in COMMANDS if f"\n  {name} " not in overview] == []
    assert ebbtide("--version").stdout.startswith("ebbtide 0.")


@PRINTERS
def test_a_closed_pipe_is_quiet(words):
    reader, writer = os.pipe()
    os.close(reader)
    result = ebbtide(*words, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


@PRINTERS
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_is_cut_short_is_a_failure(tmp_path, words, unbuffered):
    with (tmp_path / "output").open("w") as file:
        result = ebbtide(
            *words,
            stdout=file,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            before="resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))",
        )
    assert (result.returncode, result.stderr) == (1, "ebbtide: cannot write to standard output: File too large\n")


@PRINTERS
def test_a_closed_standard_output_is_a_failure(words):
    result = ebbtide(*words, before="os.close(1)")
    assert (result.returncode, result.stderr) == (1, "ebbtide: cannot write to standard output: Bad file descriptor\n")


def test_a_closed_standard_error_keeps_errors_out_of_the_output():
    result = ebbtide("runn", before="os.close(2)")
    assert (result.returncode, result.stdout) == (2, "")


def test_ctrl_c_during_the_first_import_is_quiet():
    script = """
import os, signal, sys

# A shell starts its background jobs with this signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

class Interrupter:
    def find_spec(self, name, *_):
        if name not in ("cli", "cli.main"):
            os.kill(os.getpid(), 2)

sys.meta_path.insert(0, Interrupter())
from cli.main import main
sys.exit(main())
"""
    result = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "")


def test_a_password_in_a_flag_shows_in_neither_the_process_list_nor_the_error():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"postgresql://me@server:hunter2@127.0.0.1:{server.getsockname()[1]}/e"
        command = [sys.executable, "-m", "cli", "status", f"--database-url={url}"]
        process = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
        with server.accept()[0]:
            title = " ".join(process.cmdline())
    for text in (title, process.communicate()[1]):
        assert "me@server:***@" in text
        assert "hunter2" not in text
