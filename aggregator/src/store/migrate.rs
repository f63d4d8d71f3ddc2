//! Brings a ledger's schema up to date.
//!
//! The table `migration` has a row for each schema version that the ledger has passed through. A released migration is
//! never edited: a change to the schema is a new file, and a new entry in [`MIGRATIONS`].

use std::path::Path;

use duckdb::{AccessMode, Connection};

use super::{StoreError, catalogue, database};

/// The SQL that takes a ledger from the previous migration's version to `version`.
pub(super) struct Migration {
    version: usize,
    sql: &'static str,
}

/// The first migration makes the first released schema from nothing. Earlier versions cannot be opened.
pub(super) const MIGRATIONS: &[Migration] = &[
    Migration { version: 8, sql: include_str!("migrations/0008_ledger.sql") },
    Migration { version: 9, sql: include_str!("migrations/0009_imports_and_funding.sql") },
];

/// Fails unless `migrations` know the schema version `found`.
fn check_supported(found: usize, migrations: &[Migration]) -> Result<(), StoreError> {
    let oldest = migrations.first().map_or(0, |migration| migration.version);
    let known = migrations.last().map_or(0, |migration| migration.version);
    if found > known {
        Err(StoreError::Newer { found, known })
    } else if found < oldest {
        Err(StoreError::Older { found, oldest })
    } else {
        Ok(())
    }
}

/// Returns the migrations that make exactly the schema `version`.
pub(super) fn up_to(version: usize) -> Result<&'static [Migration], StoreError> {
    check_supported(version, MIGRATIONS)?;
    Ok(&MIGRATIONS[..MIGRATIONS.partition_point(|migration| migration.version <= version)])
}

/// Checks the schema version without writing. Opening a ledger for writing folds its log into it, and a ledger that
/// this program cannot use must stay as it is.
pub(super) fn refuse_unsupported(path: &Path) -> Result<(), StoreError> {
    let settings = database::settings()?.access_mode(AccessMode::ReadOnly)?;
    // Any other trouble is for the real opening to repair or to report.
    let Ok(connection) = Connection::open_with_flags(path, settings) else { return Ok(()) };
    match catalogue::schema_version(&connection) {
        Ok(0) | Err(_) => Ok(()),
        Ok(found) => check_supported(found, MIGRATIONS),
    }
}

/// Applies the migrations that the database lacks, each in one transaction with its version.
pub(super) fn run(connection: &mut Connection, migrations: &[Migration]) -> Result<(), StoreError> {
    connection.execute_batch("CREATE TABLE IF NOT EXISTS migration (version BIGINT NOT NULL)")?;
    let mut version = catalogue::schema_version(connection)?;
    if version != 0 {
        check_supported(version, migrations)?;
    }
    for migration in migrations {
        if migration.version <= version {
            continue;
        }
        let transaction = connection.transaction()?;
        transaction.execute_batch(migration.sql)?;
        for passed in version + 1..=migration.version {
            transaction.execute("INSERT INTO migration VALUES (?)", [passed])?;
        }
        transaction.commit()?;
        version = migration.version;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Migration = Migration { version: 1, sql: "CREATE TABLE t AS SELECT 1 AS n" };
    const SECOND: Migration = Migration { version: 2, sql: "UPDATE t SET n = n + 1" };
    const FAILING: Migration = Migration { version: 2, sql: "UPDATE t SET n = 100; SELECT missing FROM t" };

    #[test]
    fn each_migration_runs_once_and_whole_and_a_newer_ledger_is_refused() {
        let mut database = Connection::open_in_memory().unwrap();
        run(&mut database, &[FIRST]).unwrap();
        assert!(run(&mut database, &[FIRST, FAILING]).is_err());
        run(&mut database, &[FIRST, SECOND]).unwrap();
        run(&mut database, &[FIRST, SECOND]).unwrap();

        assert!(matches!(run(&mut database, &[FIRST]), Err(StoreError::Newer { found: 2, known: 1 })));
        assert_eq!(database.query_row("SELECT n FROM t", [], |row| row.get::<_, i32>(0)).unwrap(), 2);
    }
}
