//! The statement as a FOCUS cost and usage dataset: a row for each line and correction that has a cost.

use std::ops::Range;

use gpuledger_model::config::RateUnit;
use gpuledger_model::time::Timestamp;
use rust_decimal::Decimal;
use serde_json::json;

use super::sheet::Type::{Flag, Number, Text, Time};
use super::sheet::{Column, HOURS, MONEY, Sheet, Value};
use super::words;
use crate::{Cause, Correction, Kind, Line, Origin, Statement, TenantTotal};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Version {
    #[default]
    #[value(name = "1.2")]
    V1_2,
    #[value(name = "1.4")]
    V1_4,
}

struct Row<'a> {
    statement: &'a Statement,
    tenant: &'a TenantTotal,
    line: &'a Line,
    correction: Option<&'a Correction>,
    cost: Decimal,
    /// Of the whole file, so that whoever gets only the file knows that usage is missing from it.
    hours_left_out: Decimal,
}

impl Row<'_> {
    /// Whoever is at the top of the tenant's tree gets the invoice.
    fn account(&self) -> &String {
        self.tenant.ancestors.last().unwrap_or(&self.tenant.tenant)
    }

    fn corrected_month(&self) -> Option<&Correction> {
        self.correction.filter(|own| own.corrects.month != self.statement.month)
    }

    /// A correction keeps the dates of what it corrects.
    fn period(&self) -> Range<Timestamp> {
        let zone = || self.statement.timezone.parse().unwrap_or_default();
        self.corrected_month().map_or(self.statement.start..self.statement.end, |own| own.corrects.month.range(&zone()))
    }

    /// A reservation is paid for by the hour as it runs, so it is no purchase to be spread over later use.
    fn category(&self) -> &'static str {
        match self.line.kind {
            Kind::Credit if self.cost.is_sign_negative() => "Credit",
            Kind::Credit => "Adjustment",
            _ => "Usage",
        }
    }

    /// `value`, unless the row is a credit, which is for no product.
    fn of_product(&self, value: impl Into<Value>) -> Value {
        if self.line.kind == Kind::Credit { Value(None) } else { value.into() }
    }

    /// A share of idle cost is one unit at that price.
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

    /// The list price, and that after the discount.
    fn prices(&self) -> [Decimal; 2] {
        let Some(rate) = &self.line.rate else { return [self.cost.abs(); 2] };
        [rate.price, (rate.price * (Decimal::ONE - rate.discount_percent / Decimal::ONE_HUNDRED)).normalize()]
    }

    /// Unrounded, as FOCUS wants it to be the exact product.
    fn cost_at(&self, price: Decimal) -> Value {
        let product = price.checked_mul(self.quantity()).filter(|_| self.line.kind != Kind::Credit);
        decimal(product.map_or(self.cost, |own| own.normalize()))
    }

    fn consumed(&self) -> Option<(Decimal, &'static str)> {
        let own = match self.line.kind {
            Kind::Usage => (self.line.gpu_hours, "GPU-Hours"),
            Kind::Reservation => (self.quantity(), "Reservation-Hours"),
            _ => (self.quantity(), self.unit()),
        };
        (self.category() == "Usage").then_some(own)
    }

    fn sku(&self) -> String {
        let Line { kind, model, profile, sharing, .. } = self.line;
        let parts = [Some(<&str>::from(kind)), Some(model), profile.as_deref(), sharing.map(<&str>::from)];
        parts.into_iter().flatten().collect::<Vec<_>>().join("/")
    }

    fn description(&self) -> String {
        let cause = self.correction.map(|own| format!(" ({}, {})", own.corrects.month, words::cause(own)));
        words::subject(self.line) + &cause.unwrap_or_default()
    }

    fn tags(&self) -> String {
        let mut tags = json!({"gpuledger/tenant": self.tenant.tenant});
        self.tenant.parent.iter().for_each(|own| tags["gpuledger/parent"] = json!(own));
        self.tenant.cost_centre.iter().for_each(|own| tags["gpuledger/cost_centre"] = json!(own));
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

/// With a decimal point even in yen, or readers take the column for integers.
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
            Kind::Credit => "One-Time".into(),
            _ => "Usage-Based".into(),
        }),
        ("ChargePeriodEnd", Time, |row| row.period().end.into()),
        ("ChargePeriodStart", Time, |row| row.period().start.into()),
        ("CommitmentDiscountStatus", Text, |_| NULL),
        ("ConsumedQuantity", HOURS, |row| row.consumed().map(|own| decimal(own.0)).into()),
        ("ConsumedUnit", Text, |row| row.consumed().map(|own| own.1).into()),
        ("ContractedCost", MONEY, |row| row.cost_at(row.prices()[1])),
        ("ContractedUnitPrice", Number(2), |row| row.of_product(decimal(row.prices()[1]))),
        ("EffectiveCost", MONEY, |row| decimal(row.cost)),
        ("HostProviderName", Text, |row| (&row.statement.issuer).into()),
        ("InvoiceDetailId", Text, |row| row.statement.closed.as_ref().map(|_| &row.line.id).into()),
        ("InvoiceId", Text, |row| {
            row.statement.closed.as_ref().map(|_| format!("{}/{}", row.statement.month, row.account())).into()
        }),
        ("InvoiceIssuerName", Text, |row| (&row.statement.issuer).into()),
        ("ListCost", MONEY, |row| row.cost_at(row.prices()[0])),
        ("ListUnitPrice", Number(2), |row| row.of_product(decimal(row.prices()[0]))),
        ("PricingCategory", Text, |row| row.of_product(row.pricing_category())),
        ("PricingCurrency", Text, |row| (&row.statement.currency).into()),
        ("PricingCurrencyContractedUnitPrice", Number(2), |row| row.of_product(decimal(row.prices()[1]))),
        ("PricingCurrencyEffectiveCost", MONEY, |row| decimal(row.cost)),
        ("PricingCurrencyListUnitPrice", Number(2), |row| row.of_product(decimal(row.prices()[0]))),
        ("PricingQuantity", HOURS, |row| row.of_product(decimal(row.quantity()))),
        ("PricingUnit", Text, |row| row.of_product(row.unit())),
        ("ProviderName", Text, |row| (&row.statement.issuer).into()),
        ("PublisherName", Text, |row| (&row.statement.issuer).into()),
        ("ResourceId", Text, |_| NULL),
        ("ResourceName", Text, |_| NULL),
        ("ResourceType", Text, |_| NULL),
        ("ServiceCategory", Text, |_| "Compute".into()),
        ("ServiceName", Text, |_| "GPU".into()),
        ("ServiceProviderName", Text, |row| (&row.statement.issuer).into()),
        ("ServiceSubcategory", Text, |_| "Other (Compute)".into()),
        ("SkuId", Text, |row| row.of_product(row.sku())),
        ("SkuMeter", Text, |row| row.of_product(<&str>::from(row.line.kind))),
        ("SkuPriceDetails", Text, |_| NULL),
        ("SkuPriceId", Text, |row| row.of_product(format!("{}@{}/{}", row.sku(), row.prices()[0], row.unit()))),
        ("SubAccountId", Text, |row| (&row.tenant.tenant).into()),
        ("SubAccountName", Text, |row| (&row.tenant.tenant).into()),
        ("Tags", Text, |row| row.tags().into()),
        ("x_LineId", Text, |row| (&row.line.id).into()),
        ("x_CorrectedLineId", Text, |row| row.correction.and_then(|own| own.corrects.line.as_ref()).into()),
        ("x_Basis", Text, |row| {
            Some(&row.line.basis).filter(|own| !own.is_empty()).map(|own| json!(own).to_string()).into()
        }),
        ("x_Coverage", HOURS, |row| row.statement.coverage.share.into()),
        ("x_Simulated", Flag, |row| row.statement.simulated.into()),
        ("x_UnpricedGpuHoursLeftOut", HOURS, |row| row.hours_left_out.into()),
    ]
}

