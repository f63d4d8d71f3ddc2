//! What passes over the socket: a line of JSON, the rows that it announces as an Arrow IPC stream,
//! and then the answer as JSON.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::os::unix::net::UnixStream;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{LedgerError, Request, audit};

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    pub request: Request,
    /// The text of the configuration to apply, if not the server's.
    pub config: Option<String>,
    /// Taken on trust, since whoever can open the socket can rewrite the ledger too.
    pub actor: String,
    /// An Arrow stream that is cut between two tables looks whole, so they are counted.
    tables: usize,
}

pub(super) fn broken(cause: impl ToString) -> LedgerError {
    LedgerError::Connection(cause.to_string())
}

pub(super) fn ask(
    stream: &UnixStream,
    config: Option<&str>,
    request: Request,
    tables: &[RecordBatch],
) -> Result<Value, LedgerError> {
    let mut out = BufWriter::new(stream);
    writeln!(
        out,
        "{}",
        serde_json::to_string(&Head {
            request,
            actor: audit::this_user(),
            config: config.map(str::to_owned),
            tables: tables.len()
        })?
    )
    .map_err(broken)?;
    if let Some(first) = tables.first() {
        let mut writer = StreamWriter::try_new(&mut out, first.schema_ref()).map_err(broken)?;
        tables.iter().try_for_each(|table| writer.write(table)).and_then(|()| writer.finish()).map_err(broken)?;
    }
    out.flush().map_err(broken)?;
    let answer: Result<Value, String> = serde_json::from_reader(BufReader::new(stream)).map_err(broken)?;
    answer.map_err(LedgerError::Server)
}

/// `None` if the other side only wanted to know that a server is there.
pub(super) fn receive(stream: &UnixStream) -> Result<Option<(Head, Vec<RecordBatch>)>, LedgerError> {
    let (mut reader, mut line) = (BufReader::new(stream), String::new());
    if reader.read_line(&mut line).map_err(broken)? == 0 {
        return Ok(None);
    }
    let head: Head = serde_json::from_str(&line)?;
    let mut tables = Vec::new();
    if head.tables > 0 {
        tables = StreamReader::try_new(reader, None).and_then(Iterator::collect).map_err(broken)?;
    }
    if tables.len() != head.tables {
        return Err(broken("the rows were cut short"));
    }
    Ok(Some((head, tables)))
}

pub(super) fn answer(mut stream: &UnixStream, answer: Result<Value, LedgerError>) -> Result<(), LedgerError> {
    stream.write_all(&serde_json::to_vec(&answer.map_err(|error| error.to_string()))?).map_err(broken)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, Int64Array};

    use super::*;

    #[test]
    fn rows_from_a_command_that_died_halfway_are_refused() {
        let (mut command, server) = UnixStream::pair().unwrap();
        let table = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1])) as ArrayRef)]).unwrap();
        writeln!(
            command,
            "{}",
            serde_json::json!(Head { request: Request::Verify, actor: String::new(), config: None, tables: 2 })
        )
        .unwrap();
        StreamWriter::try_new(command, table.schema_ref()).unwrap().write(&table).unwrap();
        assert!(receive(&server).is_err_and(|error| error.to_string().contains("cut short")));
    }
}
