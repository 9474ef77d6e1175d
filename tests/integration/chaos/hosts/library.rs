//! A host that runs diaries with the Rust library, and pulls the work of families and sagas.

use axum::extract::{Path, Query, State};
use axum::routing::post;
use axum::{Json, Router};
use wfms::model::Status;
use wfms::{Context, Host, SendError, Settings, Step, Workflow};

use super::{Options, serve};
use crate::chaos::diary::{Diary, Event, Message, PATH, SITE, WORKFLOW};
use crate::chaos::repairers::Account;
use crate::chaos::sagas;
use crate::support::Family;

impl Workflow for Diary {
    const NAME: &str = WORKFLOW;
    type Message = Message;
    type Reply = usize;

    async fn on_message(&mut self, cx: &mut Context, message: Message) -> Step<usize> {
        step(self, cx, Event::Message(message)).await
    }

    async fn on_run(&mut self, cx: &mut Context) -> Step {
        step(self, cx, Event::Work).await.map(drop)
    }

    async fn on_timer(&mut self, cx: &mut Context, name: &str) -> Step {
        step(self, cx, Event::Timer(name.to_owned())).await.map(drop)
    }

    async fn on_cancel(&mut self, cx: &mut Context) -> Step {
        step(self, cx, Event::Cancel).await.map(drop)
    }
}

async fn step(diary: &mut Diary, cx: &mut Context, event: Event) -> Step<usize> {
    let effects = diary.step(event).await;
    match effects.status {
        Status::Active => cx.run_on(),
        Status::Completed => cx.complete(),
        _ => cx.go_idle(),
    }
    if let Some((name, delay)) = effects.timer {
        cx.set_timer(name, delay);
    }
    Ok(effects.reply)
}

pub async fn run(settings: Settings, port: u16) {
    let pulling = Family::host(&settings).workflow::<Account>().pull().start().await.unwrap();
    let sagas = sagas::host(&settings).start().await.unwrap();
    let host = Host::builder(settings, SITE, PATH).workflow::<Diary>().start().await.unwrap();
    let routes = Router::new().route("/post/{key}", post(deliver)).with_state(host.clone());
    serve(port, routes.merge(host.control_router()), async move {
        _ = tokio::join!(host.shutdown(), pulling.shutdown(), sagas.shutdown())
    })
    .await;
}

async fn deliver(
    State(host): State<Host>,
    Path(key): Path<String>,
    Query(options): Query<Options>,
    Json(message): Json<Message>,
) -> Result<Json<usize>, SendError> {
    let reply = match options.id {
        Some(id) => host.start_once::<Diary>(key, id, message).await,
        None => host.start::<Diary>(key, message).await,
    };
    reply.map(Json)
}
