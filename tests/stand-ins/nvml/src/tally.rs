//! Writes a line for each call to the file that [`TALLY_VARIABLE`](crate::TALLY_VARIABLE) names, if it names one.

use std::fmt::Arguments;
use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

static FILE: LazyLock<Option<File>> =
    LazyLock::new(|| File::options().append(true).create(true).open(std::env::var_os(crate::TALLY_VARIABLE)?).ok());

pub fn note(what: Arguments) {
    // One write, so that threads' lines do not mix.
    if let Some(mut file) = FILE.as_ref() {
        let _ = file.write_all(format!("{what}\n").as_bytes());
    }
}

/// Records a call by the name of `Body`, since a closure's type is named after the function that it is in.
pub fn note_call<Body>() {
    if FILE.is_some() {
        let name = std::any::type_name::<Body>().split("::").find(|part| part.starts_with("nvml"));
        note(format_args!("{}", name.unwrap_or("other")));
    }
}
