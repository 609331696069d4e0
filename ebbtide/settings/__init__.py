"""Every setting, declared once: a field is a flag and an ``EBBTIDE_*`` variable."""

from ebbtide.settings.declared import Settings

__all__ = ["Settings"]
