CREATE TABLE tokens (
    -- SHA-256 of the token. A token is 256 random bits, so a slow hash would add nothing.
    digest     BLOB PRIMARY KEY,
    owner      TEXT NOT NULL,
    name       TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    UNIQUE (owner, name)
) STRICT;
