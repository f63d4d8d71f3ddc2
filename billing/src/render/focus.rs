//! Writes a statement in FOCUS, the FinOps Open Cost and Usage Specification. Each line and correction that has a cost
//! is one row, or one for each cost centre that shares it.

use std::ops::Range;

use gpuledger_model::config::RateUnit;
use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::Decimal;
use serde_json::json;

use super::sheet::Type::{Flag, Number, Text, Time};
use super::sheet::{Column, HOURS, MONEY, Sheet, Value};
use super::words;
use crate::statement::{BilledPart, Cause, Correction, Kind, Line, LinePart, Origin, Statement, TenantTotal};

/// The version of FOCUS, which decides the columns.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Version {
    #[default]
    #[value(name = "1.2")]
    V1_2,
    #[value(name = "1.4")]
    V1_4,
}

/// One line or correction that has a cost.
struct Row<'a> {
    statement: &'a Statement,
    tenant: &'a TenantTotal,
    line: &'a Line,
    part: &'a LinePart,
    correction: Option<&'a Correction>,
    cost: Decimal,
    /// The unpriced hours of the whole file, so that whoever gets only the file knows that usage is missing from it.
    hours_left_out: Decimal,
}

impl Row<'_> {
    /// Returns the tenant at the top of this tenant's tree, which gets the invoice.
    fn account(&self) -> &String {
        self.part.payer.ancestors.last().unwrap_or(&self.tenant.tenant)
    }

    /// Returns the month that the row corrects, if that is an earlier one.
    fn corrected_month(&self) -> Option<Month> {
        let month = self.correction?.corrects.month;
        (month != self.statement.month).then_some(month)
    }

    /// Returns the dates of the charge. A correction keeps those of the month that it corrects.
    fn period(&self) -> Range<Timestamp> {
        let month = match self.corrected_month() {
            Some(month) => month.range(&self.statement.timezone.parse().unwrap_or_default()),
            None => self.statement.start..self.statement.end,
        };
        self.part.payer.from.unwrap_or(month.start)..self.part.payer.until.unwrap_or(month.end)
    }

    /// Returns the charge category. A reservation is usage and not a purchase, since it is paid by the hour as it runs.
    fn category(&self) -> &'static str {
        match self.line.kind {
            Kind::Credit if self.cost.is_sign_negative() => "Credit",
            Kind::Credit | Kind::CostMove => "Adjustment",
            _ => "Usage",
        }
    }

    /// Returns `value`, or null for a credit or a move, which is not for any product.
    fn unless_credit(&self, value: impl Into<Value>) -> Value {
        if self.line.kind.is_money() { NULL } else { value.into() }
    }

    /// Returns the quantity that is priced. A share of idle cost counts as one unit.
    fn quantity(&self) -> Decimal {
        match self.line.kind {
            Kind::Idle if self.cost.is_sign_negative() => Decimal::NEGATIVE_ONE,
            Kind::Idle => Decimal::ONE,
            _ => self.line.quantity().unwrap_or_default(),
        }
    }

    fn unit(&self) -> &'static str {
        match self.line.rate.as_ref().map(|rate| rate.unit) {
            None if self.line.kind == Kind::Idle => "Units",
            None | Some(RateUnit::GpuHour) => "GPU-Hours",
            Some(RateUnit::InstanceHour) => "Instance-Hours",
            Some(RateUnit::GibHour) => "GiB-Hours",
            Some(RateUnit::Kwh) => "Kilowatt-Hours",
        }
    }

    /// Returns the unit price before the discount. A line without a rate is one unit at its cost.
    fn list_price(&self) -> Decimal {
        self.line.rate.as_ref().map_or(self.cost.abs(), |rate| rate.price)
    }

    /// Returns the unit price after the discount.
    fn contracted_price(&self) -> Decimal {
        let Some(rate) = &self.line.rate else { return self.list_price() };
        (rate.price * (Decimal::ONE - rate.discount_percent / Decimal::ONE_HUNDRED)).normalize()
    }

    /// Returns the cost of the row's quantity at a price. It is not rounded, since FOCUS wants the exact product.
    fn cost_at(&self, price: Decimal) -> Value {
        if self.line.kind.is_money() {
            return decimal(self.cost);
        }
        decimal(price.checked_mul(self.quantity()).map_or(self.cost, |product| product.normalize()))
    }

    /// Returns the quantity that was consumed and its unit. A credit has neither.
    fn consumed(&self) -> Option<(Decimal, &'static str)> {
        match self.line.kind {
            Kind::Credit | Kind::CostMove => None,
            Kind::Usage => Some((self.line.gpu_hours, "GPU-Hours")),
            Kind::Reservation => Some((self.quantity(), "Reservation-Hours")),
            _ => Some((self.quantity(), self.unit())),
        }
    }

    fn sku(&self) -> String {
        let Line { kind, model, profile, sharing, .. } = self.line;
        let parts = [Some(<&str>::from(kind)), Some(model), profile.as_deref(), sharing.map(<&str>::from)];
        parts.into_iter().flatten().collect::<Vec<_>>().join("/")
    }

    fn description(&self) -> String {
        let subject = words::subject(self.line);
        match self.correction {
            Some(correction) => format!("{subject} ({}, {})", correction.corrects.month, words::cause(correction)),
            None => subject,
        }
    }

    fn tags(&self) -> String {
        let mut tags = json!({"gpuledger/tenant": self.tenant.tenant});
        if let Some(parent) = self.part.parent() {
            tags["gpuledger/parent"] = json!(parent);
        }
        if let Some(cost_centre) = &self.part.cost_centre {
            tags["gpuledger/cost_centre"] = json!(cost_centre);
        }
        tags.to_string()
    }

    fn pricing_category(&self) -> &'static str {
        if self.line.kind == Kind::Idle || self.line.rate.as_ref().is_some_and(|rate| rate.origin == Origin::Recovery) {
            "Dynamic"
        } else {
            "Standard"
        }
    }
}

