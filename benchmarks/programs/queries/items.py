"""items.flow for DuckDB. Its columns have the narrowest types that fit, and it gets the best of three runs."""

import json
import sys
import time

import duckdb

database = duckdb.connect()
database.execute("""
    SET enable_progress_bar = false;
    CREATE MACRO fold(x) AS xor(x, x >> 16);
    CREATE MACRO mix(x) AS (fold(x) * 73244475) & 4294967295;
    CREATE MACRO draw(i, number, choices) AS fold(mix(mix((i * 8 + number) % 2147483647))) % choices;
    CREATE TYPE region AS ENUM ('Africa', 'America', 'Asia', 'Europe', 'Oceania')""")
database.execute(f"""
    CREATE TABLE items AS SELECT
        draw(i, 0, 2500)::SMALLINT AS day,
        draw(i, 1, 50)::UTINYINT AS quantity,
        draw(i, 2, 10000000)::DOUBLE / 100 AS price,
        draw(i, 3, 11)::DOUBLE / 100 AS discount,
        enum_range(NULL::region)[draw(i, 4, 5) + 1]::region AS region,
        draw(i, 5, 4) = 0 AS returned
    FROM range({int(sys.argv[1])}) AS numbers(i)""")
for sql in sys.argv[2:]:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        rows = database.execute(sql).fetchall()
        times.append(time.perf_counter() - start)
    print(json.dumps({"ms": min(times) * 1000, "rows": rows}))
