//! Writes what a tenant is sent on each channel. All of it comes from a statement that is narrowed to that tenant.

use gpuledger_billing::render::{overview, words};
use gpuledger_billing::{Statement, Status, TenantStatement};
use gpuledger_model::text::printable;
use gpuledger_model::text::table::SIMULATED_NOTICE;
use gpuledger_model::time::Timestamp;
use serde_json::json;

use crate::alert::{Attachment, MailContent, slack_text};
use crate::ledger::Report;
use crate::ledger::statement_files::{Format, RenderOptions, file_name};
use crate::store::sent_statements::Channel;

/// A chat message lists this many of a department's tenants, those that cost most.
const MAX_CHAT_TENANTS: usize = 50;

/// Returns the JSON that the outbox keeps: a [`MailContent`], or the body of a request.
pub(super) fn body(report: &Report, tenant: &str, channel: Channel, now: Timestamp) -> anyhow::Result<String> {
    let statement = &report.statement;
    Ok(match channel {
        Channel::Mail => serde_json::to_string(&mail(report, tenant)?)?,
        Channel::Slack => slack_text(&chat_lines(statement, tenant)).to_string(),
        Channel::Webhook => json!({
            "type": format!("statement.{}", statement.status),
            "timestamp": now.to_string(),
            "tenant": tenant,
            "data": TenantStatement::new(statement.clone(), tenant),
        })
        .to_string(),
    })
}

fn title(statement: &Statement, tenant: &str) -> String {
    let month = statement.month;
    let open = if statement.status == Status::Open { " (open, not a bill)" } else { "" };
    let simulated = if statement.simulated { " (simulated)" } else { "" };
    format!("GPU statement for {month}{open}{simulated}: {}", printable(tenant))
}

/// Says what the month comes to.
fn total_sentence(statement: &Statement) -> String {
    let places = words::hour_places(statement);
    let figures = overview::cost_and_hours(statement.priced_total(), &statement.currency, statement.gpu_hours, places);
    match statement.status {
        Status::Closed => format!("Total: {figures}."),
        _ => format!("Total so far: {figures}. The month is open, so these figures may still change."),
    }
}

fn mail(report: &Report, tenant: &str) -> anyhow::Result<MailContent> {
    let Report { statement, days } = report;
    let render = |format| {
        let bytes = RenderOptions::new(format).render(statement.clone(), days, Some(tenant))?;
        anyhow::Ok(String::from_utf8(bytes)?)
    };
    let attach = |format: Format| {
        anyhow::Ok(Attachment {
            file_name: format!("{}-{}.{}", statement.month, file_name(tenant), format.extension()),
            media_type: format.media_type().to_owned(),
            text: render(format)?,
        })
    };
    let subject = title(statement, tenant);
    let text = format!(
        "{subject}\n{}\n\nThe statement is attached as a page to read or print, and as CSV.\n\n{}\n-- \n{}\n",
        total_sentence(statement),
        render(Format::Table)?,
        printable(&statement.issuer),
    );
    Ok(MailContent { subject, text, attachments: vec![attach(Format::Html)?, attach(Format::Csv)?] })
}

fn chat_lines(statement: &Statement, tenant: &str) -> Vec<String> {
    let mut lines = vec![title(statement, tenant), total_sentence(statement)];
    if statement.simulated {
        lines.push(SIMULATED_NOTICE.trim_end().to_owned());
    }
    if !statement.unpriced_gpu_hours.is_zero() {
        lines.push(format!("{} GPU-hours have no price, and are not in the total.", statement.unpriced_gpu_hours));
    }
    lines.extend(overview::chat_lines(statement));

    if statement.tenants.iter().any(|member| member.tenant != tenant) {
        let mut members: Vec<_> = statement.tenants.iter().collect();
        members.sort_by_key(|member| std::cmp::Reverse(member.cost));
        lines.push("Tenants:".to_owned());
        for member in members.iter().take(MAX_CHAT_TENANTS) {
            lines.push(format!("  {}: {}", member.tenant, words::total(member.cost)));
        }
        if members.len() > MAX_CHAT_TENANTS {
            lines.push(format!("  and {} more", members.len() - MAX_CHAT_TENANTS));
        }
    }
    lines
}