/// Writes a number with a decimal point, even in yen. Readers would otherwise take the column for integers.
fn decimal(mut value: Decimal) -> Value {
    value.rescale(value.scale().max(1));
    value.into()
}

const NULL: Value = Value(None);

fn columns<'a>() -> Vec<Column<Row<'a>>> {
    vec![
        ("BilledCost", MONEY, |row| decimal(row.cost)),
        ("BillingAccountId", Text, |row| row.account().into()),
        ("BillingAccountName", Text, |row| row.account().into()),
        ("BillingCurrency", Text, |row| (&row.statement.currency).into()),
        ("BillingPeriodEnd", Time, |row| row.statement.end.into()),
        ("BillingPeriodStart", Time, |row| row.statement.start.into()),
        ("ChargeCategory", Text, |row| row.category().into()),
        ("ChargeClass", Text, |row| row.corrected_month().map(|_| "Correction").into()),
        ("ChargeDescription", Text, |row| row.description().into()),
        ("ChargeFrequency", Text, |row| match row.line.kind {
            Kind::Reservation => "Recurring".into(),
            Kind::Credit | Kind::CostMove => "One-Time".into(),
            _ => "Usage-Based".into(),
        }),
        ("ChargePeriodEnd", Time, |row| row.period().end.into()),
        ("ChargePeriodStart", Time, |row| row.period().start.into()),
        ("CommitmentDiscountStatus", Text, |_| NULL),
        ("ConsumedQuantity", HOURS, |row| row.consumed().map(|(quantity, _)| decimal(quantity)).into()),
        ("ConsumedUnit", Text, |row| row.consumed().map(|(_, unit)| unit).into()),
        ("ContractedCost", MONEY, |row| row.cost_at(row.contracted_price())),
        ("ContractedUnitPrice", Number(2), |row| row.unless_credit(decimal(row.contracted_price()))),
        ("EffectiveCost", MONEY, |row| decimal(row.cost)),
        ("HostProviderName", Text, |row| (&row.statement.issuer).into()),
        ("InvoiceDetailId", Text, |row| row.statement.closed.as_ref().map(|_| &row.line.id).into()),
        ("InvoiceId", Text, |row| {
            row.statement.closed.as_ref().map(|_| format!("{}/{}", row.statement.month, row.account())).into()
        }),
        ("InvoiceIssuerName", Text, |row| (&row.statement.issuer).into()),
        ("ListCost", MONEY, |row| row.cost_at(row.list_price())),
        ("ListUnitPrice", Number(2), |row| row.unless_credit(decimal(row.list_price()))),
        ("PricingCategory", Text, |row| row.unless_credit(row.pricing_category())),
        ("PricingCurrency", Text, |row| (&row.statement.currency).into()),
        ("PricingCurrencyContractedUnitPrice", Number(2), |row| row.unless_credit(decimal(row.contracted_price()))),
        ("PricingCurrencyEffectiveCost", MONEY, |row| decimal(row.cost)),
        ("PricingCurrencyListUnitPrice", Number(2), |row| row.unless_credit(decimal(row.list_price()))),
        ("PricingQuantity", HOURS, |row| row.unless_credit(decimal(row.quantity()))),
        ("PricingUnit", Text, |row| row.unless_credit(row.unit())),
        ("ProviderName", Text, |row| (&row.statement.issuer).into()),
        ("PublisherName", Text, |row| (&row.statement.issuer).into()),
        ("ResourceId", Text, |_| NULL),
        ("ResourceName", Text, |_| NULL),
        ("ResourceType", Text, |_| NULL),
        ("ServiceCategory", Text, |_| "Compute".into()),
        ("ServiceName", Text, |_| "GPU".into()),
        ("ServiceProviderName", Text, |row| (&row.statement.issuer).into()),
        ("ServiceSubcategory", Text, |_| "Other (Compute)".into()),
        ("SkuId", Text, |row| row.unless_credit(row.sku())),
        ("SkuMeter", Text, |row| row.unless_credit(<&str>::from(row.line.kind))),
        ("SkuPriceDetails", Text, |_| NULL),
        ("SkuPriceId", Text, |row| row.unless_credit(format!("{}@{}/{}", row.sku(), row.list_price(), row.unit()))),
        ("SubAccountId", Text, |row| (&row.tenant.tenant).into()),
        ("SubAccountName", Text, |row| (&row.tenant.tenant).into()),
        ("Tags", Text, |row| row.tags().into()),
        ("x_LineId", Text, |row| (&row.line.id).into()),
        ("x_CorrectedLineId", Text, |row| {
            row.correction.and_then(|correction| correction.corrects.line.as_ref()).into()
        }),
        (
            "x_Basis",
            Text,
            |row| {
                if row.line.basis.is_empty() { NULL } else { json!(row.line.basis).to_string().into() }
            },
        ),
        ("x_Coverage", HOURS, |row| row.statement.coverage.share.into()),
        ("x_Simulated", Flag, |row| row.statement.simulated.into()),
        ("x_UnpricedGpuHoursLeftOut", HOURS, |row| row.hours_left_out.into()),
    ]
}

