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

CREATE SCHEMA compatibility;


SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE compatibility._reconciler_files (
    file_id bigint NOT NULL,
    mapping text NOT NULL,
    table_name text NOT NULL,
    path text NOT NULL,
    state text NOT NULL,
    sha256 text NOT NULL,
    size bigint NOT NULL,
    head bigint,
    stamp text,
    recipe text NOT NULL,
    origin text NOT NULL,
    row_count bigint NOT NULL,
    rejected_count bigint NOT NULL,
    resume text,
    hold text,
    arrived_at text NOT NULL,
    loaded_at text NOT NULL,
    tables text,
    content_sha256 text,
    project text,
    details text
);


CREATE TABLE compatibility._reconciler_meta (
    format_version integer NOT NULL,
    generation text NOT NULL,
    next_file_id bigint NOT NULL
);

ALTER TABLE ONLY compatibility._reconciler_meta REPLICA IDENTITY FULL;


CREATE VIEW compatibility._reconciler_receipts AS
 SELECT _reconciler_files.file_id AS _file_id,
    _reconciler_files.mapping,
    _reconciler_files.table_name,
    _reconciler_files.path,
    _reconciler_files.state,
    _reconciler_files.sha256,
    _reconciler_files.size,
    _reconciler_files.row_count,
    _reconciler_files.rejected_count,
    (_reconciler_files.arrived_at)::timestamp with time zone AS arrived_at,
    (_reconciler_files.loaded_at)::timestamp with time zone AS loaded_at
   FROM compatibility._reconciler_files;


CREATE TABLE compatibility._reconciler_rejects (
    file_id bigint NOT NULL,
    part text,
    line bigint NOT NULL,
    column_name text,
    value text,
    reason text NOT NULL,
    raw text NOT NULL,
    loaded boolean NOT NULL,
    table_name text
);

ALTER TABLE ONLY compatibility._reconciler_rejects REPLICA IDENTITY FULL;


CREATE TABLE compatibility._reconciler_rows_merged (
    id bigint,
    name text,
    share double precision,
    total numeric(12,2),
    paid boolean,
    day date,
    at timestamp with time zone,
    extra json,
    _file_id bigint,
    _line bigint,
    _reconciler_order bigint NOT NULL
);

ALTER TABLE ONLY compatibility._reconciler_rows_merged REPLICA IDENTITY FULL;


ALTER TABLE compatibility._reconciler_rows_merged ALTER COLUMN _reconciler_order ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME compatibility._reconciler_rows_merged__reconciler_order_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1000
);


CREATE TABLE compatibility._reconciler_tables (
    name text NOT NULL,
    shape text NOT NULL
);


CREATE TABLE compatibility.dropped (
    id bigint,
    name text,
    share double precision,
    total numeric(12,2),
    paid boolean,
    day date,
    at timestamp with time zone,
    extra json,
    _file_id bigint,
    _line bigint
);

ALTER TABLE ONLY compatibility.dropped REPLICA IDENTITY FULL;


CREATE TABLE compatibility.merged (
    id bigint,
    name text,
    share double precision,
    total numeric(12,2),
    paid boolean,
    day date,
    at timestamp with time zone,
    extra json,
    _file_id bigint,
    _line bigint
);

ALTER TABLE ONLY compatibility.merged REPLICA IDENTITY FULL;


CREATE TABLE compatibility.orders (
    id bigint,
    name text,
    share double precision,
    total numeric(12,2),
    paid boolean,
    day date,
    at timestamp with time zone,
    extra json,
    _file_id bigint,
    _line bigint
);

ALTER TABLE ONLY compatibility.orders REPLICA IDENTITY FULL;


CREATE TABLE compatibility.versions (
    id bigint,
    name text,
    share double precision,
    total numeric(12,2),
    paid boolean,
    day date,
    at timestamp with time zone,
    extra json,
    _file_id bigint,
    _line bigint
);

ALTER TABLE ONLY compatibility.versions REPLICA IDENTITY FULL;


