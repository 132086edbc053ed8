"""The PostgreSQL backend. It needs psycopg, so it is imported only for a PostgreSQL address."""
