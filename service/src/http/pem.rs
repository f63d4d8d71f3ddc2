//! Certificates and keys in PEM.

use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::watched::{FileError, Files};

/// The text of a PEM file, with the path that errors name.
pub(crate) struct Pem {
    pub path: PathBuf,
    pub text: String,
}

impl Pem {
    pub fn read(files: &mut Files, path: &Path) -> Result<Pem, FileError> {
        Ok(Pem { path: path.to_owned(), text: files.text(path)? })
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, FileError> {
        let parsed = CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>();
        match parsed {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err(FileError::new(&self.path, "expected certificates in PEM")),
        }
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, FileError> {
        PrivateKeyDer::from_pem_slice(self.text.as_bytes())
            .map_err(|_| FileError::new(&self.path, "expected a private key in PEM, with no passphrase"))
    }

    /// Explains why rustls refused this key together with its certificate.
    pub fn key_error(&self, cause: rustls::Error) -> FileError {
        match cause {
            rustls::Error::InconsistentKeys(_) => FileError::new(&self.path, "the key is not that of the certificate"),
            cause => FileError::new(&self.path, format!("the key and its certificate cannot be used: {cause}")),
        }
    }
}
