//! Every route, with who may ask for it.

use axum::http::Method;
use gpuledger_billing::explanation::Explanation;
use gpuledger_billing::{Credit, Moved, Statement};
use gpuledger_model::finding::Finding;
use gpuledger_model::time::Month;
use gpuledger_model::wire::delivery::{self, Receipt};
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::Value;

use super::call::Call;
use super::route::Work::{self, Deliver, Quick, Report};
use super::route::{Answer, Reply, Route, Shape};
use super::{change, fleet, money, openapi, opencost};
use crate::access::Need::{self, Nothing, ReadFleet, ReadOwn};
use crate::access::Token;
use crate::fleet::NodeLine;
use crate::ledger::usage::Usage;
use crate::ledger::{Amendments, CreditOrder, Entered, FleetControl, ReassignOrder};
use crate::server::web;
use crate::store::{AuditEntry, Ladder};

type Parameter = (&'static str, &'static str);
type Handler = fn(&Call) -> Reply;

const TENANT: Parameter = ("tenant", "Only this tenant and its descendants.");
const MONTH: Parameter = ("month", "YYYY-MM; this month if it is left out.");
const NODE: Parameter = ("node", "Only those on this node.");

const fn shape<T: JsonSchema>() -> Shape {
    SchemaGenerator::subschema_for::<T>
}

const fn get(path: &'static str, need: Need, answer: Answer, work: Work, summary: &'static str) -> Route {
    Route { method: Method::GET, path, need, summary, parameters: &[], body: None, answer, work }
}

const fn report<T: JsonSchema>(path: &'static str, need: Need, work: Handler, summary: &'static str) -> Route {
    get(path, need, Answer::Json(shape::<T>()), Report(work), summary)
}

const fn order<T: JsonSchema>(method: Method, path: &'static str, work: Handler, summary: &'static str) -> Route {
    let (answer, work) = (Answer::Json(shape::<T>()), Work::Change(work));
    Route { method, path, need: Need::Change, summary, parameters: &[], body: None, answer, work }
}

const fn page(path: &'static str, need: Need, work: Handler) -> Route {
    get(path, need, Answer::Page, Report(work), "")
}

const fn form(path: &'static str, need: Need, work: Handler) -> Route {
    Route {
        method: Method::POST,
        path,
        need,
        summary: "",
        parameters: &[],
        body: None,
        answer: Answer::Page,
        work: Quick(work),
    }
}

const fn allocation<T: JsonSchema>(path: &'static str, work: Handler, summary: &'static str) -> Route {
    get(path, ReadOwn, Answer::OpenCost(shape::<T>()), Report(work), summary).with(opencost::PARAMETERS)
}

impl Route {
    const fn with(mut self, parameters: &'static [Parameter]) -> Route {
        self.parameters = parameters;
        self
    }

    const fn taking<T: JsonSchema>(mut self) -> Route {
        self.body = Some(shape::<T>());
        self
    }
}

