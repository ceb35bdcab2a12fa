-- Format 3. Records are JSON unless noted. A change here needs a new format and a tested migration.
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value BLOB NOT NULL);

-- Submissions and the lab alike. A manifest leads from each path to the hash of its content.
CREATE TABLE IF NOT EXISTS contents (hash TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS trees (digest TEXT PRIMARY KEY, manifest BLOB NOT NULL);

CREATE TABLE IF NOT EXISTS uploads (id TEXT PRIMARY KEY, upload BLOB NOT NULL);
-- What each path held when it was last given.
CREATE TABLE IF NOT EXISTS places (place TEXT PRIMARY KEY, upload TEXT NOT NULL);

-- Of students, the solution and its variants alike. `outcomes` is MessagePack.
CREATE TABLE IF NOT EXISTS observations (digest TEXT PRIMARY KEY, key TEXT NOT NULL, outcomes BLOB NOT NULL);
-- A result counts only while its `key` is the snapshot's. `redo` asks the next run for another. `figures` is MessagePack.
CREATE TABLE IF NOT EXISTS results (
    digest TEXT PRIMARY KEY, key TEXT NOT NULL, redo INTEGER NOT NULL, stamp TEXT NOT NULL,
    result BLOB NOT NULL, figures BLOB NOT NULL
);
-- Every tree that `explain` has searched, with what it proved. They count while their `key` is the snapshot's.
CREATE TABLE IF NOT EXISTS fixes (digest TEXT PRIMARY KEY, key TEXT NOT NULL, fixes BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS behaviours (id INTEGER PRIMARY KEY, check_id TEXT NOT NULL, behaviour BLOB NOT NULL);

CREATE TABLE IF NOT EXISTS rulings (
    behaviour INTEGER PRIMARY KEY REFERENCES behaviours, group_id TEXT NOT NULL,
    share REAL NOT NULL, reason TEXT NOT NULL
);
-- The work that each ruling has applied to. It keeps the ruling when a change of the lab gives it another behaviour.
CREATE TABLE IF NOT EXISTS ruled (
    work TEXT NOT NULL, check_id TEXT NOT NULL, behaviour INTEGER NOT NULL REFERENCES rulings,
    PRIMARY KEY (work, check_id)
);
-- `comments` lists ids. Their costs come off `points`.
CREATE TABLE IF NOT EXISTS overrides (
    student TEXT NOT NULL, check_id TEXT NOT NULL, points REAL NOT NULL, reason TEXT NOT NULL, work TEXT NOT NULL,
    replaced REAL, comments BLOB NOT NULL DEFAULT '[]', PRIMARY KEY (student, check_id)
);
CREATE TABLE IF NOT EXISTS comments (
    id INTEGER PRIMARY KEY AUTOINCREMENT, check_id TEXT NOT NULL, text TEXT NOT NULL, cost REAL NOT NULL
);
CREATE TABLE IF NOT EXISTS extensions (student TEXT PRIMARY KEY, days REAL NOT NULL, reason TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS accepted (
    work TEXT NOT NULL, group_id TEXT NOT NULL, acceptance BLOB NOT NULL, PRIMARY KEY (work, group_id)
);
-- `hold` is a JSON Hold, which is matched by its kind and arguments.
CREATE TABLE IF NOT EXISTS clearances (student TEXT NOT NULL, work TEXT NOT NULL, hold TEXT NOT NULL);
-- `uploads` lists the ids of those that were set aside with the student.
CREATE TABLE IF NOT EXISTS removals (student TEXT NOT NULL, roll TEXT NOT NULL, uploads BLOB NOT NULL);

-- What has gone to Moodle.
CREATE TABLE IF NOT EXISTS sent (student TEXT PRIMARY KEY, sent BLOB NOT NULL);

-- Each student's marks as the log last saw them. Marks themselves are derived when read.
CREATE TABLE IF NOT EXISTS logged (student TEXT PRIMARY KEY, points BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS log (
    id INTEGER PRIMARY KEY, at TEXT NOT NULL, who TEXT NOT NULL, student TEXT NOT NULL, roll TEXT NOT NULL,
    check_id TEXT NOT NULL, before REAL, after REAL, why TEXT NOT NULL, about TEXT NOT NULL DEFAULT ''
);
CREATE TRIGGER IF NOT EXISTS log_is_not_edited BEFORE UPDATE ON log
    BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;
CREATE TRIGGER IF NOT EXISTS log_is_not_cut BEFORE DELETE ON log
    BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

PRAGMA user_version = 3;
