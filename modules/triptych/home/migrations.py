"""The database's schema. Migration N takes it from version N - 1 to N; never change one that was released."""

MIGRATIONS = (
    """
    CREATE TABLE identity (id TEXT NOT NULL);
    INSERT INTO identity VALUES (lower(hex(randomblob(16))));

    CREATE TABLE conversations (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        panel TEXT NOT NULL,
        updated REAL NOT NULL,
        deleted REAL,
        is_indexed INTEGER NOT NULL DEFAULT 0,
        json TEXT NOT NULL
    );
    CREATE INDEX conversations_by_time ON conversations (updated, id, panel, deleted, is_indexed);
    CREATE TABLE turns (id TEXT PRIMARY KEY, conversation TEXT NOT NULL, json TEXT NOT NULL);
    CREATE INDEX turns_by_conversation ON turns (conversation);
    CREATE TABLE tokens (id TEXT PRIMARY KEY, conversation TEXT NOT NULL, json TEXT NOT NULL);
    CREATE INDEX tokens_by_conversation ON tokens (conversation);
    CREATE TABLE transcripts (id TEXT PRIMARY KEY, json TEXT NOT NULL);

    CREATE TABLE files (id TEXT PRIMARY KEY, sha256 TEXT NOT NULL, type TEXT NOT NULL, created REAL NOT NULL);
    CREATE INDEX files_by_content ON files (sha256);
    CREATE TABLE file_uses (file TEXT, conversation TEXT, PRIMARY KEY (file, conversation)) WITHOUT ROWID;
    CREATE INDEX file_uses_by_conversation ON file_uses (conversation);

    CREATE TABLE words (number INTEGER PRIMARY KEY, words TEXT NOT NULL);
    CREATE VIRTUAL TABLE word_index USING fts5 (
        words, content=words, content_rowid=number, tokenize='trigram case_sensitive 1', detail=none, columnsize=0
    );

    CREATE TABLE changes (
        revision INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, id TEXT NOT NULL, UNIQUE (kind, id)
    );
    CREATE TABLE tombstones (kind TEXT, id TEXT, PRIMARY KEY (kind, id)) WITHOUT ROWID;
    CREATE TABLE to_erase (kind TEXT, id TEXT, PRIMARY KEY (kind, id)) WITHOUT ROWID;

    CREATE TABLE presets (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE preferences (key TEXT PRIMARY KEY, json TEXT NOT NULL);
    """,
)