COPY compatibility._reconciler_files (file_id, mapping, table_name, path, state, sha256, size, head, stamp, recipe, origin, row_count, rejected_count, resume, hold, arrived_at, loaded_at, tables, content_sha256, project, details) FROM stdin;
2	postgres_merged	merged	updates/1.csv	present	a1ec3cfbca18a5a70dd8e900d4a9b28cb8dc7342931269cd82b2ab26b9d7b84a	146	\N	146:1798771498113886231:1798771498113886231:6436942	ca593e4d62b9850e	44cb8de0fc3427e6	2	0	4:12df40b	\N	2027-01-01T02:44:59.061Z	2027-01-01T02:44:59.061Z	\N	\N	\N	{"settings":[["ca593e4d62b9850e",{"timezone":"Europe/Berlin","columns":{"id":{"type":"integer","required":true},"name":{},"share":{"type":"float"},"total":{"type":"decimal(12,2)"},"paid":{"type":"boolean"},"day":{"type":"date"},"at":{"type":"timestamp"},"extra":{"type":"json"}}}]]}
3	postgres_merged	merged	updates/2.csv	present	3dfd5964236eb09f9a3394bcd52599942f02a31349a2f44282556cd1dd29420c	146	\N	146:1798771498113910781:1798771498113910781:6436943	ca593e4d62b9850e	44cb8de0fc3427e6	2	0	4:12df40b	\N	2027-01-01T02:44:59.061Z	2027-01-01T02:44:59.061Z	\N	\N	\N	\N
4	postgres_orders	orders	orders/corrected.csv	present	5670b83a230f69a4fb1015619e54ec551d2ebcb4632e80d1349c08b15d8cd43f	92	\N	92:1798771498113650201:1798771498113650201:6436933	84829c05a04cb9dc	44cb8de0fc3427e6	1	0	3:12df40b	\N	2027-01-01T02:44:59.229Z	2027-01-01T02:44:59.229Z	\N	\N	\N	{"sums":3811492328178205,"settings":[["84829c05a04cb9dc",{"timezone":"Europe/Berlin","columns":{"id":{"type":"integer","required":true},"name":{},"share":{"type":"float"},"total":{"type":"decimal(12,2)"},"paid":{"type":"boolean"},"day":{"type":"date"},"at":{"type":"timestamp"},"extra":{"type":"json"}},"on_bad_row":"reject"}]]}
7	postgres_orders	orders	orders/growing.csv	present	a1ec3cfbca18a5a70dd8e900d4a9b28cb8dc7342931269cd82b2ab26b9d7b84a	146	\N	146:1798771498113597691:1798771498113597691:6436932	84829c05a04cb9dc	44cb8de0fc3427e6	2	0	4:12df40b	\N	2027-01-01T02:44:59.229Z	2027-01-01T02:44:59.229Z	\N	\N	\N	{"sums":3119377237490262}
9	postgres_orders	orders	orders/rejects.csv	present	7a443594f65b4980ce7de976df434cdb79fa5d4363ab40c2d3e4953cb78cd578	148	\N	148:1798771498113712631:1798771498113712631:6436935	84829c05a04cb9dc	44cb8de0fc3427e6	1	1	4:12df40b	\N	2027-01-01T02:44:59.229Z	2027-01-01T02:44:59.229Z	\N	\N	\N	{"sums":3811497522508671}
1	postgres_dropped	dropped	dropped.csv	consumed	c76734bd05f76353819b64a48703ac9d3241aba2cbf3b3ef66d552c765d4b1b9	92	\N	92:1798771498113834151:1798771498113834151:6436939	ca593e4d62b9850e	44cb8de0fc3427e6	1	0	3:12df40b	\N	2027-01-01T02:44:58.915Z	2027-01-01T02:44:58.915Z	\N	\N	\N	{"sums":1933138139793202,"settings":[["ca593e4d62b9850e",{"timezone":"Europe/Berlin","columns":{"id":{"type":"integer","required":true},"name":{},"share":{"type":"float"},"total":{"type":"decimal(12,2)"},"paid":{"type":"boolean"},"day":{"type":"date"},"at":{"type":"timestamp"},"extra":{"type":"json"}}}]]}
12	postgres_orders	orders	orders/held.csv	pending	5934e45c2c60a9112468e4b412c7655b4181e12c12173642440c8a542a86bf5a	38	\N	\N		44cb8de0fc3427e6	0	0	\N	\N	2027-01-01T02:44:59.505Z	2027-01-01T02:44:59.505Z	\N	\N	\N	{"cause":"held"}
10	postgres_orders	orders	orders/displaced.csv	present	6aebbceda5d6fcc2742f7cc9e7617829226641f9526f0825f98a3033a1ed7e7b	92	\N	92:1798771498113772231:1798771499461053011:6436937	84829c05a04cb9dc	44cb8de0fc3427e6	1	0	3:12df40b	\N	2027-01-01T02:44:59.229Z	2027-01-01T02:44:59.229Z	\N	\N	\N	{"sums":3811502716839137}
5	postgres_orders	orders	orders/displaced.csv	displaced	0e80cac3325f616253dbe902042ec88c645020bccc73701843ba6e2501d1cbde	1158	1646624956	1158:1798771498113800441:1798771498113800441:6436938	84829c05a04cb9dc	44cb8de0fc3427e6	20	0	22:12df40b	\N	2027-01-01T02:44:59.229Z	2027-01-01T02:44:59.229Z	\N	\N	\N	{"sums":2751215561688246}
6	postgres_orders	orders	orders/gone.csv	gone	277f03591c3621d91476c45c485d58cc2e46120546ca59a9847bd5787393740c	92	\N	92:1798771498113683521:1798771498113683521:6436934	84829c05a04cb9dc	44cb8de0fc3427e6	1	0	3:12df40b	\N	2027-01-01T02:44:59.229Z	2027-01-01T02:44:59.229Z	\N	\N	\N	{"sums":3811494925343438}
8	postgres_orders	orders	orders/held.csv	present	408a7df912c7496c36fbf24046515a47c508221f323642b0888f3ecb94682947	1158	4178020268	1158:1798771498113743581:1798771498113743581:6436936	84829c05a04cb9dc	44cb8de0fc3427e6	20	0	22:12df40b	{"sha256":"5934e45c2c60a9112468e4b412c7655b4181e12c12173642440c8a542a86bf5a","size":38,"recipe":"84829c05a04cb9dc","rows":0,"path":"orders/held.csv","has_grown":false}	2027-01-01T02:44:59.229Z	2027-01-01T02:44:59.229Z	\N	\N	\N	{"sums":2746021231222246}
14	postgres_orders	orders	orders/failed.csv	pending	027018fac9c1dabd67a6c1365cea224bf3d2157d677f17e814f5594c71c8969d	8	\N	\N		44cb8de0fc3427e6	0	0	\N	\N	2027-01-01T02:44:59.780Z	2027-01-01T02:44:59.780Z	\N	\N	\N	{"cause":"failed"}
11	postgres_versions	versions	latest.csv	superseded	c76734bd05f76353819b64a48703ac9d3241aba2cbf3b3ef66d552c765d4b1b9	92	\N	92:1798771498113859321:1798771498113859321:6436940	ca593e4d62b9850e	44cb8de0fc3427e6	1	0	3:12df40b	\N	2027-01-01T02:44:59.305Z	2027-01-01T02:44:59.305Z	\N	\N	\N	{"sums":3762748992303489,"settings":[["ca593e4d62b9850e",{"timezone":"Europe/Berlin","columns":{"id":{"type":"integer","required":true},"name":{},"share":{"type":"float"},"total":{"type":"decimal(12,2)"},"paid":{"type":"boolean"},"day":{"type":"date"},"at":{"type":"timestamp"},"extra":{"type":"json"}}}]]}
15	postgres_versions	versions	latest.csv	present	e62776c18ef6c603917e8f68953ba8f21aa42437fc3e6e48c988f3c6000068ac	92	\N	92:1798771499461467491:1798771499461467491:6436940	ca593e4d62b9850e	44cb8de0fc3427e6	1	0	3:12df40b	\N	2027-01-01T02:44:59.862Z	2027-01-01T02:44:59.862Z	\N	\N	\N	{"sums":3762752253634924}
\.


