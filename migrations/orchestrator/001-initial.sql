CREATE TABLE sessions (
    id         TEXT PRIMARY KEY,
    owner      TEXT NOT NULL,
    name       TEXT,
    title      TEXT NOT NULL,
    -- Microseconds, distinct for one owner, so that it also serves as the cursor of a page.
    updated_at INTEGER NOT NULL,
    -- For a conversation that its caller keeps: the digest of what the caller will send next time.
    thread     BLOB,
    -- It has read a third party's text.
    untrusted  INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;
CREATE INDEX sessions_by_use ON sessions (owner, updated_at);
CREATE UNIQUE INDEX sessions_by_name ON sessions (owner, name) WHERE name IS NOT NULL;
CREATE INDEX sessions_by_thread ON sessions (owner, thread) WHERE thread IS NOT NULL;

-- An admitted message, and at last the outcome of its turn.
CREATE TABLE events (
    -- Never used twice: the model keeps such numbers as handles.
    seq             INTEGER PRIMARY KEY AUTOINCREMENT,
    id              TEXT NOT NULL UNIQUE,
    session         TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    owner           TEXT NOT NULL,
    connector       TEXT NOT NULL,
    kind            TEXT NOT NULL,
    client          TEXT,
    project         TEXT,
    workflow        TEXT,
    task            TEXT,
    received_at     INTEGER NOT NULL,
    idempotency_key TEXT,
    -- The digest of the request that used the key.
    request         BLOB,
    thread          BLOB,
    -- NULL while the turn runs.
    status          TEXT,
    instructions    TEXT NOT NULL,
    message         TEXT NOT NULL,
    -- The reply, or why there is none.
    outcome         TEXT,
    -- Set with the outcome. Search finds no message that the protocols did not let in, and none that was imported.
    admitted        INTEGER,
    receipt         TEXT
) STRICT;
CREATE INDEX events_by_session ON events (session);
CREATE INDEX events_running ON events (owner) WHERE status IS NULL;
CREATE UNIQUE INDEX events_by_key ON events (owner, ifnull(client, ''), idempotency_key)
    WHERE idempotency_key IS NOT NULL;

-- The turn journal. Rows are only ever appended.
CREATE TABLE steps (
    event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
    -- 0 for the turn itself. Each task, and each of its child sessions, has another.
    lane  INTEGER NOT NULL,
    place INTEGER NOT NULL,
    -- In microseconds.
    at    INTEGER NOT NULL,
    step  TEXT NOT NULL,
    UNIQUE (event, lane, place)
) STRICT;

-- Indexing for search costs more than the rest of a turn, so ended turns wait here and are indexed in batches.
CREATE TABLE unindexed (event INTEGER PRIMARY KEY) STRICT;
CREATE VIEW searchable AS
    SELECT seq, iif(admitted, message, '') AS message, iif(admitted AND status = 'completed', outcome, '') AS reply FROM events;
CREATE VIRTUAL TABLE search USING fts5 (
    message, reply, content = searchable, content_rowid = seq, tokenize = 'porter unicode61 remove_diacritics 2'
);
INSERT INTO search (search, rank) VALUES ('secure-delete', 1);
CREATE TRIGGER forget_event BEFORE DELETE ON events BEGIN
    INSERT INTO search (search, rowid, message, reply)
        SELECT 'delete', seq, message, reply FROM searchable
        WHERE seq = old.seq AND old.status IS NOT NULL AND seq NOT IN unindexed;
    DELETE FROM unindexed WHERE event = old.seq;
END;

-- An empty selector matches anything.
CREATE TABLE protocols (
    id          TEXT PRIMARY KEY COLLATE NOCASE,
    name        TEXT NOT NULL,
    description TEXT NOT NULL,
    base        INTEGER NOT NULL,
    enabled     INTEGER NOT NULL,
    priority    INTEGER NOT NULL,
    tags        TEXT NOT NULL,
    connector   TEXT NOT NULL,
    kind        TEXT NOT NULL,
    user        TEXT NOT NULL COLLATE NOCASE,
    client      TEXT NOT NULL COLLATE NOCASE,
    project     TEXT NOT NULL COLLATE NOCASE,
    workflow    TEXT NOT NULL,
    task        TEXT NOT NULL COLLATE NOCASE,
    -- All that a turn needs of it.
    body        TEXT NOT NULL
) STRICT;
CREATE INDEX protocols_by_selector ON protocols (user, project, client, task, connector, kind, workflow) WHERE enabled;
CREATE INDEX protocols_base ON protocols (enabled) WHERE base;

-- It outlives the protocol.
CREATE TABLE protocol_history (
    seq      INTEGER PRIMARY KEY,
    protocol TEXT NOT NULL COLLATE NOCASE,
    at       INTEGER NOT NULL,
    actor    TEXT NOT NULL,
    change   TEXT NOT NULL,
    -- The file, where it was added or changed.
    text     TEXT NOT NULL
) STRICT;
CREATE INDEX history_by_protocol ON protocol_history (protocol);

-- What calls handed to the person.
CREATE TABLE files (
    id      TEXT NOT NULL,
    event   INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
    name    TEXT NOT NULL,
    content BLOB NOT NULL,
    UNIQUE (event, id)
) STRICT;
CREATE INDEX files_by_id ON files (id);
