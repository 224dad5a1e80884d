"""A collection's tables: those of format 1, and the steps from there to the current format."""

import sqlite3

FORMAT = 2

# A row is never reused and its vector never changes: a changed image gets a new one. So a reader
# catches up by loading the rows, and dropping the removals, that follow the last ones it saw.
_TABLES = """
PRAGMA page_size = 16384;
PRAGMA user_version = 1;
CREATE TABLE collection (live, images, last_row, last_removal, relabellings);
INSERT INTO collection VALUES (0, 0, 0, 0, 0);
CREATE TABLE spaces (
    side INTEGER PRIMARY KEY, model TEXT NOT NULL, fingerprint TEXT NOT NULL, dim INTEGER NOT NULL,
    snapshot TEXT, clustered_through INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE previous (model TEXT NOT NULL, fingerprint TEXT NOT NULL);
CREATE TABLE images (
    row INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, metadata TEXT NOT NULL,
    path BLOB, size INTEGER NOT NULL, modified INTEGER NOT NULL, digest BLOB NOT NULL
);
CREATE TABLE uploads (row INTEGER PRIMARY KEY, original BLOB NOT NULL);
CREATE TABLE sketches (row INTEGER PRIMARY KEY, sketch BLOB NOT NULL);
CREATE TABLE fields (row INTEGER, key TEXT, value, PRIMARY KEY (row, key, value)) WITHOUT ROWID;
CREATE INDEX by_value ON fields (key, value);
CREATE TABLE removals (sequence INTEGER PRIMARY KEY, row INTEGER NOT NULL);
CREATE TRIGGER on_insert AFTER INSERT ON images BEGIN
    UPDATE collection SET images = images + 1, last_row = new.row;
END;
CREATE TRIGGER on_delete AFTER DELETE ON images BEGIN
    UPDATE collection SET images = images - 1, last_removal = last_removal + 1;
    INSERT INTO removals SELECT last_removal, old.row FROM collection;
    DELETE FROM uploads WHERE row = old.row;
    DELETE FROM sketches WHERE row = old.row;
    DELETE FROM fields WHERE row = old.row;
END;
"""
# There is room for two models' embeddings: the live ones, and those of a migration.
# `sketches` holds the perceptual hashes.
# What filters compare has no type, so that SQLite never takes "1" for 1.
_SIDE = """
CREATE TABLE vectors{0} (row INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE centroids{0} (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE members{0} (row INTEGER PRIMARY KEY, cluster NOT NULL, score REAL NOT NULL);
CREATE INDEX by_cluster{0} ON members{0} (cluster, score DESC);
CREATE TABLE sizes{0} (cluster INTEGER PRIMARY KEY, size INTEGER NOT NULL);
CREATE TRIGGER on_delete{0} AFTER DELETE ON images BEGIN
    UPDATE sizes{0} SET size = size - 1
    WHERE cluster = (SELECT cluster FROM members{0} WHERE row = old.row);
    DELETE FROM vectors{0} WHERE row = old.row;
    DELETE FROM members{0} WHERE row = old.row;
END;
"""
# `pruned` keeps the metadata of files that have gone, in case they turn up again.
# `commits` has a random token for each recent write. A restored backup lacks the later ones.
_TO_FORMAT_2 = """
ALTER TABLE images ADD COLUMN decoder INTEGER NOT NULL DEFAULT 1;
CREATE INDEX by_path ON images (path);
CREATE INDEX by_digest ON images (digest);
CREATE TABLE pruned (digest BLOB, id TEXT, metadata TEXT NOT NULL, PRIMARY KEY (digest, id));
CREATE TABLE commits (sequence INTEGER PRIMARY KEY, token INTEGER NOT NULL);
INSERT INTO commits VALUES (0, random());
PRAGMA user_version = 2
"""


def create(db: sqlite3.Connection) -> None:
    db.executescript(_TABLES + _SIDE.format(0) + _SIDE.format(1))
    upgrade(db)


def format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def upgrade(db: sqlite3.Connection) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        if format_of(db) == 1:  # unless another process came first
            for statement in _TO_FORMAT_2.split(";"):
                db.execute(statement)
