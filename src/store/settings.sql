PRAGMA journal_mode = WAL;
-- In WAL mode, only FULL syncs at every commit.
PRAGMA synchronous = FULL;
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
PRAGMA journal_size_limit = 8388608;
