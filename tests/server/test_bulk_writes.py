"""Writing many rows at once, which the two databases do in different ways."""

import math

import sqlalchemy as sa

from opwatch.store import bulk

TABLE = sa.Table(
    "written_in_bulk",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("text", sa.Text),
    sa.Column("content", sa.LargeBinary),
    sa.Column("number", sa.Double),
    sa.Column("flag", sa.Boolean),
)
VALUES = [
    ('{"a\\b",\nµ}', b'\0"\\,', 0.1 + 0.2, True),
    ("NULL", b"", math.inf, False),
    ("", b"\xff", 5e-324, None),
    (None, None, None, None),
]


def rows(first_id, values):
    names = TABLE.c.keys()
    return [dict(zip(names, (key, *own), strict=True)) for key, own in enumerate(values, first_id)]


def test_rows_are_added_replaced_and_updated_with_exactly_their_values(database):
    with database.write() as db:

        def stored():
            return [dict(row) for row in db.execute(TABLE.select().order_by("id")).mappings()]

        TABLE.create(db)
        bulk.insert(db, TABLE, rows(1, VALUES))
        assert stored() == rows(1, VALUES)
        bulk.upsert(db, TABLE, rows(3, VALUES))
        assert stored() == rows(1, VALUES[:2] + VALUES)
        bulk.update(db, TABLE, rows(6, VALUES))
        bulk.update(db, TABLE, rows(1, VALUES[-1:]))
        assert stored() == rows(1, [VALUES[-1], VALUES[1], *VALUES[:3], VALUES[0]])
        TABLE.drop(db)
