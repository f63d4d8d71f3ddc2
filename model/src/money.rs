//! Currencies, prices, sums, percentages, and the versions of the billing arithmetic. Money is decimal throughout.

use std::fmt;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

/// A version of the arithmetic that turns terms and usage into a bill. A closed month keeps its version and is always
/// recomputed by it, so that a change to the arithmetic causes no corrections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BillingVersion {
    /// The version of the months and archives that do not name one.
    #[default]
    V1,
    /// A reservation counts towards the pool of the GPUs that it covers, however its patterns are written. A pool
    /// costs nothing while an earlier one takes its place. The aggregator's rules override a node's rule for any
    /// tenant that both have.
    V2,
}

impl BillingVersion {
    pub const LATEST: BillingVersion = BillingVersion::V2;
}

/// An ISO 4217 currency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Currency(iso_currency::Currency);

impl Currency {
    pub fn code(self) -> &'static str {
        self.0.code()
    }

    /// Returns the decimal places of the minor unit: 2 for USD, 0 for JPY.
    pub fn decimals(self) -> u32 {
        self.0.exponent().map_or(2, u32::from)
    }

    /// Converts a number of minor units, such as cents, to a sum of this currency.
    pub fn to_decimal(self, minor_units: i128) -> Decimal {
        Decimal::from_i128_with_scale(minor_units, self.decimals())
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

    /// Returns the price in billionths of the currency's unit, which is exact.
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
        let text = unquoted(value);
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

/// A sum of money, as the operator wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Amount(Decimal);

impl Amount {
    const LIMIT: u64 = 1_000_000_000_000_000;

    /// Converts the sum to minor units. It is never rounded, since half a cent is most likely a typing mistake.
    pub fn minor_units(self, currency: Currency) -> Result<i128, String> {
        let amount = self.0.normalize();
        let places = currency.decimals();
        let Some(missing_places) = places.checked_sub(amount.scale()) else {
            return Err(format!("{amount} is not a sum of {}, which has {places} decimal places", currency.code()));
        };
        Ok(amount.mantissa() * 10_i128.pow(missing_places))
    }
}

impl std::str::FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Decimal::from_str_exact(text.trim()) {
            Err(_) => Err(format!("{text:?} is not a sum; write digits and a decimal point, such as \"1200.50\"")),
            Ok(amount) if amount.is_sign_negative() => Err(format!("the sum {text} is negative")),
            Ok(amount) if amount >= Self::LIMIT.into() => Err(format!("a sum must be below {}", Self::LIMIT)),
            Ok(amount) => Ok(Amount(amount)),
        }
    }
}

impl TryFrom<toml::Value> for Amount {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        unquoted(value).parse()
    }
}

/// A percentage from 0 to 100%. It must be written with its sign, since 0.5 could mean a half or half a percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Percent(u32);

impl Percent {
    /// 100%, in millionths.
    pub const WHOLE: i128 = 1_000_000;

    pub const fn from_millionths(millionths: u32) -> Self {
        Percent(millionths)
    }

    pub fn millionths(self) -> i128 {
        self.0.into()
    }

    /// Returns the number before the sign: 12.5 for 12.5%.
    pub fn decimal(self) -> Decimal {
        Decimal::new(self.0.into(), 4).normalize()
    }
}

impl TryFrom<toml::Value> for Percent {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = unquoted(value);
        let number = text.trim().strip_suffix('%').and_then(|number| Decimal::from_str_exact(number.trim()).ok());
        match number {
            Some(number) if (Decimal::ZERO..=Decimal::ONE_HUNDRED).contains(&number) && number.scale() <= 4 => {
                Ok(Percent(number.mantissa() as u32 * 10_u32.pow(4 - number.scale())))
            }
            _ => Err(format!(
                "{text:?} is not a percentage from \"0%\" to \"100%\", in quotes, with up to four decimal places"
            )),
        }
    }
}

pub(crate) fn unquoted(value: toml::Value) -> String {
    match value {
        toml::Value::String(text) => text,
        other => other.to_string(),
    }
}
