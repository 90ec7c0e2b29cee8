BEGIN;

-- Each commit that a bench has been run at, whatever came of it.
CREATE TABLE measured (
    device TEXT NOT NULL,
    bench TEXT NOT NULL,
    variant TEXT NOT NULL,
    sha TEXT NOT NULL,
    PRIMARY KEY (device, bench, variant, sha)
) WITHOUT ROWID;

-- The runs of a job's step that are done.
CREATE TABLE turns (name TEXT PRIMARY KEY) WITHOUT ROWID;

-- Measurements that the server is not yet known to have.
CREATE TABLE outbox (
    name TEXT PRIMARY KEY,
    envelope TEXT NOT NULL,
    body BLOB NOT NULL,
    fallback TEXT,
    spooled INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

PRAGMA user_version = 1;

COMMIT;
