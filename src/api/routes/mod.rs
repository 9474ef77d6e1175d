//! Every route of the API, with who may call it.

mod bulk;
mod commands;
mod grants;
mod health;
mod inbox;
mod instances;
mod journal;
mod locks;
mod messages;
mod owners;
mod pull;
mod records;
mod save_body;
mod saves;
mod schedules;

use axum::{Router, body::Bytes, http::header, routing::get};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Shared,
    access::Access::{Host, Monitor, Operate, Read, Send},
    openapi,
    params::NoParams,
};

pub(super) fn all(shared: &Shared) -> Router<Shared> {
    let open = OpenApiRouter::with_openapi(openapi::outline())
        .routes(routes!(health::healthz))
        .routes(routes!(health::readyz));
    let guarded = [
        (Monitor, routes!(health::metrics)),
        (Read, routes!(instances::list_instances)),
        (Read, routes!(instances::show_instance)),
        (Read, routes!(instances::count_instances)),
        (Read, routes!(records::list_queue)),
        (Read, routes!(records::list_errors)),
        (Read, routes!(records::list_history)),
        (Read, routes!(records::list_audit)),
        (Read, routes!(journal::list_steps)),
        (Read, routes!(records::show_status)),
        (Read, routes!(bulk::list_bulks)),
        (Read, routes!(bulk::show_bulk)),
        (Operate, routes!(instances::export_instances)),
        (Operate, routes!(instances::import_instance)),
        (Operate, routes!(commands::send_command)),
        (Operate, routes!(commands::delete_instance)),
        (Operate, routes!(journal::repair_instance)),
        (Operate, routes!(bulk::start_bulk)),
        (Operate, routes!(bulk::stop_bulk)),
        (Host, routes!(owners::register_owner)),
        (Host, routes!(owners::renew_owner)),
        (Host, routes!(owners::remove_owner)),
        (Host, routes!(locks::take_lock)),
        (Host, routes!(saves::release_lock)),
        (Host, routes!(saves::save)),
        (Host, routes!(saves::save_all)),
        (Host, routes!(pull::pull)),
        (Send, routes!(messages::post_messages)),
        (Send, routes!(messages::await_result)),
        (Read, routes!(inbox::list_inbox)),
        (Operate, routes!(inbox::retry_message)),
        (Operate, routes!(inbox::discard_message)),
        (Operate, routes!(schedules::list_schedules)),
        (Operate, routes!(schedules::list_ticks)),
        (Operate, routes!(schedules::create_schedule)),
        (Operate, routes!(schedules::delete_schedule)),
        (Operate, routes!(schedules::pause_schedule)),
        (Operate, routes!(schedules::resume_schedule)),
        (Operate, routes!(schedules::run_schedule)),
    ];
    let all = guarded.into_iter().fold(open, |all, (access, route)| all.routes(access.guard(shared, route)));
    let (router, document) = all.split_for_parts();
    let document = Bytes::from(document.to_pretty_json().expect("the document has only text keys"));
    router.route("/openapi.json", get(|_: NoParams| async { ([(header::CONTENT_TYPE, "application/json")], document) }))
}
