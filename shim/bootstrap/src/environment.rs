//! The environment that the program is started again with.

use alloc::borrow::Cow;
use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;

const AUDIT_PREFIX: &[u8] = b"LD_AUDIT=";
/// The end of this library's path.
const FILE_NAME: &[u8] = b"/shim-bootstrap.so";

/// A list of `NAME=VALUE`, none of which loads this library.
pub struct Environment<'a> {
    variables: Vec<Cow<'a, CStr>>,
    /// The folder that this library was loaded from.
    pub folder: &'a [u8],
}

impl<'a> Environment<'a> {
    /// Takes this library out of `LD_AUDIT`, and keeps any other auditor. Returns nothing if it is not there, since
    /// whatever else has loaded it would then load it again without end.
    pub fn without_bootstrap(original: &[&'a CStr]) -> Option<Environment<'a>> {
        let mut variables = Vec::new();
        let mut folder = None;
        for &variable in original {
            let Some(auditors) = variable.to_bytes().strip_prefix(AUDIT_PREFIX) else {
                variables.push(Cow::Borrowed(variable));
                continue;
            };
            let mut others = Vec::new();
            for auditor in auditors.split(|&byte| byte == b':').filter(|auditor| !auditor.is_empty()) {
                match auditor.strip_suffix(FILE_NAME) {
                    Some(parent) => folder = Some(parent),
                    None => others.push(auditor),
                }
            }
            if !others.is_empty() {
                variables.push(Cow::Owned(CString::new([AUDIT_PREFIX, &others.join(&b':')].concat()).ok()?));
            }
        }
        Some(Environment { variables, folder: folder? })
    }

    /// Sets the variables of the launcher's answer. Each ends with a zero byte, and one more ends the answer. An answer
    /// that was cut short sets nothing.
    pub fn set_all(&mut self, answer: &[u8]) {
        let Some(assignments) = answer.strip_suffix(b"\0\0") else { return };
        for assignment in assignments.split(|&byte| byte == 0) {
            let Some(name) = assignment.split_inclusive(|&byte| byte == b'=').next() else { continue };
            self.variables.retain(|variable| !variable.to_bytes().starts_with(name));
            self.variables.extend(CString::new(assignment).map(Cow::Owned));
        }
    }

    pub fn variables(&self) -> Vec<&CStr> {
        self.variables.iter().map(AsRef::as_ref).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_library_is_taken_out_of_the_auditors() {
        let alone = Environment::without_bootstrap(&[c"A=1", c"LD_AUDIT=/run/x/shim-bootstrap.so", c"B="]).unwrap();
        assert_eq!((alone.folder, alone.variables()), (&b"/run/x"[..], vec![c"A=1", c"B="]));
        let among = Environment::without_bootstrap(&[c"LD_AUDIT=/a.so:/x/shim-bootstrap.so::b.so"]).unwrap();
        assert_eq!(among.variables(), [c"LD_AUDIT=/a.so:b.so"]);
        assert!(Environment::without_bootstrap(&[c"LD_AUDIT=/a.so", c"B=/x/shim-bootstrap.so"]).is_none());
    }

    #[test]
    fn only_a_whole_answer_sets_variables() {
        let after = |answer: &[u8]| {
            let mut environment =
                Environment::without_bootstrap(&[c"LD_AUDIT=/shim-bootstrap.so", c"A=1", c"AB=2"]).unwrap();
            environment.set_all(answer);
            environment.variables().iter().map(|variable| variable.to_str().unwrap()).collect::<Vec<_>>().join(" ")
        };
        let answer = b"A=x=y\0C=3\0\0";
        assert_eq!(after(answer), "AB=2 A=x=y C=3");
        for length in 0..answer.len() {
            assert_eq!(after(&answer[..length]), "A=1 AB=2");
        }
    }
}
