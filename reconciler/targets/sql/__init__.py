"""What the SQLite, DuckDB and Postgres targets share: tables whose rows change together with their receipts.

database        what differs between them, which each of those packages fills in
database_file   the part of that, and of the options, that is the same for SQLite and DuckDB
target          reads, and begins transactions
transaction     writes rows, rejects and receipts
counting        checks that inserts and deletes took every row
bookkeeping     the tables that hold the receipts, the rejects and the generation token
tables          creates and alters the tables that hold users' rows, with `retyping` and `stored_types`
"""
