"""Alembic runs this file. The caller's connection is already in a writing transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
