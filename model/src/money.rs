//! Currencies and prices. Money is decimal throughout.

use std::fmt;

use rust_decimal::Decimal;
use serde::Deserialize;

/// An ISO 4217 currency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Currency(iso_currency::Currency);

impl Currency {
    pub fn code(self) -> &'static str {
        self.0.code()
    }

    /// Decimal places of the minor unit: 2 for USD, 0 for JPY.
    pub fn decimals(self) -> u32 {
        self.0.exponent().map_or(2, u32::from)
    }
}

impl Default for Currency {
    fn default() -> Self {
        Currency(iso_currency::Currency::USD)
    }
}

impl TryFrom<String> for Currency {
    type Error = String;

    fn try_from(code: String) -> Result<Self, String> {
        iso_currency::Currency::from_code(&code.to_ascii_uppercase())
            .map(Currency)
            .ok_or_else(|| format!("{code:?} is not an ISO 4217 currency code, such as \"USD\" or \"EUR\""))
    }
}

/// The price of an hour, as the operator wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Price(Decimal);

impl Price {
    const DECIMALS: u32 = 9;
    const LIMIT: u32 = 1_000_000_000;

    /// The price in billionths of the currency's unit, which is exact.
    pub fn billionths(self) -> i128 {
        self.0.mantissa() * 10_i128.pow(Self::DECIMALS - self.0.scale())
    }

    pub fn decimal(self) -> Decimal {
        self.0
    }
}

impl TryFrom<toml::Value> for Price {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = match value {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        match Decimal::from_str_exact(text.trim()) {
            Err(_) => Err(format!("{text:?} is not a price; write digits and a decimal point, such as \"2.50\"")),
            Ok(price) if price.is_sign_negative() => Err(format!("the price {text} is negative")),
            Ok(price) if price >= Self::LIMIT.into() => Err(format!("a price must be below {}", Self::LIMIT)),
            Ok(price) if price.scale() > Self::DECIMALS => {
                Err(format!("a price has at most {} decimal places", Self::DECIMALS))
            }
            Ok(price) => Ok(Price(price)),
        }
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
