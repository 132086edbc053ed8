PRAGMA application_id = 1685221488;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE catalog (name TEXT PRIMARY KEY, kind TEXT NOT NULL);
INSERT INTO "catalog" VALUES('chat','stream');
INSERT INTO "catalog" VALUES('job','task');
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, module TEXT NOT NULL, name TEXT NOT NULL, seq BIGINT NOT NULL,
    source TEXT, entry TEXT, status TEXT, reason TEXT
);
CREATE TABLE history (
    name TEXT NOT NULL, seq BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL, source TEXT NOT NULL,
    entry TEXT NOT NULL, PRIMARY KEY (name, seq)
);
INSERT INTO "history" VALUES('chat',1,1.79890952942991757396e+09,'message','"one"');
INSERT INTO "history" VALUES('chat',2,1.7989095294344816208e+09,'run','"call"');
CREATE TABLE hosts (
    id TEXT PRIMARY KEY, state TEXT NOT NULL, lease DOUBLE PRECISION NOT NULL, streams BIGINT NOT NULL,
    declared DOUBLE PRECISION NOT NULL, catalog TEXT NOT NULL
);
CREATE TABLE inbox (name TEXT NOT NULL, position BIGINT NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (name, position));
INSERT INTO "inbox" VALUES('chat',1,'"two"');
CREATE TABLE keys (key TEXT PRIMARY KEY, head TEXT);
INSERT INTO "keys" VALUES('k','slow');
CREATE TABLE message_ids (
    name TEXT NOT NULL, id TEXT NOT NULL, digest BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (name, id)
);
INSERT INTO "message_ids" VALUES('chat','second',4291163371,1.79890952944416189192e+09);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY AUTOINCREMENT, host TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, request TEXT NOT NULL, taken INTEGER NOT NULL,
    answer TEXT
);
CREATE TABLE records (scope TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (scope, key));
INSERT INTO "records" VALUES('chat','state','"calling"');
INSERT INTO "records" VALUES('done','input','"done"');
INSERT INTO "records" VALUES('fail','input','"fail"');
INSERT INTO "records" VALUES('ask','input','"ask"');
INSERT INTO "records" VALUES('done','answers','[]');
INSERT INTO "records" VALUES('done','result','["done",null]');
INSERT INTO "records" VALUES('slow','input','"slow"');
INSERT INTO "records" VALUES('fail','error','Traceback (most recent call last):
  File "/srv/app.py", line 28, in job
    raise RuntimeError("broken")
RuntimeError: broken');
INSERT INTO "records" VALUES('behind','input','"behind"');
INSERT INTO "records" VALUES('ask','answers','[]');
INSERT INTO "records" VALUES('ask','question','"may I?"');
INSERT INTO "records" VALUES('unwanted','input','"unwanted"');
INSERT INTO "records" VALUES('slow','state','"half"');
INSERT INTO "records" VALUES('job-2f99f3fb7c773173','input','"call"');
INSERT INTO "records" VALUES('job-2f99f3fb7c773173','answers','[]');
INSERT INTO "records" VALUES('job-2f99f3fb7c773173','result','["call",null]');
CREATE TABLE reports (host TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, report TEXT NOT NULL);
INSERT INTO "reports" VALUES('old',1.79890952947995352742e+09,'{"reason":"shutdown","seconds":0.002486,"children":[{"label":"stream:chat","outcome":"drained","seconds":0.001998,"stack":null,"name":"chat","started":0.000011,"budget":null},{"label":"stream:slow","outcome":"drained","seconds":0.002397,"stack":null,"name":"slow","started":0.000011,"budget":null}],"at":1798909529.478453}');
CREATE TABLE runs (
    name TEXT PRIMARY KEY, kind TEXT NOT NULL, task TEXT NOT NULL, key TEXT, position BIGINT NOT NULL,
    status TEXT NOT NULL, reason TEXT, updated DOUBLE PRECISION NOT NULL,
    claimable INTEGER NOT NULL, due DOUBLE PRECISION NOT NULL, blocked INTEGER NOT NULL, holder TEXT, pin TEXT,
    owner TEXT, epoch BIGINT NOT NULL, seq BIGINT NOT NULL, pid INTEGER, policy TEXT, wanted TEXT, ending TEXT,
    steps BIGINT NOT NULL, entries BIGINT NOT NULL,
    deferred BIGINT NOT NULL, last_message BIGINT NOT NULL, consumed BIGINT NOT NULL, turn INTEGER NOT NULL,
    failures INTEGER NOT NULL, spent DOUBLE PRECISION NOT NULL, steps_base BIGINT NOT NULL,
    watched DOUBLE PRECISION NOT NULL
);
INSERT INTO "runs" VALUES('chat','stream','chat',NULL,0,'drained','shutdown',1.79890952947807860372e+09,1,0.0,0,NULL,NULL,NULL,2,2,NULL,NULL,NULL,NULL,1,2,1,1,0,2,0,5.75464449993887683376e-02,0,0.0);
INSERT INTO "runs" VALUES('done','task','job',NULL,1,'done',NULL,1.79890952945591068266e+09,0,0.0,0,NULL,NULL,NULL,2,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,9.17973200012056622654e-03,0,0.0);
INSERT INTO "runs" VALUES('fail','task','job',NULL,2,'failed','RuntimeError: broken',1.79890952945950746534e+09,0,0.0,0,NULL,NULL,NULL,2,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,1,1.0450711000885348767e-02,0,0.0);
INSERT INTO "runs" VALUES('ask','task','job',NULL,3,'interrupted','"may I?"',1.7989095294659152031e+09,0,0.0,0,NULL,NULL,NULL,2,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,9.54484599969873670488e-03,0,0.0);
INSERT INTO "runs" VALUES('slow','task','job','k',4,'drained','shutdown',1.79890952947995352742e+09,1,0.0,0,NULL,NULL,NULL,2,1,NULL,NULL,NULL,NULL,1,0,0,0,0,0,0,1.7605082999580190517e-02,0,0.0);
INSERT INTO "runs" VALUES('behind','task','job','k',5,'queued','waits for an earlier run with its key',1.79890952945950746534e+09,0,0.0,1,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,0.0,0,0.0);
INSERT INTO "runs" VALUES('unwanted','task','job','k',6,'cancelled','cancel',1.79890952946669340135e+09,0,0.0,0,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,0.0,0,0.0);
INSERT INTO "runs" VALUES('job-2f99f3fb7c773173','call','job',NULL,7,'done',NULL,1.79890952947375845909e+09,0,0.0,0,NULL,'old/a5fba580/108d4d454ac6',NULL,2,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,4.27788699926168192178e-03,0,0.0);
CREATE INDEX runs_queue ON runs (kind, due, position) WHERE claimable = 1;
CREATE INDEX runs_status ON runs (kind, status, position);
CREATE INDEX runs_position ON runs (position);
CREATE INDEX runs_key ON runs (key, position) WHERE blocked = 1;
CREATE INDEX runs_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_holder ON runs (holder) WHERE holder IS NOT NULL;
CREATE INDEX events_module ON events (module, id);
DELETE FROM "sqlite_sequence";
COMMIT;
