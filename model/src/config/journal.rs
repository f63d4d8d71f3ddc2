//! The `[journal]` table: the operator's codes in the general ledger.

use std::str::FromStr;

use serde::Deserialize;

use crate::text::MAX_TEXT_BYTES;

/// The settings of the `[journal]` table. A journal has a plain default for each one that is not set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Journal {
    /// The account that is debited for a tenant that has no `account`.
    pub expense_account: Option<Code>,
    /// The account that is credited with what the tenants pay.
    pub recovery_account: Option<Code>,
    /// The cost centre that is credited, which is the operator's own.
    #[serde(alias = "recovery_cost_center")]
    pub recovery_cost_centre: Option<Code>,
    /// The company or entity in whose books the entries are posted.
    pub company: Option<Code>,
    /// The text with which each entry's reference begins.
    pub reference_prefix: Option<Code>,
}

/// A code of the general ledger. It is text, so that it keeps its leading zeros.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Code(String);

impl Code {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<toml::Value> for Code {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Code, String> {
        value.as_str().ok_or("a code is text, so write it in quotes, as in \"0417\"")?.parse()
    }
}

impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> Result<Code, String> {
        if !(1..=MAX_TEXT_BYTES).contains(&text.len()) {
            return Err(format!("a code has 1 to {MAX_TEXT_BYTES} bytes"));
        }
        if text.trim() != text || text.contains(char::is_control) {
            return Err(format!("the code {text:?} has a control character, or a space at one end"));
        }
        Ok(Code(text.to_owned()))
    }
}
