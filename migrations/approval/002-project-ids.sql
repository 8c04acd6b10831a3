-- The effects whose change to a note is in the audit, so that reporting one again adds no second record.
CREATE TABLE reported (
    owner  TEXT NOT NULL,
    effect TEXT NOT NULL,
    at     INTEGER NOT NULL,
    PRIMARY KEY (owner, effect)
) STRICT, WITHOUT ROWID;
