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
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE drainpool.catalog (
    name text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL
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
INSERT INTO drainpool.catalog VALUES ('chat', 'stream');
INSERT INTO drainpool.catalog VALUES ('job', 'task');
INSERT INTO drainpool.history VALUES ('chat', 1, 1798909529.981882, 'message', '"one"');
INSERT INTO drainpool.history VALUES ('chat', 2, 1798909529.984833, 'run', '"call"');
INSERT INTO drainpool.inbox VALUES ('chat', 1, '"two"');
INSERT INTO drainpool.keys VALUES ('k', 'slow');
INSERT INTO drainpool.message_ids VALUES ('chat', 'second', 4291163371, 1798909530.000828);
INSERT INTO drainpool.receipts VALUES (6837389474141494986, 27, '2027-01-02 17:05:30.039799+00');
INSERT INTO drainpool.records VALUES ('chat', 'state', '"calling"');
INSERT INTO drainpool.records VALUES ('done', 'input', '"done"');
INSERT INTO drainpool.records VALUES ('fail', 'input', '"fail"');
INSERT INTO drainpool.records VALUES ('ask', 'input', '"ask"');
INSERT INTO drainpool.records VALUES ('done', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('done', 'result', '["done",null]');
INSERT INTO drainpool.records VALUES ('slow', 'input', '"slow"');
INSERT INTO drainpool.records VALUES ('behind', 'input', '"behind"');
INSERT INTO drainpool.records VALUES ('fail', 'error', 'Traceback (most recent call last):
  File "/srv/app.py", line 28, in job
    raise RuntimeError("broken")
RuntimeError: broken');
INSERT INTO drainpool.records VALUES ('ask', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('ask', 'question', '"may I?"');
INSERT INTO drainpool.records VALUES ('unwanted', 'input', '"unwanted"');
INSERT INTO drainpool.records VALUES ('slow', 'state', '"half"');
INSERT INTO drainpool.records VALUES ('job-028c126bf20a5be7', 'input', '"call"');
INSERT INTO drainpool.records VALUES ('job-028c126bf20a5be7', 'answers', '[]');
INSERT INTO drainpool.records VALUES ('job-028c126bf20a5be7', 'result', '["call",null]');
INSERT INTO drainpool.reports VALUES ('old', 1798909530.039817, '{"reason":"shutdown","seconds":0.00181,"children":[{"label":"stream:chat","outcome":"drained","seconds":0.001213,"stack":null,"name":"chat","started":0.00001,"budget":null},{"label":"stream:slow","outcome":"drained","seconds":0.001751,"stack":null,"name":"slow","started":0.00001,"budget":null}],"at":1798909530.039065}');
INSERT INTO drainpool.runs VALUES ('chat', 'stream', 'chat', NULL, 0, 'drained', 'shutdown', 1798909530.039817, 1, 0, 0, NULL, NULL, NULL, 2, 2, NULL, NULL, NULL, NULL, 1, 2, 1, 1, 0, 2, 0, 0.0686154440008977, 0, 0);
INSERT INTO drainpool.runs VALUES ('slow', 'task', 'job', 'k', 4, 'drained', 'shutdown', 1798909530.039817, 1, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 1, 0, 0, 0, 0, 0, 0, 0.023590967000927776, 0, 0);
INSERT INTO drainpool.runs VALUES ('done', 'task', 'job', NULL, 1, 'done', NULL, 1798909530.012436, 0, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0.00622515199938789, 0, 0);
INSERT INTO drainpool.runs VALUES ('behind', 'task', 'job', 'k', 5, 'queued', 'waits for an earlier run with its key', 1798909530.013355, 0, 0, 1, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO drainpool.runs VALUES ('fail', 'task', 'job', NULL, 2, 'failed', 'RuntimeError: broken', 1798909530.021182, 0, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 1, 0.011823441000160528, 0, 0);
INSERT INTO drainpool.runs VALUES ('ask', 'task', 'job', NULL, 3, 'interrupted', '"may I?"', 1798909530.021182, 0, 0, 0, NULL, NULL, NULL, 2, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0.007632987999386387, 0, 0);
INSERT INTO drainpool.runs VALUES ('unwanted', 'task', 'job', 'k', 6, 'cancelled', 'cancel', 1798909530.022188, 0, 0, 0, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO drainpool.runs VALUES ('job-028c126bf20a5be7', 'call', 'job', NULL, 7, 'done', NULL, 1798909530.030507, 0, 0, 0, NULL, 'old/99bfaa81/2c57f1af8efa', NULL, 2, 1, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0.0036407749994396, 0, 0);
INSERT INTO drainpool.store_format VALUES (1);
SELECT pg_catalog.setval('drainpool.events_id_seq', 1, false);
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
CREATE INDEX events_module ON drainpool.events USING btree (module, id);
CREATE INDEX runs_holder ON drainpool.runs USING btree (holder) WHERE (holder IS NOT NULL);
CREATE INDEX runs_key ON drainpool.runs USING btree (key, "position") WHERE (blocked = 1);
CREATE INDEX runs_owner ON drainpool.runs USING btree (owner) WHERE (owner IS NOT NULL);
CREATE INDEX runs_position ON drainpool.runs USING btree ("position");
CREATE INDEX runs_queue ON drainpool.runs USING btree (kind, due, "position") WHERE (claimable = 1);
CREATE INDEX runs_status ON drainpool.runs USING btree (kind, status, "position");
