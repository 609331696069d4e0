import re
import signal
import sys

import pytest

from sandbox.child import Child
from sandbox.guardian import is_alive
from sandbox.waiting import until

SCRIPT = """
import logging, signal, subprocess, sys, time
from cli.processes import supervisor as module
from ebbtide.errors import EbbtideError

def complain():
    raise EbbtideError("no luck")

def linger():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["sleep", "600"])
    print("lingering", flush=True)
    time.sleep(600)

# The tests may run under nohup, whose wish the supervisor respects.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
module.STOP_GRACE = float(sys.argv[2])
with module.Supervisor() as supervisor:
    supervisor.start(module.Child("the child", globals()[sys.argv[1]]))
    supervisor.watch()
"""


@pytest.fixture
def supervise(tmp_path):
    started = []

    def start(work, grace=600):
        started.append(Child([sys.executable, "-c", SCRIPT, work, str(grace)], tmp_path / "supervisor.log"))
        return started[-1]

    yield start
    for child in started:
        child.kill()


def test_a_child_that_keeps_failing_is_restarted_ever_more_slowly(supervise):
    supervisor = supervise("complain")
    until(lambda: supervisor.output().count("\n") >= 3, "three restarts")
    pauses = re.findall(r"the child ended \(no luck\); starting it again in (\S+)", supervisor.output())
    assert pauses[:3] == ["0.1s", "0.2s", "0.4s"]


@pytest.mark.parametrize(("grace", "signals"), [(0.2, [signal.SIGHUP]), (600, [signal.SIGTERM, signal.SIGINT])])
def test_a_child_that_will_not_stop_is_killed_with_its_own_children(supervise, grace, signals):
    supervisor = supervise("linger", grace)
    supervisor.await_ready(lambda: "lingering" in supervisor.output())
    family = supervisor.family()
    assert len(family) == 3

    for number in signals:
        supervisor.send_signal(number)

    assert supervisor.wait() == 0
    until(lambda: not any(map(is_alive, family)), "the family to be gone")
