SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA drainpool;
CREATE FUNCTION drainpool.count_run() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'drainpool', 'pg_temp'
    AS $$
    DECLARE
        run runs;
        step integer;
        memo text;
        place tid;
    BEGIN
        FOREACH step IN ARRAY ARRAY[-1, 1] LOOP
            run := CASE step WHEN 1 THEN new ELSE old END;
            CONTINUE WHEN run.name IS NULL;
            memo := 'drainpool.' || run.kind || '_' || run.status;
            place := nullif(current_setting(memo, true), '');
            IF place IS NULL THEN
                SELECT ctid INTO place FROM counts WHERE kind = run.kind AND status = run.status
                LIMIT 1 FOR UPDATE SKIP LOCKED;
            END IF;
            UPDATE counts SET n = n + step WHERE ctid = place RETURNING ctid INTO place;
            IF NOT FOUND THEN
                INSERT INTO counts VALUES (run.kind, run.status, step) RETURNING ctid INTO place;
            END IF;
            memo := set_config(memo, place::text, true);
        END LOOP;
        RETURN NULL;
    END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE drainpool.catalog (
    name text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL
);
CREATE TABLE drainpool.counts (
    kind text NOT NULL,
    status text NOT NULL,
    n bigint NOT NULL
);
CREATE TABLE drainpool.events (
    id bigint NOT NULL,
    module text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL,
    seq bigint NOT NULL,
    source text,
    entry text,
    status text,
    reason text
);
ALTER TABLE drainpool.events ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME drainpool.events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE drainpool.history (
    name text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    at double precision NOT NULL,
    source text NOT NULL,
    entry text NOT NULL
);
CREATE TABLE drainpool.hosts (
    id text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    lease double precision NOT NULL,
    streams bigint NOT NULL,
    declared double precision NOT NULL,
    catalog text NOT NULL
);
CREATE TABLE drainpool.inbox (
    name text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    entry text NOT NULL
);
CREATE TABLE drainpool.keys (
    key text NOT NULL COLLATE pg_catalog."C",
    head text
);
CREATE TABLE drainpool.message_ids (
    name text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    digest bigint NOT NULL,
    at double precision NOT NULL
);
CREATE TABLE drainpool.orders (
    id bigint NOT NULL,
    host text NOT NULL COLLATE pg_catalog."C",
    at double precision NOT NULL,
    request text NOT NULL,
    taken integer NOT NULL,
    answer text
);
ALTER TABLE drainpool.orders ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME drainpool.orders_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE drainpool.receipts (
    writer bigint NOT NULL,
    number bigint NOT NULL,
    at timestamp with time zone NOT NULL
);
CREATE TABLE drainpool.records (
    scope text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL
);
CREATE TABLE drainpool.reports (
    host text NOT NULL COLLATE pg_catalog."C",
    at double precision NOT NULL,
    report text NOT NULL
);
CREATE TABLE drainpool.runs (
    name text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    task text NOT NULL,
    key text COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    status text NOT NULL,
    reason text,
    updated double precision NOT NULL,
    claimable integer NOT NULL,
    due double precision NOT NULL,
    blocked integer NOT NULL,
    holder text,
    pin text,
    owner text,
    epoch bigint NOT NULL,
    seq bigint NOT NULL,
    pid integer,
    policy text,
    wanted text,
    ending text,
    steps bigint NOT NULL,
    entries bigint NOT NULL,
    deferred bigint NOT NULL,
    last_message bigint NOT NULL,
    consumed bigint NOT NULL,
    turn integer NOT NULL,
    failures integer NOT NULL,
    spent double precision NOT NULL,
    steps_base bigint NOT NULL,
    watched double precision NOT NULL
);
CREATE TABLE drainpool.store_format (
    version integer NOT NULL
);
INSERT INTO drainpool.catalog VALUES ('once', 'command');
INSERT INTO drainpool.catalog VALUES ('tools', 'server');
INSERT INTO drainpool.catalog VALUES ('chat', 'stream');
INSERT INTO drainpool.catalog VALUES ('job', 'task');
INSERT INTO drainpool.catalog VALUES ('flaky', 'task');
INSERT INTO drainpool.catalog VALUES ('blocked', 'task');
INSERT INTO drainpool.catalog VALUES ('sweep', 'maintenance');
INSERT INTO drainpool.catalog VALUES ('ping', 'operation');
INSERT INTO drainpool.catalog VALUES ('audit', 'module');
INSERT INTO drainpool.catalog VALUES ('agent', 'task');
INSERT INTO drainpool.counts VALUES ('call', 'queued', 0);
INSERT INTO drainpool.counts VALUES ('call', 'running', 0);
INSERT INTO drainpool.counts VALUES ('call', 'done', 1);
INSERT INTO drainpool.counts VALUES ('operation', 'queued', 0);
INSERT INTO drainpool.counts VALUES ('operation', 'running', 0);
INSERT INTO drainpool.counts VALUES ('operation', 'done', 1);
INSERT INTO drainpool.counts VALUES ('task', 'cancelled', 1);
INSERT INTO drainpool.counts VALUES ('task', 'failed', 1);
INSERT INTO drainpool.counts VALUES ('task', 'done', 2);
INSERT INTO drainpool.counts VALUES ('task', 'interrupted', 2);
INSERT INTO drainpool.counts VALUES ('task', 'paused', 1);
INSERT INTO drainpool.counts VALUES ('task', 'queued', 1);
INSERT INTO drainpool.counts VALUES ('task', 'backoff', 1);
INSERT INTO drainpool.counts VALUES ('task', 'draining', 1);
INSERT INTO drainpool.counts VALUES ('task', 'drained', 1);
INSERT INTO drainpool.counts VALUES ('task', 'running', 1);
INSERT INTO drainpool.counts VALUES ('task', 'killed', 1);
INSERT INTO drainpool.history VALUES ('turn1', 1, 1799333557.555698, 'run', '{"node":"draft","update":{"log":["drafted"]}}');
INSERT INTO drainpool.history VALUES ('turn1', 2, 1799333557.693825, 'run', '{"node":"approve","update":{"log":["yes"]}}');
INSERT INTO drainpool.history VALUES ('turn2', 1, 1799333557.821946, 'run', '{"node":"draft","update":{"log":["drafted"]}}');
INSERT INTO drainpool.history VALUES ('chat', 1, 1799333557.959786, 'message', '"one"');
INSERT INTO drainpool.history VALUES ('chat', 2, 1799333557.978302, 'run', '"call"');
INSERT INTO drainpool.hosts VALUES ('alpha/fef98c03/7b9257a3c47f', 'draining', 1799333579.130446, 2925435279, 1799333561.984546, '{"once":"command","tools":"server","chat":"stream","job":"task","flaky":"task","blocked":"task","sweep":"maintenance","ping":"operation","audit":"module","agent":"task"}');
INSERT INTO drainpool.inbox VALUES ('chat', 1, '"two"');
INSERT INTO drainpool.keys VALUES ('k', 'fail');
INSERT INTO drainpool.keys VALUES ('ada', 'turn2');
INSERT INTO drainpool.message_ids VALUES ('chat', 'second', 4291163371, 1799333557.986067);
INSERT INTO drainpool.receipts VALUES (284822827479919937, 47, '2027-01-07 14:52:44.2437+00');
INSERT INTO drainpool.receipts VALUES (7029184909411990434, 76, '2027-01-07 14:52:38.031643+00');
INSERT INTO drainpool.records VALUES ('sweep', 'state', '"swept"');
INSERT INTO drainpool.records VALUES ('sweep', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('sweep', 'result', 'null');
INSERT INTO drainpool.records VALUES ('done', 'input', '"done"');
INSERT INTO drainpool.records VALUES ('done', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('done', 'result', '["done",null]');
INSERT INTO drainpool.records VALUES ('job-39889c4b6d6ab0ab', 'input', '"call"');
INSERT INTO drainpool.records VALUES ('job-39889c4b6d6ab0ab', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('job-39889c4b6d6ab0ab', 'result', '["call",null]');
INSERT INTO drainpool.records VALUES ('ping-663ec10fdd3e4131', 'input', 'null');
INSERT INTO drainpool.records VALUES ('ping-663ec10fdd3e4131', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('ping-663ec10fdd3e4131', 'result', '"pong"');
INSERT INTO drainpool.records VALUES ('fail', 'input', '"fail"');
INSERT INTO drainpool.records VALUES ('once', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('once', 'result', '0');
INSERT INTO drainpool.records VALUES ('behind', 'input', '"behind"');
INSERT INTO drainpool.records VALUES ('unwanted', 'input', '"unwanted"');
INSERT INTO drainpool.records VALUES ('ask', 'input', '"ask"');
INSERT INTO drainpool.records VALUES ('fail', 'error', 'Traceback (most recent call last):
  File "/srv/app/app.py", line 38, in job
    raise RuntimeError("broken")
RuntimeError: broken');
INSERT INTO drainpool.records VALUES ('ask', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('ask', 'question', '"may I?"');
INSERT INTO drainpool.records VALUES ('turn1', 'input', '{"log":["first"]}');
INSERT INTO drainpool.records VALUES ('turn1', 'graph-mark', '3601c79e5faba831d9a6f5f25d984594');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""checkpoints""""1f20aa9f-acb6-6652-bfff-c46d9b83d147"', '{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjozNy41MjkxMTYrMDA6MDCiaWTZJDFmMjBhYTlmLWFjYjYtNjY1Mi1iZmZmLWM0NmQ5YjgzZDE0N65jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4GpX19zdGFydF9fAa12ZXJzaW9uc19zZWVugalfX2lucHV0X1+AsHVwZGF0ZWRfY2hhbm5lbHORqV9fc3RhcnRfXw=="],"metadata":["msgpack","hKZzb3VyY2WlaW5wdXSkc3RlcP+ncGFyZW50c4CtZHJhaW5wb29sX3J1btkgMzYwMWM3OWU1ZmFiYTgzMWQ5YTZmNWYyNWQ5ODQ1OTQ="],"parent":null,"values":{"__start__":{"type":"msgpack","data":"gaNsb2eRpWZpcnN0"}}}');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-acb6-6652-bfff-c46d9b83d147""a8b8ae5e-d9e3-ea84-851f-eb67e097e793""0"', '["~__pregel_pull, __start__","log",["msgpack","kaVmaXJzdA=="]]');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-acb6-6652-bfff-c46d9b83d147""a8b8ae5e-d9e3-ea84-851f-eb67e097e793""1"', '["~__pregel_pull, __start__","branch:to:draft",["null",""]]');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""checkpoints""""1f20aa9f-acd5-648a-8000-96ac9b47a273"', '{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjozNy41NDE3NjUrMDA6MDCiaWTZJDFmMjBhYTlmLWFjZDUtNjQ4YS04MDAwLTk2YWM5YjQ3YTI3M65jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4OpX19zdGFydF9fAqNsb2cCr2JyYW5jaDp0bzpkcmFmdAKtdmVyc2lvbnNfc2VlboKpX19pbnB1dF9fgKlfX3N0YXJ0X1+BqV9fc3RhcnRfXwGwdXBkYXRlZF9jaGFubmVsc5KvYnJhbmNoOnRvOmRyYWZ0o2xvZw=="],"metadata":["msgpack","hKZzb3VyY2WkbG9vcKRzdGVwAKdwYXJlbnRzgK1kcmFpbnBvb2xfcnVu2SAzNjAxYzc5ZTVmYWJhODMxZDlhNmY1ZjI1ZDk4NDU5NA=="],"parent":"1f20aa9f-acb6-6652-bfff-c46d9b83d147","values":{"log":{"type":"msgpack","data":"kaVmaXJzdA=="},"branch:to:draft":{"type":"null","data":""}}}');
INSERT INTO drainpool.records VALUES ('turn2', 'state', '{"log":["first","drafted","yes","second","drafted"]}');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-acd5-648a-8000-96ac9b47a273""b38f88b4-5fee-c214-1575-6795ac4ee918""0"', '["~__pregel_pull, draft","log",["msgpack","kadkcmFmdGVk"]]');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-acd5-648a-8000-96ac9b47a273""b38f88b4-5fee-c214-1575-6795ac4ee918""1"', '["~__pregel_pull, draft","branch:to:approve",["null",""]]');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""checkpoints""""1f20aa9f-ace7-66d9-8001-7e0810d5d23d"', '{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjozNy41NDkyMTArMDA6MDCiaWTZJDFmMjBhYTlmLWFjZTctNjZkOS04MDAxLTdlMDgxMGQ1ZDIzZK5jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4SpX19zdGFydF9fAqNsb2cDr2JyYW5jaDp0bzpkcmFmdAOxYnJhbmNoOnRvOmFwcHJvdmUDrXZlcnNpb25zX3NlZW6DqV9faW5wdXRfX4CpX19zdGFydF9fgalfX3N0YXJ0X18BpWRyYWZ0ga9icmFuY2g6dG86ZHJhZnQCsHVwZGF0ZWRfY2hhbm5lbHOSsWJyYW5jaDp0bzphcHByb3Zlo2xvZw=="],"metadata":["msgpack","hKZzb3VyY2WkbG9vcKRzdGVwAadwYXJlbnRzgK1kcmFpbnBvb2xfcnVu2SAzNjAxYzc5ZTVmYWJhODMxZDlhNmY1ZjI1ZDk4NDU5NA=="],"parent":"1f20aa9f-acd5-648a-8000-96ac9b47a273","values":{"log":{"type":"msgpack","data":"kqVmaXJzdKdkcmFmdGVk"},"branch:to:approve":{"type":"null","data":""}}}');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-ace7-66d9-8001-7e0810d5d23d""4f2eed63-50e3-c150-a254-3a44a21fce83""-3"', '["~__pregel_pull, approve","__interrupt__",["msgpack","kcdhApOvbGFuZ2dyYXBoLnR5cGVzqUludGVycnVwdIOldmFsdWWoc2VuZCBpdD+iaWTZIDY0YTAxYWZiODY3ZmQ0Y2E0ZDZhMmIzYTIxMGMwNWYyr3Jlc3BvbnNlX3NjaGVtYcA="]]');
INSERT INTO drainpool.records VALUES ('turn1', 'graph-questions', '{"open":{"question":"send it?","id":"64a01afb867fd4ca4d6a2b3a210c05f2","askers":[["","1f20aa9f-ace7-66d9-8001-7e0810d5d23d","4f2eed63-50e3-c150-a254-3a44a21fce83",0]]},"answered":{},"passed":[]}');
INSERT INTO drainpool.records VALUES ('turn2', 'graph-questions', '{"open":{"question":"send it?","id":"24dfb32b4f5d81f45ba183fc9d8ddfe0","askers":[["","1f20aa9f-af7d-67ca-8005-8bcb32932eb4","2cfa703d-198a-7727-901b-4fc9193c30ee",0]]},"answered":{},"passed":[]}');
INSERT INTO drainpool.records VALUES ('turn1', 'question', '"send it?"');
INSERT INTO drainpool.records VALUES ('paused', 'input', '"slow"');
INSERT INTO drainpool.records VALUES ('turn1', 'state', '{"log":["first","drafted","yes"]}');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-ace7-66d9-8001-7e0810d5d23d""4f2eed63-50e3-c150-a254-3a44a21fce83""-4"', '["~__pregel_pull, approve","__resume__",["msgpack","kaN5ZXM="]]');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-ace7-66d9-8001-7e0810d5d23d""4f2eed63-50e3-c150-a254-3a44a21fce83""1"', '["~__pregel_pull, approve","log",["msgpack","kaN5ZXM="]]');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""checkpoints""""1f20aa9f-ae34-64d8-8002-761e3fbd96b0"', '{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjozNy42ODU1MTcrMDA6MDCiaWTZJDFmMjBhYTlmLWFlMzQtNjRkOC04MDAyLTc2MWUzZmJkOTZiMK5jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4SpX19zdGFydF9fAqNsb2cEr2JyYW5jaDp0bzpkcmFmdAOxYnJhbmNoOnRvOmFwcHJvdmUErXZlcnNpb25zX3NlZW6FqV9faW5wdXRfX4CpX19zdGFydF9fgalfX3N0YXJ0X18BpWRyYWZ0ga9icmFuY2g6dG86ZHJhZnQCrV9faW50ZXJydXB0X1+Eo2xvZwOpX19zdGFydF9fAq9icmFuY2g6dG86ZHJhZnQDsWJyYW5jaDp0bzphcHByb3ZlA6dhcHByb3ZlgbFicmFuY2g6dG86YXBwcm92ZQOwdXBkYXRlZF9jaGFubmVsc5GjbG9n"],"metadata":["msgpack","hKZzb3VyY2WkbG9vcKRzdGVwAqdwYXJlbnRzgK1kcmFpbnBvb2xfcnVu2SAzNjAxYzc5ZTVmYWJhODMxZDlhNmY1ZjI1ZDk4NDU5NA=="],"parent":"1f20aa9f-ace7-66d9-8001-7e0810d5d23d","values":{"log":{"type":"msgpack","data":"k6VmaXJzdKdkcmFmdGVko3llcw=="}}}');
INSERT INTO drainpool.records VALUES ('turn1', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('turn1', 'result', '{"log":["first","drafted","yes"]}');
INSERT INTO drainpool.records VALUES ('turn2', 'input', '{"log":["second"]}');
INSERT INTO drainpool.records VALUES ('turn2', 'graph-mark', '3a82ff8c012f176bae016bc9313f0efc');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""checkpoints""""1f20aa9f-af13-6d5c-8003-98594b0b5f3b"', '{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjozNy43NzcwMTMrMDA6MDCiaWTZJDFmMjBhYTlmLWFmMTMtNmQ1Yy04MDAzLTk4NTk0YjBiNWYzYq5jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4SpX19zdGFydF9fBaNsb2cEr2JyYW5jaDp0bzpkcmFmdAOxYnJhbmNoOnRvOmFwcHJvdmUErXZlcnNpb25zX3NlZW6FqV9faW5wdXRfX4CpX19zdGFydF9fgalfX3N0YXJ0X18BpWRyYWZ0ga9icmFuY2g6dG86ZHJhZnQCrV9faW50ZXJydXB0X1+Eo2xvZwOpX19zdGFydF9fAq9icmFuY2g6dG86ZHJhZnQDsWJyYW5jaDp0bzphcHByb3ZlA6dhcHByb3ZlgbFicmFuY2g6dG86YXBwcm92ZQOwdXBkYXRlZF9jaGFubmVsc5GpX19zdGFydF9f"],"metadata":["msgpack","hKZzb3VyY2WlaW5wdXSkc3RlcAOncGFyZW50c4CtZHJhaW5wb29sX3J1btkgM2E4MmZmOGMwMTJmMTc2YmFlMDE2YmM5MzEzZjBlZmM="],"parent":"1f20aa9f-ae34-64d8-8002-761e3fbd96b0","values":{"log":{"type":"msgpack","data":"k6VmaXJzdKdkcmFmdGVko3llcw=="},"__start__":{"type":"msgpack","data":"gaNsb2eRpnNlY29uZA=="}}}');
INSERT INTO drainpool.records VALUES ('slow', 'input', '"slow"');
INSERT INTO drainpool.records VALUES ('running', 'input', '"blocking"');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-af13-6d5c-8003-98594b0b5f3b""db9506a6-a468-4f61-6ba3-d4eb6711e590""0"', '["~__pregel_pull, __start__","log",["msgpack","kaZzZWNvbmQ="]]');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-af13-6d5c-8003-98594b0b5f3b""db9506a6-a468-4f61-6ba3-d4eb6711e590""1"', '["~__pregel_pull, __start__","branch:to:draft",["null",""]]');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""checkpoints""""1f20aa9f-af5f-67cd-8004-619c9d62a4c0"', '{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjozNy44MDgwOTArMDA6MDCiaWTZJDFmMjBhYTlmLWFmNWYtNjdjZC04MDA0LTYxOWM5ZDYyYTRjMK5jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4SpX19zdGFydF9fBqNsb2cGr2JyYW5jaDp0bzpkcmFmdAaxYnJhbmNoOnRvOmFwcHJvdmUErXZlcnNpb25zX3NlZW6FqV9faW5wdXRfX4CpX19zdGFydF9fgalfX3N0YXJ0X18FpWRyYWZ0ga9icmFuY2g6dG86ZHJhZnQCrV9faW50ZXJydXB0X1+Eo2xvZwOpX19zdGFydF9fAq9icmFuY2g6dG86ZHJhZnQDsWJyYW5jaDp0bzphcHByb3ZlA6dhcHByb3ZlgbFicmFuY2g6dG86YXBwcm92ZQOwdXBkYXRlZF9jaGFubmVsc5KvYnJhbmNoOnRvOmRyYWZ0o2xvZw=="],"metadata":["msgpack","hKZzb3VyY2WkbG9vcKRzdGVwBKdwYXJlbnRzgK1kcmFpbnBvb2xfcnVu2SAzYTgyZmY4YzAxMmYxNzZiYWUwMTZiYzkzMTNmMGVmYw=="],"parent":"1f20aa9f-af13-6d5c-8003-98594b0b5f3b","values":{"log":{"type":"msgpack","data":"lKVmaXJzdKdkcmFmdGVko3llc6ZzZWNvbmQ="},"branch:to:draft":{"type":"null","data":""}}}');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-af5f-67cd-8004-619c9d62a4c0""e06766be-d2c1-d8ac-09fa-49580391ccad""0"', '["~__pregel_pull, draft","log",["msgpack","kadkcmFmdGVk"]]');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-af5f-67cd-8004-619c9d62a4c0""e06766be-d2c1-d8ac-09fa-49580391ccad""1"', '["~__pregel_pull, draft","branch:to:approve",["null",""]]');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""checkpoints""""1f20aa9f-af7d-67ca-8005-8bcb32932eb4"', '{"checkpoint":["msgpack","h6F2BKJ0c9kgMjAyNy0wMS0wN1QxNDo1MjozNy44MjAzNzcrMDA6MDCiaWTZJDFmMjBhYTlmLWFmN2QtNjdjYS04MDA1LThiY2IzMjkzMmViNK5jaGFubmVsX3ZhbHVlc4CwY2hhbm5lbF92ZXJzaW9uc4SpX19zdGFydF9fBqNsb2cHr2JyYW5jaDp0bzpkcmFmdAexYnJhbmNoOnRvOmFwcHJvdmUHrXZlcnNpb25zX3NlZW6FqV9faW5wdXRfX4CpX19zdGFydF9fgalfX3N0YXJ0X18FpWRyYWZ0ga9icmFuY2g6dG86ZHJhZnQGrV9faW50ZXJydXB0X1+Eo2xvZwOpX19zdGFydF9fAq9icmFuY2g6dG86ZHJhZnQDsWJyYW5jaDp0bzphcHByb3ZlA6dhcHByb3ZlgbFicmFuY2g6dG86YXBwcm92ZQOwdXBkYXRlZF9jaGFubmVsc5KxYnJhbmNoOnRvOmFwcHJvdmWjbG9n"],"metadata":["msgpack","hKZzb3VyY2WkbG9vcKRzdGVwBadwYXJlbnRzgK1kcmFpbnBvb2xfcnVu2SAzYTgyZmY4YzAxMmYxNzZiYWUwMTZiYzkzMTNmMGVmYw=="],"parent":"1f20aa9f-af5f-67cd-8004-619c9d62a4c0","values":{"log":{"type":"msgpack","data":"laVmaXJzdKdkcmFmdGVko3llc6ZzZWNvbmSnZHJhZnRlZA=="},"branch:to:approve":{"type":"null","data":""}}}');
INSERT INTO drainpool.records VALUES ('graph/agent', '"ada""writes""""1f20aa9f-af7d-67ca-8005-8bcb32932eb4""2cfa703d-198a-7727-901b-4fc9193c30ee""-3"', '["~__pregel_pull, approve","__interrupt__",["msgpack","kcdhApOvbGFuZ2dyYXBoLnR5cGVzqUludGVycnVwdIOldmFsdWWoc2VuZCBpdD+iaWTZIDI0ZGZiMzJiNGY1ZDgxZjQ1YmExODNmYzlkOGRkZmUwr3Jlc3BvbnNlX3NjaGVtYcA="]]');
INSERT INTO drainpool.records VALUES ('turn2', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('turn2', 'question', '"send it?"');
INSERT INTO drainpool.records VALUES ('paused', 'state', '"half"');
INSERT INTO drainpool.records VALUES ('chat', 'state', '"calling"');
INSERT INTO drainpool.records VALUES ('slow', 'state', '"half"');
INSERT INTO drainpool.records VALUES ('running', 'state', '"half"');
INSERT INTO drainpool.records VALUES ('draining', 'state', '"half"');
INSERT INTO drainpool.records VALUES ('backoff', 'error', 'Traceback (most recent call last):
  File "/srv/app/app.py", line 52, in flaky
    raise RuntimeError("not yet")
RuntimeError: not yet');
INSERT INTO drainpool.records VALUES ('draining', 'input', '"blocking"');
INSERT INTO drainpool.records VALUES ('killed', 'input', 'null');
INSERT INTO drainpool.records VALUES ('backoff', 'input', 'null');
INSERT INTO drainpool.reports VALUES ('alpha', 1799333558.031694, '{"reason":"shutdown","seconds":0.020868,"children":[{"label":"event loop","outcome":"drained","seconds":0.004429,"stack":null,"name":"audit","started":0.003676,"budget":null},{"label":"module:audit","outcome":"drained","seconds":0.011565,"stack":null,"name":"audit","started":0.008122,"budget":null},{"label":"server:tools","outcome":"drained","seconds":0.012691,"stack":null,"name":"tools@alpha","started":0.008122,"budget":null},{"label":"stream:chat","outcome":"drained","seconds":0.003645,"stack":null,"name":"chat","started":0.000014,"budget":null}],"at":1799333558.0117464}');
INSERT INTO drainpool.runs VALUES ('running', 'task', 'job', NULL, 12, 'running', NULL, 1799333562.197371, 0, 0, 0, NULL, NULL, 'alpha/fef98c03/7b9257a3c47f', 1, 1, 282, '[[null,null,false],null]', NULL, NULL, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO drainpool.runs VALUES ('fail', 'task', 'job', 'k', 4, 'failed', 'RuntimeError: broken', 1799333557.439716, 0, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 1, 0.08628749199988306, 0, 0);
INSERT INTO drainpool.runs VALUES ('ask', 'task', 'job', NULL, 7, 'interrupted', '"may I?"', 1799333557.44769, 0, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0.09337390600012441, 0, 0);
INSERT INTO drainpool.runs VALUES ('job-39889c4b6d6ab0ab', 'call', 'job', NULL, 2, 'done', NULL, 1799333557.274429, 0, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0.016752456999711285, 0, 1799333572.251692);
INSERT INTO drainpool.runs VALUES ('sweep', 'maintenance', 'sweep', NULL, 0, 'queued', 'waits for its next pass', 1799333557.123585, 1, 1799337157.123585, 0, NULL, NULL, NULL, 2, 2, NULL, NULL, NULL, NULL, 1, 0, 0, 0, 0, 0, 0, 0.02908877800018672, 0, 0);
INSERT INTO drainpool.runs VALUES ('done', 'task', 'job', NULL, 1, 'done', NULL, 1799333557.227945, 0, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0.03132580500005133, 0, 0);
INSERT INTO drainpool.runs VALUES ('ping-663ec10fdd3e4131', 'operation', 'ping', NULL, 3, 'done', NULL, 1799333557.30984, 0, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0.016815023999697587, 0, 1799333572.28794);
INSERT INTO drainpool.runs VALUES ('behind', 'task', 'job', 'k', 5, 'queued', 'waits for an earlier run with its key', 1799333557.324644, 0, 0, 1, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO drainpool.runs VALUES ('unwanted', 'task', 'job', 'k', 6, 'cancelled', 'cancel', 1799333557.333821, 0, 0, 0, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO drainpool.runs VALUES ('once', 'command', 'once', NULL, 0, 'done', NULL, 1799333557.339779, 0, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0.2976418719999856, 0, 0);
INSERT INTO drainpool.runs VALUES ('turn1', 'task', 'agent', 'ada', 8, 'done', NULL, 1799333557.712175, 0, 0, 0, NULL, NULL, NULL, 4, 9, NULL, NULL, NULL, NULL, 2, 2, 0, 0, 0, 0, 0, 0.09947071800024787, 1, 0);
INSERT INTO drainpool.runs VALUES ('tools@alpha', 'server', 'tools', NULL, 0, 'running', NULL, 1799333561.984546, 0, 0, 0, NULL, 'alpha/fef98c03/7b9257a3c47f', 'alpha/fef98c03/7b9257a3c47f', 1, 0, 278, '[[null,null,false],null]', NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO drainpool.runs VALUES ('paused', 'task', 'job', NULL, 10, 'paused', 'shutdown', 1799333557.946542, 0, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 1, 0, 0, 0, 0, 0, 0, 0.05775445400013268, 0, 0);
INSERT INTO drainpool.runs VALUES ('killed', 'task', 'blocked', NULL, 14, 'killed', 'SIGTERM', 1799333564.23697, 1, 0, 0, NULL, NULL, NULL, 2, 0, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 1.9427627659997597, 0, 0);
INSERT INTO drainpool.runs VALUES ('turn2', 'task', 'agent', 'ada', 9, 'interrupted', '"send it?"', 1799333557.85586, 0, 0, 0, NULL, NULL, NULL, 2, 6, NULL, NULL, NULL, NULL, 1, 1, 0, 0, 0, 0, 0, 0.12616249900020193, 0, 0);
INSERT INTO drainpool.runs VALUES ('audit', 'module', 'audit', NULL, 0, 'running', NULL, 1799333561.984546, 0, 0, 0, NULL, NULL, 'alpha/fef98c03/7b9257a3c47f', 3, 38, 274, '[[null,null,false],null]', NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 1.0843647390001934, 0, 0);
INSERT INTO drainpool.runs VALUES ('backoff', 'task', 'flaky', NULL, 15, 'backoff', 'RuntimeError: not yet', 1799333564.031098, 1, 1799333565.6310978, 0, NULL, NULL, NULL, 10, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 5, 0.17311469500054955, 0, 0);
INSERT INTO drainpool.runs VALUES ('draining', 'task', 'job', NULL, 13, 'draining', 'shutdown', 1799333564.11169, 0, 0, 0, NULL, NULL, 'alpha/fef98c03/7b9257a3c47f', 1, 1, 284, '[[null,null,false],null]', 'pause', NULL, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO drainpool.runs VALUES ('chat', 'stream', 'chat', NULL, 0, 'drained', 'SIGTERM', 1799333564.130446, 1, 0, 0, NULL, NULL, NULL, 4, 0, NULL, NULL, NULL, NULL, 1, 2, 1, 1, 0, 2, 0, 2.987132834000022, 0, 0);
INSERT INTO drainpool.runs VALUES ('slow', 'task', 'job', NULL, 11, 'drained', 'SIGTERM', 1799333564.130446, 1, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 1, 0, 0, 0, 0, 0, 0, 1.986573620999934, 0, 0);
INSERT INTO drainpool.store_format VALUES (1);
SELECT pg_catalog.setval('drainpool.events_id_seq', 63, true);
SELECT pg_catalog.setval('drainpool.orders_id_seq', 1, false);
ALTER TABLE ONLY drainpool.catalog
    ADD CONSTRAINT catalog_pkey PRIMARY KEY (name);
ALTER TABLE ONLY drainpool.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY drainpool.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (name, seq);
ALTER TABLE ONLY drainpool.hosts
    ADD CONSTRAINT hosts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY drainpool.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (name, "position");
ALTER TABLE ONLY drainpool.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (key);
ALTER TABLE ONLY drainpool.message_ids
    ADD CONSTRAINT message_ids_pkey PRIMARY KEY (name, id);
ALTER TABLE ONLY drainpool.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY drainpool.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (writer);
ALTER TABLE ONLY drainpool.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (scope, key);
ALTER TABLE ONLY drainpool.reports
    ADD CONSTRAINT reports_pkey PRIMARY KEY (host);
ALTER TABLE ONLY drainpool.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (name);
CREATE INDEX counts_status ON drainpool.counts USING btree (kind, status);
CREATE INDEX events_module ON drainpool.events USING btree (module, id);
CREATE INDEX runs_holder ON drainpool.runs USING btree (holder) WHERE (holder IS NOT NULL);
CREATE INDEX runs_key ON drainpool.runs USING btree (key, "position") WHERE (blocked = 1);
CREATE INDEX runs_owner ON drainpool.runs USING btree (owner) WHERE (owner IS NOT NULL);
CREATE INDEX runs_position ON drainpool.runs USING btree ("position");
CREATE INDEX runs_queue ON drainpool.runs USING btree (kind, due, "position") WHERE (claimable = 1);
CREATE INDEX runs_status ON drainpool.runs USING btree (kind, status, "position");
CREATE TRIGGER count_gone AFTER DELETE ON drainpool.runs FOR EACH ROW WHEN (((old.kind = 'task'::text) OR (old.kind = 'call'::text) OR (old.kind = 'operation'::text))) EXECUTE FUNCTION drainpool.count_run();
CREATE TRIGGER count_new AFTER INSERT OR UPDATE OF status ON drainpool.runs FOR EACH ROW WHEN (((new.kind = 'task'::text) OR (new.kind = 'call'::text) OR (new.kind = 'operation'::text))) EXECUTE FUNCTION drainpool.count_run();
GRANT SELECT ON TABLE drainpool.counts TO PUBLIC;
