"""Makes the database and the export beside this file, from a simulated project.

Once 0.1 is released they are never made again. Copy this folder for each later release that changes
a stored format. In the checkout's root, run: PYTHONPATH=tests python tests/releases/0.1/make.py
"""

import gzip
import tempfile
from contextlib import closing
from pathlib import Path

from fastapi.testclient import TestClient

from opwatch.server import create_app
from opwatch.services import worker
from opwatch.services.access import tokens
from opwatch.settings import Settings
from opwatch.store.schema import open_database
from support.api import Api
from support.lived_in import exported, live_in

HERE = Path(__file__).parent


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_database(url := f"sqlite:///{folder}/opwatch.db")) as database,
    ):
        with database.write() as db:
            token = tokens.create(db, "tester", "admin")
        app = create_app(Settings(database_url=url), database)
        with TestClient(app, headers={"Authorization": f"Bearer {token}"}) as http:
            api = Api(http, lambda: worker.drain(database))
            live_in(api)
            api.analyse()
            files = {
                "export.jsonl": exported(api),
                "opwatch.db": http.get("/api/v1/backup").content,
            }
    for name, data in files.items():
        (HERE / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))
    (HERE / "token.txt").write_text(f"{token}\n")


if __name__ == "__main__":
    main()
