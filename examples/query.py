"""Runs the caller's SQL over the caller's rows: work for a sandbox with tight limits.

curl localhost:8080/fn/query -d '{"rows": [{"n": 1}, {"n": 2}], "sql": "SELECT sum(n) FROM rows"}'
"""

import sqlite3
from contextlib import closing


def handler(request):
    match request.json():
        case {"rows": [dict(first), *_] as rows, "sql": str(sql)} if first:
            try:
                return run(sql, list(first), rows)
            except sqlite3.Error as error:
                return {"error": str(error)}, 422
    return {"error": 'send {"rows": [{...}, ...], "sql": "SELECT ... FROM rows"}'}, 422


def run(sql, columns, rows):
    names = ", ".join('"{}"'.format(name.replace('"', '""')) for name in columns)
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        database.execute(f"CREATE TABLE rows ({names})")
        database.executemany(
            f"INSERT INTO rows VALUES ({', '.join('?' * len(columns))})",
            ([row.get(name) for name in columns] for row in rows),
        )
        return [dict(row) for row in database.execute(sql)]
