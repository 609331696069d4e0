"""Settings as ``EBBTIDE_*`` variables: how a Celery process gets them. A list has one item a line."""

import logging
import os
from collections.abc import Mapping

from ebbtide.settings.declared import Settings
from ebbtide.settings.parsing import FLAGS, FLOWER_LOGIN, PREFIX, read_settings, variable_of
from ebbtide.settings.spellings import write_value

log = logging.getLogger(__name__)


def from_environment(environ: Mapping[str, str]) -> Settings:
    reading = read_settings([], environ)
    for note in reading.notes:
        log.warning("%s", note)
    return reading.settings


def to_environment(settings: Settings) -> dict[str, str]:
    """Every setting, defaults too, so that the result overrides whatever a child would inherit."""
    return {
        variable_of(name): write_value(flag.kind, getattr(settings, name.replace("-", "_")))
        for name, flag in FLAGS.items()
    }


def export(settings: Settings) -> None:
    """Make these the settings of this process's Celery app, and of its children."""
    for variable in [name for name in os.environ if name.startswith(PREFIX) and name != FLOWER_LOGIN]:
        del os.environ[variable]
    os.environ.update(to_environment(settings))
