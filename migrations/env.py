"""Run by Alembic, on the connection that `migrations.upgrade` hands it."""

from alembic import context

from models.columns import Base

context.configure(connection=context.config.attributes["connection"], target_metadata=Base.metadata)
context.run_migrations()