COPY compatibility._reconciler_meta (format_version, generation, next_file_id) FROM stdin;
2	4c7157a72a7a39e646313e058a59f365	16
\.


COPY compatibility._reconciler_rejects (file_id, part, line, column_name, value, reason, raw, loaded, table_name) FROM stdin;
9	\N	3	id	six	"six" is not an integer.	six,Süd,0.5,12.30,true,2024-01-31,2024-01-31 08:00,[1]	f	\N
\.


COPY compatibility._reconciler_rows_merged (id, name, share, total, paid, day, at, extra, _file_id, _line, _reconciler_order) FROM stdin;
1	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	2	2	1
2	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	2	3	2
2	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	3	2	3
3	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	3	3	4
\.


COPY compatibility._reconciler_tables (name, shape) FROM stdin;
dropped	{"columns":{"id":"integer","name":"text","share":"float","total":"decimal(12,2)","paid":"boolean","day":"date","at":"timestamp","extra":"json"},"merge":null,"spellings":{},"private":{},"is_purging":false}
merged	{"columns":{"id":"integer","name":"text","share":"float","total":"decimal(12,2)","paid":"boolean","day":"date","at":"timestamp","extra":"json"},"merge":{"key":["id"],"order_by":[],"parent":null},"spellings":{},"private":{},"is_purging":false,"is_table":true}
orders	{"columns":{"id":"integer","name":"text","share":"float","total":"decimal(12,2)","paid":"boolean","day":"date","at":"timestamp","extra":"json"},"merge":null,"spellings":{},"private":{},"is_purging":false}
versions	{"columns":{"id":"integer","name":"text","share":"float","total":"decimal(12,2)","paid":"boolean","day":"date","at":"timestamp","extra":"json"},"merge":null,"spellings":{},"private":{},"is_purging":false}
\.


