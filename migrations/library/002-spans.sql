-- A turn that states what a note said before it was corrected or deleted.
ALTER TABLE records ADD COLUMN outdated INTEGER NOT NULL DEFAULT 0;
CREATE INDEX documents ON records (id) WHERE origin = 'document';
CREATE INDEX shelves_by_owner ON shelves (owner);

-- The stored vectors are an earlier model's, and are being deleted.
ALTER TABLE embedder ADD COLUMN is_stale INTEGER NOT NULL DEFAULT 0;

-- Chunks that belong to no record, and that no search gives. A long text is written, and any text is wiped, in many
-- short transactions, and is listed here meanwhile.
CREATE TABLE spans (
    first      INTEGER PRIMARY KEY,
    chunks     INTEGER NOT NULL,
    owner      TEXT NOT NULL,
    -- The terms of a document's name, which were indexed with its first chunk.
    name_terms TEXT NOT NULL,
    -- Otherwise it is being written.
    is_erased  INTEGER NOT NULL
) STRICT;
CREATE INDEX spans_by_owner ON spans (owner, is_erased);
CREATE INDEX long_spans ON spans (first) WHERE chunks > 64;

-- Words of this owner's are only marked as deleted, and stay in the index until it has been merged.
CREATE TABLE unmerged (n INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL) STRICT;
