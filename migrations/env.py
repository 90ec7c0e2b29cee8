"""Runs migrations on the connection that `opwatch.store.schema` hands over, in its transaction."""

from alembic import context

from opwatch.store.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    transactional_ddl=True,
    # SQLite alters a table by copying it.
    render_as_batch=True,
    user_module_prefix="",
    render_item=lambda kind, item, _: (
        "sa.DateTime()" if kind == "type" and type(item).__name__ == "UtcTime" else False
    ),
)
with context.begin_transaction():
    context.run_migrations()