COPY compatibility.dropped (id, name, share, total, paid, day, at, extra, _file_id, _line) FROM stdin;
1	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	1	2
\.


COPY compatibility.merged (id, name, share, total, paid, day, at, extra, _file_id, _line) FROM stdin;
1	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	2	2
2	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	3	2
3	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	3	3
\.


COPY compatibility.orders (id, name, share, total, paid, day, at, extra, _file_id, _line) FROM stdin;
3	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	4	2
200	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	2
201	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	3
202	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	4
203	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	5
204	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	6
205	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	7
206	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	8
207	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	9
208	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	10
209	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	11
210	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	12
211	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	13
212	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	14
213	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	15
214	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	16
215	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	17
216	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	18
217	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	19
218	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	20
219	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	5	21
4	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	6	2
1	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	7	2
2	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	7	3
100	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	2
101	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	3
102	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	4
103	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	5
104	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	6
105	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	7
106	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	8
107	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	9
108	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	10
109	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	11
110	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	12
111	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	13
112	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	14
113	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	15
114	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	16
115	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	17
116	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	18
117	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	19
118	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	20
119	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	8	21
7	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	10	2
5	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	9	2
\.


COPY compatibility.versions (id, name, share, total, paid, day, at, extra, _file_id, _line) FROM stdin;
1	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	11	2
2	Süd	0.5	12.30	t	2024-01-31	2024-01-31 07:00:00+00	[1]	15	2
\.


SELECT pg_catalog.setval('compatibility._reconciler_rows_merged__reconciler_order_seq', 1000, true);


ALTER TABLE ONLY compatibility._reconciler_files
    ADD CONSTRAINT _reconciler_files_pkey PRIMARY KEY (file_id);


ALTER TABLE ONLY compatibility._reconciler_tables
    ADD CONSTRAINT _reconciler_tables_pkey PRIMARY KEY (name);


CREATE INDEX _reconciler_file_id_dropped_1 ON compatibility.dropped USING btree (_file_id);


CREATE INDEX _reconciler_file_id_merged_1 ON compatibility._reconciler_rows_merged USING btree (_file_id);


CREATE INDEX _reconciler_file_id_merged_2 ON compatibility.merged USING btree (_file_id);


CREATE INDEX _reconciler_file_id_orders_1 ON compatibility.orders USING btree (_file_id);


CREATE INDEX _reconciler_file_id_versions_1 ON compatibility.versions USING btree (_file_id);


CREATE UNIQUE INDEX _reconciler_files_path ON compatibility._reconciler_files USING btree (mapping, table_name, path) WHERE (state = ANY (ARRAY['present'::text, 'gone'::text, 'consuming'::text]));


CREATE INDEX _reconciler_key__reconciler_rows_merged ON compatibility._reconciler_rows_merged USING btree (id);


CREATE INDEX _reconciler_key_merged ON compatibility.merged USING btree (id);


CREATE INDEX _reconciler_rejects_file ON compatibility._reconciler_rejects USING btree (file_id, line);


