"""The Celery workers, which carry out what the loop has stored. `tasks` lists every step."""
