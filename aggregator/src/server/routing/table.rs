//! The table of routes: each one's method, path, required permission, handler and summary.

use std::sync::LazyLock;

use gpuledger_model::wire::delivery::{PAUSE_ROUTE, ROUTE as BATCH_PATH};

use super::openapi;
use super::route::Method::{Delete, Get, Post, Put};
use super::route::Route;
use super::route::RouteKind::{Api, Monitoring, OpenCost, Page};
use crate::server::api::{admin, delivery, fleet, grants, opencost, statements, usage};
use crate::server::auth::Permission::{self, Administer, AskBalance, Deliver, Public, ReadFleet, ReadOwn};
use crate::server::request::{Query, RequestContext};
use crate::server::web::{self, PageParams, View};

pub(super) const HEALTH_PATH: &str = "/health";

/// Lists every route of the server.
#[rustfmt::skip]
pub fn routes() -> Vec<Route> {
    vec![
        Route::new(Monitoring, Get, HEALTH_PATH, Public, fleet::health,
            "Returns 200, or 503 if the last commit failed"),
        Route::new(Monitoring, Get, "/metrics", ReadFleet, fleet::metrics,
            "Returns the aggregator's metrics in Prometheus's text format"),
        Route::new(Api, Get, "/api/v1/openapi.json", ReadOwn, openapi::serve,
            "Returns this description of the API"),

        Route::new(Api, Get, "/api/v1/statements", ReadOwn, statements::months,
            "Lists the months that have a statement"),
        Route::new(Api, Get, "/api/v1/statements/{month}", ReadOwn, statements::statement,
            "Returns a month's statement. A statement for one tenant lacks `fleet`, `operator` and `pools`"),
        Route::new(Api, Get, "/api/v1/statements/{month}/lines/{line}", ReadOwn, statements::line,
            "Breaks a statement line down into its workloads, devices and intervals"),
        Route::new(Api, Get, "/api/v1/usage", ReadOwn, usage::usage,
            "Returns usage and cost, grouped by any dimensions, in any window"),
        Route::new(Api, Get, "/api/v1/goodput", ReadOwn, usage::goodput,
            "Shows how much of a month's held GPU time did useful work"),
        Route::new(Api, Get, "/api/v1/grants", ReadOwn, grants::grants,
            "Lists the grants, each with its balance, its pace and the day on which it runs out"),
        Route::new(Api, Get, "/api/v1/balance", AskBalance, grants::balance,
            "Tells a scheduler whether a tenant, or the tenant of a Slurm job, has anything left of its grants"),
        Route::new(Api, Get, "/api/v1/findings", ReadOwn, fleet::findings,
            "Lists the open findings, the most severe first"),
        Route::new(Api, Get, "/api/v1/control", ReadOwn, fleet::control,
            "Lists what the nodes' control loops have done. A tenant sees only the changes to its own caps"),
        Route::new(Api, Get, "/api/v1/nodes", ReadFleet, fleet::nodes,
            "Lists the nodes, each with its coverage in a month"),
        Route::new(Api, Get, "/api/v1/amendments", ReadFleet, fleet::amendments,
            "Lists the credits, the reassignments and the moves of cost"),
        Route::new(Api, Get, "/api/v1/audit", ReadFleet, fleet::audit,
            "Lists the changes that administrators have made, the oldest first"),
        Route::new(Api, Get, "/api/v1/tokens", ReadFleet, fleet::tokens,
            "Lists the tokens, without their secrets"),

        Route::new(OpenCost, Get, "/allocation", ReadOwn, opencost::allocation_sets,
            "Returns the GPU fields of OpenCost's allocations"),
        Route::new(OpenCost, Get, "/allocation/compute", ReadOwn, opencost::allocation_sets,
            "Returns the same as /allocation"),
        Route::new(OpenCost, Get, "/allocation/summary", ReadOwn, opencost::allocation_summary,
            "Returns the allocations in the form of OpenCost's summary"),
        Route::new(OpenCost, Get, "/allocation/compute/summary", ReadOwn, opencost::allocation_summary,
            "Returns the same as /allocation/summary"),

        Route::new(Api, Post, BATCH_PATH, Deliver, delivery::receive_batch,
            "Delivers a batch. The statuses 200, 409 and 422 come with a receipt; after any other, send the batch again"),
        Route::new(Api, Get, PAUSE_ROUTE, Deliver, fleet::pause,
            "Tells a node whether enforcement is paused"),

        Route::new(Api, Post, "/api/v1/statements/{month}/close", Administer, admin::close_month,
            "Closes a month permanently. Returns 409 with the reasons that block the close"),
        Route::new(Api, Post, "/api/v1/credits", Administer, admin::credit,
            "Gives a tenant a credit"),
        Route::new(Api, Post, "/api/v1/reassignments", Administer, admin::reassign,
            "Bills one month of a workload to another tenant. Returns null if that tenant already has the workload"),
        Route::new(Api, Post, "/api/v1/cost-moves", Administer, admin::move_cost,
            "Moves a tenant's cost for a closed month to another cost centre"),
        Route::new(Api, Delete, "/api/v1/amendments/{id}", Administer, admin::undo_amendment,
            "Undoes a credit, a reassignment or a move of cost"),
        Route::new(Api, Put, "/api/v1/findings/{id}/acceptance", Administer, admin::accept_finding,
            "Accepts an open finding until a given time"),
        Route::new(Api, Delete, "/api/v1/findings/{id}/acceptance", Administer, admin::withdraw_acceptance,
            "Withdraws the acceptance of a finding"),
        Route::new(Api, Put, PAUSE_ROUTE, Administer, admin::pause_control,
            "Pauses enforcement on every node"),
        Route::new(Api, Delete, PAUSE_ROUTE, Administer, admin::resume_control,
            "Resumes enforcement after a pause"),
        Route::new(Api, Post, "/api/v1/retirements", Administer, admin::retire,
            "Takes a node or a GPU out of service, and lists the GPUs that this affects"),
        Route::new(Api, Post, "/api/v1/tokens", Administer, admin::create_token,
            "Creates a token"),
        Route::new(Api, Delete, "/api/v1/tokens/{id}", Administer, admin::revoke_token,
            "Revokes a token"),

        page("/", ReadOwn, web::overview::view),
        page("/tenants", ReadOwn, web::tenants::view),
        page("/tenant", ReadOwn, web::tenant::view),
        page("/line", ReadOwn, web::line::view),
        page("/goodput", ReadOwn, web::goodput::view),
        page("/contention", ReadOwn, web::contention::view),
        page("/findings", ReadOwn, web::findings::view),
        page("/nodes", ReadFleet, web::nodes::view),
        page("/downloads", ReadOwn, web::downloads::view),
        // This handler reads the token from the form, and itself returns 401 unless the token is valid.
        Route::new(Page, Post, "/login", Public, web::sign_in::sign_in, "Signs a browser in"),
        Route::new(Page, Post, "/logout", ReadOwn, web::sign_in::sign_out, "Signs a browser out"),
        // These two are beside the views, so that relative links and the cookies' default path hold under any prefix.
        Route::new(Page, Get, "/oidc-login", Public, web::oidc_sign_in::start,
            "Sends a browser to the OpenID provider"),
        Route::new(Page, Get, "/oidc-callback", Public, web::oidc_sign_in::callback,
            "Signs in a browser that comes back from the OpenID provider"),
    ]
}

/// Whether `path`, without its first slash, is that of a view of the web page.
pub(crate) fn is_view(path: &str) -> bool {
    static VIEWS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let specs = routes().into_iter().map(|route| route.spec);
        let views = specs.filter(|spec| spec.kind == Page && spec.method == Get && spec.permission != Public);
        views.map(|spec| spec.path).collect()
    });
    VIEWS.iter().any(|view| view.strip_prefix('/') == Some(path))
}

/// Declares the route of one view of the web page. All views take the same parameters.
fn page(path: &'static str, permission: Permission, view: View) -> Route {
    let handler = move |context: RequestContext, Query(params): Query<PageParams>| web::render(context, params, view);
    Route::new(Page, Get, path, permission, handler, "Shows a view of the web page")
}