/// Makes the dataset. FOCUS cannot express an unknown cost, so unpriced usage is left out.
pub fn sheet(statement: &Statement, version: Version) -> Sheet {
    let absent: &[&str] = match version {
        Version::V1_2 => &["HostProviderName", "InvoiceDetailId", "ServiceProviderName"],
        Version::V1_4 => &["CommitmentDiscountStatus", "ProviderName", "PublisherName"],
    };
    let mut columns = columns();
    columns.retain(|(name, ..)| !absent.contains(name));

    let corrections = statement.tenants.iter().flat_map(|tenant| &tenant.corrections);
    let late_hours: Decimal = corrections.map(|correction| correction.line.unpriced_gpu_hours()).sum();
    let mut hours_left_out = statement.unpriced_gpu_hours + late_hours;
    hours_left_out.rescale(6);

    let parts = statement.billed_parts();
    let mut rows = Vec::new();
    for &BilledPart { tenant, correction, ref part } in &parts {
        let is_in_currency = correction.is_none_or(|correction| correction.currency == statement.currency);
        if is_in_currency && let Some(cost) = part.line.cost {
            rows.push(Row { statement, tenant, line: &part.line, part, correction, cost, hours_left_out });
        }
    }
    Sheet::new(&columns, rows)
}

/// Counts the lines and corrections that [`sheet`] leaves out because they have no price in the statement's currency.
pub fn left_out(statement: &Statement) -> usize {
    let mut count = 0;
    for tenant in &statement.tenants {
        count += tenant.lines.iter().filter(|line| line.is_unpriced()).count();
        for correction in &tenant.corrections {
            let is_unsettled = correction.currency != statement.currency && !is_exchanged(tenant, correction);
            if correction.line.is_unpriced() || is_unsettled {
                count += 1;
            }
        }
    }
    count
}

/// Whether the tenant has an exchange for the correction's month and currency, which stands for it in the sheet.
fn is_exchanged(tenant: &TenantTotal, correction: &Correction) -> bool {
    tenant.corrections.iter().any(|other| {
        other.cause == Cause::Exchange
            && other.corrects.month == correction.corrects.month
            && other.currency == correction.currency
    })
}
