"""The tables of an engine's database, which `backlog`, `claims` and `ledger` share."""

from sqlite_utils import Database, Migrations

migrations = Migrations("actions")


@migrations()
def _create(database: Database) -> None:
    for statement in (
        """create table jobs (id integer primary key autoincrement, state text, rule text, destination blob,
        received real, size integer, job text, failed real, error text, checksum integer)""",
        "create index by_rule on jobs (state, rule)",
        "create index by_destination on jobs (destination, state)",
        "create table pieces (job integer references jobs on delete cascade, data blob, checksum integer)",
        "create index by_job on pieces (job)",
        "create table notes (name text primary key, value text)",
        "create table claims (destination blob, job integer, primary key (destination, job))",
        "create index by_claimant on claims (job)",
        "create table finished (tag blob primary key, bounds text)",
        "create table open (tag blob, number integer, product text, primary key (tag, number))",
    ):
        database.execute(statement)
