import json
import subprocess
import sys

SCRIPT = r"""
import logging, os
from ebbtide import logs
from ebbtide.settings.environment import from_environment

logs.configure(from_environment(os.environ))
ours = logging.getLogger("workers.drain")
ours.info("evicted %s", "web\n\x1b[2J", extra={"node": "n1", "group": "g1", "deletion": 7})
ours.debug("a step")
logging.getLogger("celery.app.trace").info("Task succeeded")
logging.getLogger("botocore.auth").debug("Signature")
try:
    raise OSError(os.environ["URL"])
except OSError:
    ours.exception("lost %s", os.environ["URL"])
"""


def logged(**variables):
    environ = {f"EBBTIDE_{name.upper()}": value for name, value in variables.items()} | {"URL": "redis://:hunter2@r"}
    return subprocess.run([sys.executable, "-c", SCRIPT], env=environ, capture_output=True, text=True).stderr


def test_a_plain_line_carries_its_context_and_stays_one_line():
    text = logged(v="4")
    first, second, *trace = text.splitlines()
    assert first.endswith(r"INFO    workers.drain: evicted web\n\x1b[2J node=n1 group=g1 deletion=7")
    assert second.endswith("lost redis://:***@r")
    assert trace[-1] == "    OSError: redis://:***@r"


def test_json_lines_carry_the_same():
    first, second = map(json.loads, logged(logging_format="json").splitlines())
    assert (first["node"], first["group"], first["deletion"], first["level"]) == ("n1", "g1", 7, "info")
    assert second["traceback"].endswith("OSError: redis://:***@r")


def test_verbose_logs_show_steps_and_tasks_but_never_an_sdks_debugging():
    text = logged(v="5")
    assert "a step" in text
    assert "Task succeeded" in text
    assert "Signature" not in text


def test_the_threshold_drops_lesser_lines():
    assert "ERROR" in logged(stderrthreshold="ERROR").splitlines()[0]