#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    get("/health", Nothing, Answer::Text, Quick(fleet::health), "200, or 503 if the last commit failed"),
    get("/metrics", ReadFleet, Answer::Text, Quick(fleet::metrics), "Metrics in Prometheus's text format"),
    get("/api/v1/openapi.json", ReadOwn, Answer::Json(shape::<Value>()), Quick(openapi::serve), "This description"),

    report::<Vec<Month>>("/api/v1/statements", ReadOwn, money::months, "The months that have a statement"),
    get("/api/v1/statements/{month}", ReadOwn, Answer::File(shape::<Statement>()), Report(money::statement),
        "A month's statement. One that is for a tenant lacks `fleet`, `operator` and `pools`").with(&[
        TENANT,
        ("format", "A file to download: json, csv, parquet, html, table, focus or focus-parquet."),
        ("by", "Add the tenants up in a CSV, Parquet or table file: parent or cost-centre."),
        ("focus_version", "1.2, the default, or 1.4."),
    ]),
    report::<Explanation>("/api/v1/statements/{month}/lines/{line}", ReadOwn, money::line,
        "A line, down to its workloads, devices and intervals").with(&[("workload", "Only this one, by its name or id.")]),
    report::<Usage>("/api/v1/usage", ReadOwn, money::usage, "Usage and cost, by any dimensions and in any window").with(&[
        MONTH,
        ("start", "A date or a time, in place of `month`. Like `end`, it goes back to a quarter of an hour, but 23:59:59 is midnight."),
        ("end", "Exclusive; now if it is left out."),
        ("step", "Divide the window: hour, day, month, or a multiple of 15m."),
        ("by", "Dimensions, with commas between them; `tenant` if it is left out, and none if it is empty."),
        ("filter", "DIMENSION=VALUE. It may be repeated: values of one dimension are alternatives."),
        TENANT,
    ]),
    report::<Vec<Ladder>>("/api/v1/goodput", ReadOwn, money::goodput, "What came of a month's held time")
        .with(&[MONTH, ("by", "tenant, the default, or workload."), TENANT]),
    report::<Vec<Finding>>("/api/v1/findings", ReadOwn, fleet::findings, "The findings that stand, the gravest first").with(&[
        ("since", "Also those that have ended since this date or time."),
        ("kind", "Only these kinds, with commas between them."),
        ("severity", "Only this grave or graver: low, medium, high or critical."),
        NODE,
        TENANT,
    ]),
    report::<FleetControl>("/api/v1/control", ReadOwn, fleet::control,
        "What nodes' control loops have done. A tenant gets only the changes of its own caps")
        .with(&[("since", "Those that have ended since this date or time; a day ago if it is left out."), NODE, TENANT]),
    report::<Vec<NodeLine>>("/api/v1/nodes", ReadFleet, fleet::nodes, "The nodes, with a month's coverage").with(&[MONTH]),
    report::<Amendments>("/api/v1/amendments", ReadFleet, fleet::amendments, "Credits and reassignments"),
    report::<Vec<AuditEntry>>("/api/v1/audit", ReadFleet, fleet::audit, "What administrators have changed, the oldest first")
        .with(&[("since", "A date or a time.")]),
    get("/api/v1/tokens", ReadFleet, Answer::Json(shape::<Vec<Token>>()), Quick(fleet::tokens), "The tokens, without their secrets"),

    allocation::<opencost::Sets>("/allocation", opencost::sets, "The GPU fields of OpenCost's allocations"),
    allocation::<opencost::Sets>("/allocation/compute", opencost::sets, "The same as /allocation"),
    allocation::<opencost::Summary>("/allocation/summary", opencost::summary, "The same, in the form of OpenCost's summary"),
    allocation::<opencost::Summary>("/allocation/compute/summary", opencost::summary, "The same as /allocation/summary"),

    Route {
        method: Method::POST, path: delivery::ROUTE, need: Need::Deliver, body: None, work: Deliver,
        answer: Answer::Json(shape::<Receipt>()),
        summary: "Deliver a batch. A receipt comes with 200, 409 or 422, and any other answer means: try again",
        parameters: &[("previous", "The closest earlier batch that the node still has, or 0."), ("sha256", "Of the body.")],
    },

    order::<change::ClosedStatement>(Method::POST, "/api/v1/statements/{month}/close", change::close,
        "Close a month for good. 409 says what speaks against that").taking::<change::Close>(),
    order::<Entered<Credit>>(Method::POST, "/api/v1/credits", change::credit, "Credit a tenant").taking::<CreditOrder>(),
    order::<Option<Entered<Moved>>>(Method::POST, "/api/v1/reassignments", change::reassign,
        "Bill a month of a workload to another tenant. Null means that it has it already").taking::<ReassignOrder>(),
    order::<change::Changed>(Method::DELETE, "/api/v1/amendments/{id}", change::undo_amendment, "Undo a credit or a reassignment"),
    order::<Finding>(Method::PUT, "/api/v1/findings/{id}/acceptance", change::accept, "Accept a standing finding")
        .taking::<change::Acceptance>(),
    order::<Finding>(Method::DELETE, "/api/v1/findings/{id}/acceptance", change::unaccept, "Withdraw an acceptance"),
    order::<change::Changed>(Method::PUT, "/api/v1/control/pause", change::pause, "Pause enforcement on every node")
        .taking::<change::Reason>(),
    order::<change::Changed>(Method::DELETE, "/api/v1/control/pause", change::resume, "End the pause"),
    order::<Vec<String>>(Method::POST, "/api/v1/retirements", change::retire,
        "Take a node or a GPU out of service. The answer lists the GPUs").taking::<change::Retire>(),
    order::<change::MadeToken>(Method::POST, "/api/v1/tokens", change::create_token, "Make a token").taking::<change::NewToken>(),
    order::<Token>(Method::DELETE, "/api/v1/tokens/{id}", change::revoke_token, "Revoke a token"),

    page("/", ReadOwn, web::overview),
    page("/tenants", ReadOwn, web::tenants),
    page("/tenant", ReadOwn, web::tenant),
    page("/line", ReadOwn, web::line),
    page("/goodput", ReadOwn, web::goodput),
    page("/contention", ReadOwn, web::contention),
    page("/findings", ReadOwn, web::findings),
    page("/nodes", ReadFleet, web::nodes),
    page("/downloads", ReadOwn, web::downloads),
    // It takes its token from the form, and answers 401 to any that is not valid.
    form("/login", Nothing, web::sign_in),
    form("/logout", ReadOwn, web::sign_out),
];
