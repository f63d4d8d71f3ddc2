//! The protocol of the socket. A command sends a line of JSON, and then any tables that it announces as an Arrow IPC
//! stream. The server responds with JSON and closes the connection.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::os::unix::net::UnixStream;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{LedgerError, Request, audit};

/// The line of JSON that a request begins with.
#[derive(Serialize, Deserialize)]
pub(super) struct RequestHeader {
    pub request: Request,
    /// The text of the configuration to apply, or `None` for the server's.
    pub config: Option<String>,
    /// The user to name in the audit log. It is not checked, since whoever can open the socket can rewrite the ledger.
    pub actor: String,
    /// The number of tables that follow. An Arrow stream that is cut between two tables would look complete without it.
    tables: usize,
}

pub(super) fn connection_error(cause: impl ToString) -> LedgerError {
    LedgerError::Connection(cause.to_string())
}

/// Sends a request to the server, and waits for its response.
pub(super) fn send_request(
    stream: &UnixStream,
    config: Option<&str>,
    request: Request,
    tables: &[RecordBatch],
) -> Result<Value, LedgerError> {
    let header = RequestHeader {
        request,
        actor: audit::current_user(),
        config: config.map(str::to_owned),
        tables: tables.len(),
    };
    let mut output = BufWriter::new(stream);
    writeln!(output, "{}", serde_json::to_string(&header)?).map_err(connection_error)?;

    if let Some(first) = tables.first() {
        let mut writer = StreamWriter::try_new(&mut output, first.schema_ref()).map_err(connection_error)?;
        for table in tables {
            writer.write(table).map_err(connection_error)?;
        }
        writer.finish().map_err(connection_error)?;
    }
    output.flush().map_err(connection_error)?;

    let response: Result<Value, String> = serde_json::from_reader(BufReader::new(stream)).map_err(connection_error)?;
    response.map_err(LedgerError::Server)
}

/// Reads a request and its tables. Returns `None` if the command connected only to learn that a server is there.
pub(super) fn read_request(stream: &UnixStream) -> Result<Option<(RequestHeader, Vec<RecordBatch>)>, LedgerError> {
    let mut reader = BufReader::new(stream);
    let mut line = String::new();
    if reader.read_line(&mut line).map_err(connection_error)? == 0 {
        return Ok(None);
    }
    let header: RequestHeader = serde_json::from_str(&line)?;

    let mut tables = Vec::new();
    if header.tables > 0 {
        tables = StreamReader::try_new(reader, None).and_then(Iterator::collect).map_err(connection_error)?;
    }
    if tables.len() != header.tables {
        return Err(connection_error("the rows were cut short"));
    }
    Ok(Some((header, tables)))
}

/// Sends a request's result, or the message of its error.
pub(super) fn send_response(mut stream: &UnixStream, response: Result<Value, LedgerError>) -> Result<(), LedgerError> {
    let body = serde_json::to_vec(&response.map_err(|error| error.to_string()))?;
    stream.write_all(&body).map_err(connection_error)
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
        let header = RequestHeader { request: Request::Verify, actor: String::new(), config: None, tables: 2 };
        writeln!(command, "{}", serde_json::json!(header)).unwrap();
        StreamWriter::try_new(command, table.schema_ref()).unwrap().write(&table).unwrap();
        assert!(read_request(&server).is_err_and(|error| error.to_string().contains("cut short")));
    }
}
