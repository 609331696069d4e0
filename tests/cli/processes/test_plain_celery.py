import re
import shlex
import sys
from pathlib import Path

from ebbtide.settings.parsing import variable_of
from sandbox.child import free_port
from sandbox.installation import spell_flags

MANUAL = Path(__file__).parents[3] / "docs/deployment.md"


def test_the_manuals_celery_commands_remove_a_node(world, installation, redis_server):
    flags = spell_flags(installation.flags | {"address": f"127.0.0.1:{free_port()}"})
    installation.environment |= {variable_of(name[2:]): value for name, value in (f.split("=", 1) for f in flags)}
    installation.command("db", "upgrade")
    [node] = world.group("a", 1)

    installation.program = (sys.executable, "-m", "celery")
    for command in re.findall(r"^celery (.*)", MANUAL.read_text(), re.MULTILINE):
        installation.start(*shlex.split(command))

    world.until(lambda: installation.states().get(node) == "deleted", "the node to be deleted")
    assert redis_server.password not in installation.logs()
