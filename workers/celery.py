"""Where ``celery -A workers`` looks for the app."""

from workers.engine.app import app

__all__ = ["app"]