/// FOCUS has no unknown cost, so unpriced usage is left out.
pub fn sheet(statement: &Statement, version: Version) -> Sheet {
    let absent: &[&str] = match version {
        Version::V1_2 => &["HostProviderName", "InvoiceDetailId", "ServiceProviderName"],
        Version::V1_4 => &["CommitmentDiscountStatus", "ProviderName", "PublisherName"],
    };
    let mut columns = columns();
    columns.retain(|column| !absent.contains(&column.0));
    let corrections = statement.tenants.iter().flat_map(|tenant| &tenant.corrections);
    let late_hours: Decimal = corrections.map(|correction| correction.line.unpriced_gpu_hours()).sum();
    let mut hours_left_out = statement.unpriced_gpu_hours + late_hours;
    hours_left_out.rescale(6);
    let rows = statement.tenants.iter().flat_map(|tenant| {
        let corrections = tenant.corrections.iter().filter(|own| own.currency == statement.currency);
        let lines = tenant.lines.iter().map(|line| (line, None)).chain(corrections.map(|own| (&own.line, Some(own))));
        lines.filter_map(move |(line, correction)| {
            Some(Row { statement, tenant, line, correction, cost: line.cost?, hours_left_out })
        })
    });
    Sheet::of(&columns, rows)
}

/// How many lines and corrections [`sheet`] leaves out for want of a price in the statement's currency.
pub fn left_out(statement: &Statement) -> usize {
    let count = |tenant: &TenantTotal| {
        let is_exchanged = |correction: &Correction| {
            tenant.corrections.iter().any(|other| {
                other.cause == Cause::Exchange
                    && (other.corrects.month, &other.currency) == (correction.corrects.month, &correction.currency)
            })
        };
        let corrections = tenant.corrections.iter().filter(|correction| {
            correction.line.is_unpriced() || (correction.currency != statement.currency && !is_exchanged(correction))
        });
        tenant.lines.iter().filter(|line| line.is_unpriced()).count() + corrections.count()
    };
    statement.tenants.iter().map(count).sum()
}
