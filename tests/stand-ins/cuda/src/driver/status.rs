//! The driver's error codes, with the values of `cuda.h`.

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    InvalidValue = 1,
    NotInitialized = 3,
    Deinitialized = 4,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidContext = 201,
    OperatingSystem = 304,
    InvalidHandle = 400,
    IllegalState = 401,
    NotReady = 600,
    ContextIsDestroyed = 709,
    CaptureUnsupported = 900,
    CaptureInvalidated = 901,
    CaptureImplicit = 906,
    CapturedEvent = 907,
    CaptureWrongThread = 908,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    /// Whether a real driver might have crashed on the call, or spoiled a capture.
    pub fn is_illegal(self) -> bool {
        matches!(self, Error::InvalidHandle | Error::ContextIsDestroyed) || self as i32 >= 900
    }
}

impl From<std::io::Error> for Error {
    fn from(_: std::io::Error) -> Error {
        Error::OperatingSystem
    }
}

/// Stores a result where the caller has asked for it.
pub fn put<T>(place: Option<&mut T>, value: T) -> Result {
    *place.ok_or(Error::InvalidValue)? = value;
    Ok(())
}
