PRAGMA application_id = 1685221488;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE catalog (name TEXT PRIMARY KEY, kind TEXT NOT NULL);
INSERT INTO "catalog" VALUES('once','command');
INSERT INTO "catalog" VALUES('tools','server');
INSERT INTO "catalog" VALUES('chat','stream');
INSERT INTO "catalog" VALUES('job','task');
INSERT INTO "catalog" VALUES('flaky','task');
INSERT INTO "catalog" VALUES('blocked','task');
INSERT INTO "catalog" VALUES('sweep','maintenance');
INSERT INTO "catalog" VALUES('ping','operation');
INSERT INTO "catalog" VALUES('audit','module');
INSERT INTO "catalog" VALUES('agent','task');
CREATE TABLE counts (kind TEXT NOT NULL, status TEXT NOT NULL, n BIGINT NOT NULL, PRIMARY KEY (kind, status)) WITHOUT ROWID;
INSERT INTO "counts" VALUES('call','done',1);
INSERT INTO "counts" VALUES('call','queued',0);
INSERT INTO "counts" VALUES('call','running',0);
INSERT INTO "counts" VALUES('operation','done',1);
INSERT INTO "counts" VALUES('operation','queued',0);
INSERT INTO "counts" VALUES('operation','running',0);
INSERT INTO "counts" VALUES('task','backoff',1);
INSERT INTO "counts" VALUES('task','cancelled',1);
INSERT INTO "counts" VALUES('task','done',2);
INSERT INTO "counts" VALUES('task','drained',1);
INSERT INTO "counts" VALUES('task','draining',1);
INSERT INTO "counts" VALUES('task','failed',1);
INSERT INTO "counts" VALUES('task','interrupted',2);
INSERT INTO "counts" VALUES('task','killed',1);
INSERT INTO "counts" VALUES('task','paused',1);
INSERT INTO "counts" VALUES('task','queued',1);
INSERT INTO "counts" VALUES('task','running',1);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, module TEXT NOT NULL, name TEXT NOT NULL, seq BIGINT NOT NULL,
    source TEXT, entry TEXT, status TEXT, reason TEXT
);
CREATE TABLE history (
    name TEXT NOT NULL, seq BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL, source TEXT NOT NULL,
    entry TEXT NOT NULL, PRIMARY KEY (name, seq)
);
INSERT INTO "history" VALUES('turn1',1,1.79933354186454558375e+09,'run','{"node":"draft","update":{"log":["drafted"]}}');
INSERT INTO "history" VALUES('turn1',2,1.79933354197916054728e+09,'run','{"node":"approve","update":{"log":["yes"]}}');
INSERT INTO "history" VALUES('turn2',1,1.79933354208456730842e+09,'run','{"node":"draft","update":{"log":["drafted"]}}');
INSERT INTO "history" VALUES('chat',1,1.79933354219179224972e+09,'message','"one"');
INSERT INTO "history" VALUES('chat',2,1.79933354221011471748e+09,'run','"call"');
CREATE TABLE hosts (
    id TEXT PRIMARY KEY, state TEXT NOT NULL, lease DOUBLE PRECISION NOT NULL, streams BIGINT NOT NULL,
    declared DOUBLE PRECISION NOT NULL, catalog TEXT NOT NULL
);
INSERT INTO "hosts" VALUES('alpha/f7105c52/33bf008ffca4','running',1.00000000179933350402e+18,2925435279,1.79933354588089895243e+09,'{"once":"command","tools":"server","chat":"stream","job":"task","flaky":"task","blocked":"task","sweep":"maintenance","ping":"operation","audit":"module","agent":"task"}');
CREATE TABLE inbox (name TEXT NOT NULL, position BIGINT NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (name, position));
INSERT INTO "inbox" VALUES('chat',1,'"two"');
CREATE TABLE keys (key TEXT PRIMARY KEY, head TEXT);
INSERT INTO "keys" VALUES('k','fail');
INSERT INTO "keys" VALUES('ada','turn2');
CREATE TABLE message_ids (
    name TEXT NOT NULL, id TEXT NOT NULL, digest BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (name, id)
);
INSERT INTO "message_ids" VALUES('chat','second',4291163371,1.79933354221967172622e+09);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY AUTOINCREMENT, host TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, request TEXT NOT NULL, taken INTEGER NOT NULL,
    answer TEXT
);
CREATE TABLE records (scope TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (scope, key));
INSERT INTO "records" VALUES('sweep','state','"swept"');
INSERT INTO "records" VALUES('sweep','answers','[]');
INSERT INTO "records" VALUES('sweep','result','null');
INSERT INTO "records" VALUES('done','input','"done"');
INSERT INTO "records" VALUES('done','answers','[]');
INSERT INTO "records" VALUES('done','result','["done",null]');
INSERT INTO "records" VALUES('job-c2d206feab061131','input','"call"');
INSERT INTO "records" VALUES('job-c2d206feab061131','answers','[]');
INSERT INTO "records" VALUES('job-c2d206feab061131','result','["call",null]');
INSERT INTO "records" VALUES('ping-61a3d17fd7822d80','input','null');
INSERT INTO "records" VALUES('ping-61a3d17fd7822d80','answers','[]');
INSERT INTO "records" VALUES('ping-61a3d17fd7822d80','result','"pong"');
INSERT INTO "records" VALUES('fail','input','"fail"');
INSERT INTO "records" VALUES('behind','input','"behind"');
INSERT INTO "records" VALUES('unwanted','input','"unwanted"');
INSERT INTO "records" VALUES('ask','input','"ask"');
INSERT INTO "records" VALUES('fail','error','Traceback (most recent call last):
  File "/srv/app/app.py", line 38, in job
    raise RuntimeError("broken")
RuntimeError: broken');
INSERT INTO "records" VALUES('ask','answers','[]');
INSERT INTO "records" VALUES('ask','question','"may I?"');
INSERT INTO "records" VALUES('turn1','input','{"log":["first"]}');
INSERT INTO "records" VALUES('once','answers','[]');
INSERT INTO "records" VALUES('once','result','0');
INSERT INTO "records" VALUES('turn1','graph-mark','9b1956f47a01634fd4bfbc592a3a3c5e');
INSERT INTO "records" VALUES('turn1','graph-questions','{"open":{"question":"send it?","id":"e430652bbb0ab73b86ec267cc028b4a5","askers":[["","1f20aa9f-1749-679d-8001-3a6ded8059eb","b0829129-0617-65e8-77fe-78e18c2c17f0",0]]},"answered":{},"passed":[]}');
INSERT INTO "records" VALUES('turn1','state','{"log":["first","drafted","yes"]}');
INSERT INTO "records" VALUES('graph/agent','"ada""checkpoints""""1f20aa9f-16fc-6da5-bfff-e70e614028b2"','{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjoyMS44MjkzMzkrMDA6MDCiaWTZJDFmMjBhYTlmLTE2ZmMtNmRhNS1iZmZmLWU3MGU2MTQwMjhiMq5jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4GpX19zdGFydF9fAa12ZXJzaW9uc19zZWVugalfX2lucHV0X1+AsHVwZGF0ZWRfY2hhbm5lbHORqV9fc3RhcnRfXw=="],"metadata":["msgpack","hKZzb3VyY2WlaW5wdXSkc3RlcP+ncGFyZW50c4CtZHJhaW5wb29sX3J1btkgOWIxOTU2ZjQ3YTAxNjM0ZmQ0YmZiYzU5MmEzYTNjNWU="],"parent":null,"values":{"__start__":{"type":"msgpack","data":"gaNsb2eRpWZpcnN0"}}}');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-16fc-6da5-bfff-e70e614028b2""6971bbba-02a6-86eb-a65c-5027236cda35""0"','["~__pregel_pull, __start__","log",["msgpack","kaVmaXJzdA=="]]');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-16fc-6da5-bfff-e70e614028b2""6971bbba-02a6-86eb-a65c-5027236cda35""1"','["~__pregel_pull, __start__","branch:to:draft",["null",""]]');
INSERT INTO "records" VALUES('graph/agent','"ada""checkpoints""""1f20aa9f-171f-6415-8000-828b6479764c"','{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjoyMS44NDM0MzIrMDA6MDCiaWTZJDFmMjBhYTlmLTE3MWYtNjQxNS04MDAwLTgyOGI2NDc5NzY0Y65jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4OpX19zdGFydF9fAqNsb2cCr2JyYW5jaDp0bzpkcmFmdAKtdmVyc2lvbnNfc2VlboKpX19pbnB1dF9fgKlfX3N0YXJ0X1+BqV9fc3RhcnRfXwGwdXBkYXRlZF9jaGFubmVsc5KvYnJhbmNoOnRvOmRyYWZ0o2xvZw=="],"metadata":["msgpack","hKZzb3VyY2WkbG9vcKRzdGVwAKdwYXJlbnRzgK1kcmFpbnBvb2xfcnVu2SA5YjE5NTZmNDdhMDE2MzRmZDRiZmJjNTkyYTNhM2M1ZQ=="],"parent":"1f20aa9f-16fc-6da5-bfff-e70e614028b2","values":{"log":{"type":"msgpack","data":"kaVmaXJzdA=="},"branch:to:draft":{"type":"null","data":""}}}');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-171f-6415-8000-828b6479764c""0c0ab683-a69c-d78b-50ab-c99fdee55f74""0"','["~__pregel_pull, draft","log",["msgpack","kadkcmFmdGVk"]]');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-171f-6415-8000-828b6479764c""0c0ab683-a69c-d78b-50ab-c99fdee55f74""1"','["~__pregel_pull, draft","branch:to:approve",["null",""]]');
INSERT INTO "records" VALUES('graph/agent','"ada""checkpoints""""1f20aa9f-1749-679d-8001-3a6ded8059eb"','{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjoyMS44NjA3MzMrMDA6MDCiaWTZJDFmMjBhYTlmLTE3NDktNjc5ZC04MDAxLTNhNmRlZDgwNTllYq5jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4SpX19zdGFydF9fAqNsb2cDr2JyYW5jaDp0bzpkcmFmdAOxYnJhbmNoOnRvOmFwcHJvdmUDrXZlcnNpb25zX3NlZW6DqV9faW5wdXRfX4CpX19zdGFydF9fgalfX3N0YXJ0X18BpWRyYWZ0ga9icmFuY2g6dG86ZHJhZnQCsHVwZGF0ZWRfY2hhbm5lbHOSsWJyYW5jaDp0bzphcHByb3Zlo2xvZw=="],"metadata":["msgpack","hKZzb3VyY2WkbG9vcKRzdGVwAadwYXJlbnRzgK1kcmFpbnBvb2xfcnVu2SA5YjE5NTZmNDdhMDE2MzRmZDRiZmJjNTkyYTNhM2M1ZQ=="],"parent":"1f20aa9f-171f-6415-8000-828b6479764c","values":{"log":{"type":"msgpack","data":"kqVmaXJzdKdkcmFmdGVk"},"branch:to:approve":{"type":"null","data":""}}}');
INSERT INTO "records" VALUES('turn1','answers','[]');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-1749-679d-8001-3a6ded8059eb""b0829129-0617-65e8-77fe-78e18c2c17f0""-3"','["~__pregel_pull, approve","__interrupt__",["msgpack","kcdhApOvbGFuZ2dyYXBoLnR5cGVzqUludGVycnVwdIOldmFsdWWoc2VuZCBpdD+iaWTZIGU0MzA2NTJiYmIwYWI3M2I4NmVjMjY3Y2MwMjhiNGE1r3Jlc3BvbnNlX3NjaGVtYcA="]]');
INSERT INTO "records" VALUES('turn1','question','"send it?"');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-1749-679d-8001-3a6ded8059eb""b0829129-0617-65e8-77fe-78e18c2c17f0""-4"','["~__pregel_pull, approve","__resume__",["msgpack","kaN5ZXM="]]');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-1749-679d-8001-3a6ded8059eb""b0829129-0617-65e8-77fe-78e18c2c17f0""1"','["~__pregel_pull, approve","log",["msgpack","kaN5ZXM="]]');
INSERT INTO "records" VALUES('graph/agent','"ada""checkpoints""""1f20aa9f-1861-6138-8002-5b4d639cb768"','{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjoyMS45NzQwODkrMDA6MDCiaWTZJDFmMjBhYTlmLTE4NjEtNjEzOC04MDAyLTViNGQ2MzljYjc2OK5jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4SpX19zdGFydF9fAqNsb2cEr2JyYW5jaDp0bzpkcmFmdAOxYnJhbmNoOnRvOmFwcHJvdmUErXZlcnNpb25zX3NlZW6FqV9faW5wdXRfX4CpX19zdGFydF9fgalfX3N0YXJ0X18BpWRyYWZ0ga9icmFuY2g6dG86ZHJhZnQCrV9faW50ZXJydXB0X1+Eo2xvZwOpX19zdGFydF9fAq9icmFuY2g6dG86ZHJhZnQDsWJyYW5jaDp0bzphcHByb3ZlA6dhcHByb3ZlgbFicmFuY2g6dG86YXBwcm92ZQOwdXBkYXRlZF9jaGFubmVsc5GjbG9n"],"metadata":["msgpack","hKZzb3VyY2WkbG9vcKRzdGVwAqdwYXJlbnRzgK1kcmFpbnBvb2xfcnVu2SA5YjE5NTZmNDdhMDE2MzRmZDRiZmJjNTkyYTNhM2M1ZQ=="],"parent":"1f20aa9f-1749-679d-8001-3a6ded8059eb","values":{"log":{"type":"msgpack","data":"k6VmaXJzdKdkcmFmdGVko3llcw=="}}}');
INSERT INTO "records" VALUES('turn1','result','{"log":["first","drafted","yes"]}');
INSERT INTO "records" VALUES('turn2','input','{"log":["second"]}');
INSERT INTO "records" VALUES('turn2','graph-mark','8c24fe1b2adc778b155574e4befa3066');
INSERT INTO "records" VALUES('turn2','graph-questions','{"open":{"question":"send it?","id":"6ebc1991099aef34b9d72c7d42e71101","askers":[["","1f20aa9f-1964-63c3-8005-119b92e8fc70","f57d6af0-b3fa-1d82-2239-1757b4c5c458",0]]},"answered":{},"passed":[]}');
INSERT INTO "records" VALUES('turn2','state','{"log":["first","drafted","yes","second","drafted"]}');
INSERT INTO "records" VALUES('graph/agent','"ada""checkpoints""""1f20aa9f-1931-63b8-8003-48197b49ad93"','{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjoyMi4wNjA0NzkrMDA6MDCiaWTZJDFmMjBhYTlmLTE5MzEtNjNiOC04MDAzLTQ4MTk3YjQ5YWQ5M65jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4SpX19zdGFydF9fBaNsb2cEr2JyYW5jaDp0bzpkcmFmdAOxYnJhbmNoOnRvOmFwcHJvdmUErXZlcnNpb25zX3NlZW6FqV9faW5wdXRfX4CpX19zdGFydF9fgalfX3N0YXJ0X18BpWRyYWZ0ga9icmFuY2g6dG86ZHJhZnQCrV9faW50ZXJydXB0X1+Eo2xvZwOpX19zdGFydF9fAq9icmFuY2g6dG86ZHJhZnQDsWJyYW5jaDp0bzphcHByb3ZlA6dhcHByb3ZlgbFicmFuY2g6dG86YXBwcm92ZQOwdXBkYXRlZF9jaGFubmVsc5GpX19zdGFydF9f"],"metadata":["msgpack","hKZzb3VyY2WlaW5wdXSkc3RlcAOncGFyZW50c4CtZHJhaW5wb29sX3J1btkgOGMyNGZlMWIyYWRjNzc4YjE1NTU3NGU0YmVmYTMwNjY="],"parent":"1f20aa9f-1861-6138-8002-5b4d639cb768","values":{"log":{"type":"msgpack","data":"k6VmaXJzdKdkcmFmdGVko3llcw=="},"__start__":{"type":"msgpack","data":"gaNsb2eRpnNlY29uZA=="}}}');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-1931-63b8-8003-48197b49ad93""54c26cdb-76b9-7f75-3415-51c01831dfde""0"','["~__pregel_pull, __start__","log",["msgpack","kaZzZWNvbmQ="]]');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-1931-63b8-8003-48197b49ad93""54c26cdb-76b9-7f75-3415-51c01831dfde""1"','["~__pregel_pull, __start__","branch:to:draft",["null",""]]');
INSERT INTO "records" VALUES('graph/agent','"ada""checkpoints""""1f20aa9f-1945-60ad-8004-983950364f1d"','{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjoyMi4wNjg2MzArMDA6MDCiaWTZJDFmMjBhYTlmLTE5NDUtNjBhZC04MDA0LTk4Mzk1MDM2NGYxZK5jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4SpX19zdGFydF9fBqNsb2cGr2JyYW5jaDp0bzpkcmFmdAaxYnJhbmNoOnRvOmFwcHJvdmUErXZlcnNpb25zX3NlZW6FqV9faW5wdXRfX4CpX19zdGFydF9fgalfX3N0YXJ0X18FpWRyYWZ0ga9icmFuY2g6dG86ZHJhZnQCrV9faW50ZXJydXB0X1+Eo2xvZwOpX19zdGFydF9fAq9icmFuY2g6dG86ZHJhZnQDsWJyYW5jaDp0bzphcHByb3ZlA6dhcHByb3ZlgbFicmFuY2g6dG86YXBwcm92ZQOwdXBkYXRlZF9jaGFubmVsc5KvYnJhbmNoOnRvOmRyYWZ0o2xvZw=="],"metadata":["msgpack","hKZzb3VyY2WkbG9vcKRzdGVwBKdwYXJlbnRzgK1kcmFpbnBvb2xfcnVu2SA4YzI0ZmUxYjJhZGM3NzhiMTU1NTc0ZTRiZWZhMzA2Ng=="],"parent":"1f20aa9f-1931-63b8-8003-48197b49ad93","values":{"log":{"type":"msgpack","data":"lKVmaXJzdKdkcmFmdGVko3llc6ZzZWNvbmQ="},"branch:to:draft":{"type":"null","data":""}}}');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-1945-60ad-8004-983950364f1d""2ce7f939-8a55-6cda-8afd-c4983f384b3c""0"','["~__pregel_pull, draft","log",["msgpack","kadkcmFmdGVk"]]');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-1945-60ad-8004-983950364f1d""2ce7f939-8a55-6cda-8afd-c4983f384b3c""1"','["~__pregel_pull, draft","branch:to:approve",["null",""]]');
INSERT INTO "records" VALUES('graph/agent','"ada""checkpoints""""1f20aa9f-1964-63c3-8005-119b92e8fc70"','{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjoyMi4wODE0MDkrMDA6MDCiaWTZJDFmMjBhYTlmLTE5NjQtNjNjMy04MDA1LTExOWI5MmU4ZmM3MK5jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4SpX19zdGFydF9fBqNsb2cHr2JyYW5jaDp0bzpkcmFmdAexYnJhbmNoOnRvOmFwcHJvdmUHrXZlcnNpb25zX3NlZW6FqV9faW5wdXRfX4CpX19zdGFydF9fgalfX3N0YXJ0X18FpWRyYWZ0ga9icmFuY2g6dG86ZHJhZnQGrV9faW50ZXJydXB0X1+Eo2xvZwOpX19zdGFydF9fAq9icmFuY2g6dG86ZHJhZnQDsWJyYW5jaDp0bzphcHByb3ZlA6dhcHByb3ZlgbFicmFuY2g6dG86YXBwcm92ZQOwdXBkYXRlZF9jaGFubmVsc5KxYnJhbmNoOnRvOmFwcHJvdmWjbG9n"],"metadata":["msgpack","hKZzb3VyY2WkbG9vcKRzdGVwBadwYXJlbnRzgK1kcmFpbnBvb2xfcnVu2SA4YzI0ZmUxYjJhZGM3NzhiMTU1NTc0ZTRiZWZhMzA2Ng=="],"parent":"1f20aa9f-1945-60ad-8004-983950364f1d","values":{"log":{"type":"msgpack","data":"laVmaXJzdKdkcmFmdGVko3llc6ZzZWNvbmSnZHJhZnRlZA=="},"branch:to:approve":{"type":"null","data":""}}}');
INSERT INTO "records" VALUES('turn2','answers','[]');
INSERT INTO "records" VALUES('graph/agent','"ada""writes""""1f20aa9f-1964-63c3-8005-119b92e8fc70""f57d6af0-b3fa-1d82-2239-1757b4c5c458""-3"','["~__pregel_pull, approve","__interrupt__",["msgpack","kcdhApOvbGFuZ2dyYXBoLnR5cGVzqUludGVycnVwdIOldmFsdWWoc2VuZCBpdD+iaWTZIDZlYmMxOTkxMDk5YWVmMzRiOWQ3MmM3ZDQyZTcxMTAxr3Jlc3BvbnNlX3NjaGVtYcA="]]');
INSERT INTO "records" VALUES('turn2','question','"send it?"');
INSERT INTO "records" VALUES('paused','input','"slow"');
INSERT INTO "records" VALUES('paused','state','"half"');
INSERT INTO "records" VALUES('chat','state','"calling"');
INSERT INTO "records" VALUES('slow','input','"slow"');
INSERT INTO "records" VALUES('slow','state','"half"');
INSERT INTO "records" VALUES('running','input','"blocking"');
INSERT INTO "records" VALUES('running','state','"half"');
INSERT INTO "records" VALUES('draining','input','"blocking"');
INSERT INTO "records" VALUES('draining','state','"half"');
INSERT INTO "records" VALUES('killed','input','null');
INSERT INTO "records" VALUES('backoff','input','null');
INSERT INTO "records" VALUES('backoff','error','Traceback (most recent call last):
  File "/srv/app/app.py", line 52, in flaky
    raise RuntimeError("not yet")
RuntimeError: not yet');
CREATE TABLE reports (host TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, report TEXT NOT NULL);
INSERT INTO "reports" VALUES('alpha',1.79933354225328326226e+09,'{"reason":"shutdown","seconds":0.024513,"children":[{"label":"event loop","outcome":"drained","seconds":0.000359,"stack":null,"name":"audit","started":0.002853,"budget":null},{"label":"module:audit","outcome":"drained","seconds":0.002888,"stack":null,"name":"audit","started":0.003224,"budget":null},{"label":"server:tools","outcome":"drained","seconds":0.021217,"stack":null,"name":"tools","started":0.003224,"budget":null},{"label":"stream:chat","outcome":"drained","seconds":0.002824,"stack":null,"name":"chat","started":0.000015,"budget":null}],"at":1799333542.2524073}');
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
INSERT INTO "runs" VALUES('once','command','once',NULL,0,'done',NULL,1.79933354179798913e+09,0,0.0,0,NULL,NULL,NULL,2,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,3.30492210000102204503e-01,0,0.0);
INSERT INTO "runs" VALUES('tools','server','tools',NULL,0,'running',NULL,1.79933354588089895243e+09,0,0.0,0,NULL,NULL,'alpha/f7105c52/33bf008ffca4',3,0,45,'[[null,null,false],null]',NULL,NULL,0,0,0,0,0,0,0,8.3169603699980143574e-01,0,0.0);
INSERT INTO "runs" VALUES('chat','stream','chat',NULL,0,'drained','SIGTERM',1.79933354793230700498e+09,1,0.0,0,NULL,NULL,NULL,4,0,NULL,NULL,NULL,NULL,1,2,1,1,0,2,0,2.76742899500004568835e+00,0,0.0);
INSERT INTO "runs" VALUES('sweep','maintenance','sweep',NULL,0,'queued','waits for its next pass',1.79933354154251122468e+09,1,1.79933714154251122481e+09,0,NULL,NULL,NULL,2,2,NULL,NULL,NULL,NULL,1,0,0,0,0,0,0,4.67406080001637747045e-02,0,0.0);
INSERT INTO "runs" VALUES('audit','module','audit',NULL,0,'running',NULL,1.79933354588089895243e+09,0,0.0,0,NULL,NULL,'alpha/f7105c52/33bf008ffca4',3,46,41,'[[null,null,false],null]',NULL,NULL,0,0,0,0,0,0,0,8.13620033000006515067e-01,0,0.0);
INSERT INTO "runs" VALUES('done','task','job',NULL,1,'done',NULL,1.7993335415631897449e+09,0,0.0,0,NULL,NULL,NULL,2,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,2.27107700002306955866e-02,0,0.0);
INSERT INTO "runs" VALUES('job-c2d206feab061131','call','job',NULL,2,'done',NULL,1.79933354160048198698e+09,0,0.0,0,NULL,'alpha/f7105c52/fcd9a250061e',NULL,2,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,2.44542330001422669738e-02,0,0.0);
INSERT INTO "runs" VALUES('ping-61a3d17fd7822d80','operation','ping',NULL,3,'done',NULL,1.79933354163719105723e+09,0,0.0,0,NULL,'alpha/f7105c52/fcd9a250061e',NULL,2,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,2.0916802000101597514e-02,0,0.0);
INSERT INTO "runs" VALUES('fail','task','job','k',4,'failed','RuntimeError: broken',1.79933354170047092438e+09,0,0.0,0,NULL,NULL,NULL,2,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,1,4.77417920001244056038e-02,0,0.0);
INSERT INTO "runs" VALUES('behind','task','job','k',5,'queued','waits for an earlier run with its key',1.79933354164874506004e+09,0,0.0,1,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,0.0,0,0.0);
INSERT INTO "runs" VALUES('unwanted','task','job','k',6,'cancelled','cancel',1.79933354166437506674e+09,0,0.0,0,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,0.0,0,0.0);
INSERT INTO "runs" VALUES('ask','task','job',NULL,7,'interrupted','"may I?"',1.79933354172066187854e+09,0,0.0,0,NULL,NULL,NULL,2,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,1.90582119998907728586e-02,0,0.0);
INSERT INTO "runs" VALUES('turn1','task','agent','ada',8,'done',NULL,1.79933354199384331704e+09,0,0.0,0,NULL,NULL,NULL,4,9,NULL,NULL,NULL,NULL,2,2,0,0,0,0,0,6.85637970000243512913e-02,1,0.0);
INSERT INTO "runs" VALUES('turn2','task','agent','ada',9,'interrupted','"send it?"',1.79933354211264157291e+09,0,0.0,0,NULL,NULL,NULL,2,6,NULL,NULL,NULL,NULL,1,1,0,0,0,0,0,9.45136290001755696721e-02,0,0.0);
INSERT INTO "runs" VALUES('paused','task','job',NULL,10,'paused','shutdown',1.79933354217601299291e+09,0,0.0,0,NULL,NULL,NULL,2,1,NULL,NULL,NULL,NULL,1,0,0,0,0,0,0,3.66458829998919100034e-02,0,0.0);
INSERT INTO "runs" VALUES('slow','task','job',NULL,11,'drained','SIGTERM',1.79933354793230700498e+09,1,0.0,0,NULL,NULL,NULL,2,1,NULL,NULL,NULL,NULL,1,0,0,0,0,0,0,1.98158951100003832834e+00,0,0.0);
INSERT INTO "runs" VALUES('running','task','job',NULL,12,'running',NULL,1.79933354598976254462e+09,0,0.0,0,NULL,NULL,'alpha/f7105c52/33bf008ffca4',1,1,49,'[[null,null,false],null]',NULL,NULL,1,0,0,0,0,0,0,0.0,0,0.0);
INSERT INTO "runs" VALUES('draining','task','job',NULL,13,'draining','shutdown',1.79933354790235853189e+09,0,0.0,0,NULL,NULL,'alpha/f7105c52/33bf008ffca4',1,1,51,'[[null,null,false],null]','pause',NULL,1,0,0,0,0,0,0,0.0,0,0.0);
INSERT INTO "runs" VALUES('killed','task','blocked',NULL,14,'killed','SIGTERM',1.79933354803221654894e+09,1,0.0,0,NULL,NULL,NULL,2,0,NULL,NULL,NULL,NULL,0,0,0,0,0,0,0,1.94112705399993501487e+00,0,0.0);
INSERT INTO "runs" VALUES('backoff','task','flaky',NULL,15,'backoff','RuntimeError: not yet',1.79933354779388713839e+09,1,1.79933354939388704296e+09,0,NULL,NULL,NULL,10,1,NULL,NULL,NULL,NULL,0,0,0,0,0,0,5,1.39967820000038045691e-01,0,0.0);
CREATE INDEX runs_queue ON runs (kind, due, position) WHERE claimable = 1;
CREATE INDEX runs_status ON runs (kind, status, position);
CREATE INDEX runs_position ON runs (position);
CREATE INDEX runs_key ON runs (key, position) WHERE blocked = 1;
CREATE INDEX runs_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_holder ON runs (holder) WHERE holder IS NOT NULL;
CREATE INDEX events_module ON events (module, id);
CREATE TRIGGER count_new AFTER INSERT ON runs WHEN new.kind = 'task' OR new.kind = 'call' OR new.kind = 'operation' BEGIN INSERT INTO counts VALUES (new.kind, new.status, 1) ON CONFLICT (kind, status) DO UPDATE SET n = n + 1; END;
CREATE TRIGGER count_change AFTER UPDATE OF status ON runs WHEN new.kind = 'task' OR new.kind = 'call' OR new.kind = 'operation' BEGIN UPDATE counts SET n = n - 1 WHERE kind = old.kind AND status = old.status; INSERT INTO counts VALUES (new.kind, new.status, 1) ON CONFLICT (kind, status) DO UPDATE SET n = n + 1; END;
CREATE TRIGGER count_gone AFTER DELETE ON runs WHEN old.kind = 'task' OR old.kind = 'call' OR old.kind = 'operation' BEGIN UPDATE counts SET n = n - 1 WHERE kind = old.kind AND status = old.status; END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',63);
COMMIT;
