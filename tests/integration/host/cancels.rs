//! A cancel whose handler does not succeed, and an operator's hold on a faulted instance, through a real daemon.

use wfms::StepError;

use super::*;
use crate::support::{Process, Wfms, on_both_stores};

on_both_stores!(
    nothing_runs_between_the_attempts_of_a_cancel_and_the_last_one_faults,
    a_cancel_that_is_rejected_in_the_end_leaves_the_instance_alive,
    nothing_runs_after_a_cancel_handler_that_its_host_dropped,
    a_hold_on_a_faulted_instance_outlasts_a_resume_by_fault_code,
);

/// Its cancel handler ends as the operator's reason says.
#[derive(Default, Serialize, Deserialize)]
struct Loan {
    funded: bool,
}

impl Workflow for Loan {
    const NAME: &str = "loan";
    type Message = String;
    type Reply = ();

    async fn on_message(&mut self, cx: &mut Context, message: String) -> Step {
        match message.as_str() {
            "pay" => self.funded = true,
            "pay soon" => cx.set_timer("pay", Duration::from_secs(2)),
            "break" => return Err(StepError::fault("broken", "")),
            _ => {}
        }
        Ok(())
    }

    async fn on_timer(&mut self, cx: &mut Context, name: &str) -> Step {
        self.on_message(cx, name.to_owned()).await
    }

    async fn on_cancel(&mut self, cx: &mut Context) -> Step {
        match cx.cancel_reason() {
            Some("hang") => {
                cx.get::<tokio::sync::mpsc::Sender<()>>()?.send(()).await?;
                std::future::pending().await
            }
            Some("fault") => Err(StepError::fault("broken", "")),
            Some("reject") if cx.retries() > 0 => Err(StepError::reject("too-late", "")),
            _ => Err(StepError::retry("bank", "closed")),
        }
    }
}

fn builder(db: &Database) -> wfms::host::Builder {
    let mut settings = Settings::for_store(db.url());
    settings.shutdown.timeout = Duration::ZERO;
    Host::builder(settings, "bank", "/loans").workflow::<Loan>()
}

async fn farm(db: &Database, retry_delay: &str) -> (Host, Wfms, Process) {
    let host = builder(db).start().await.unwrap();
    let wfms = Wfms::new(db).site("bank", serve(host.control_router()).await);
    let wfms = wfms.set("dispatch.retry_delay", retry_delay).set("dispatch.max_attempts", 2);
    let daemon = wfms.serve().await;
    (host, wfms, daemon)
}

async fn is_funded(host: &Host) -> bool {
    detail(host.providers(), "a").await.instance.state.unwrap().text().contains("true")
}

async fn nothing_runs_between_the_attempts_of_a_cancel_and_the_last_one_faults(db: Database) {
    let (host, wfms, _daemon) = farm(&db, "4s").await;
    let store = host.providers();
    host.start::<Loan>("a", "pay soon".into()).await.unwrap();
    enqueue(store, Action::Cancel, "a").await;
    eventually("an attempt has failed", || async { detail(store, "a").await.error.is_some() }).await;
    assert_eq!(code(host.send::<Loan>("a", "pay".into()).await), "suspended");

    reaches(store, "a", Status::Faulted).await;
    assert_eq!(code(host.send::<Loan>("a", "pay".into()).await), "suspended");
    assert!(!is_funded(&host).await);
    let why =
        wfms.run(&["show", "--json", &id_of(store, "a").await.to_string()]).await.success().json()["why"].to_string();
    assert!(why.contains("cancel-unfinished") && why.contains("bank: closed"), "{why}");
}

async fn a_cancel_that_is_rejected_in_the_end_leaves_the_instance_alive(db: Database) {
    let (host, wfms, _daemon) = farm(&db, "10ms").await;
    host.start::<Loan>("a", "open".into()).await.unwrap();
    wfms.run(&["cancel", "--key", "a", "--reason", "reject", "--yes", "--wait"]).await.exits_with(1);
    assert_eq!(host.send::<Loan>("a", "pay".into()).await, Ok(()));
}

async fn nothing_runs_after_a_cancel_handler_that_its_host_dropped(db: Database) {
    let (began, mut beginnings) = tokio::sync::mpsc::channel::<()>(1);
    let (host, next) = (builder(&db).provide(began).start().await.unwrap(), builder(&db).start().await.unwrap());
    host.start::<Loan>("a", "open".into()).await.unwrap();
    let wfms = Wfms::new(&db).site("bank", serve(host.control_router()).await).set("dispatch.retry_delay", "1h");
    let _daemon = wfms.serve().await;
    wfms.run(&["cancel", "--key", "a", "--reason", "hang", "--yes"]).await.success();
    beginnings.recv().await;
    host.shutdown().await;
    assert_eq!(code(next.send::<Loan>("a", "pay".into()).await), "suspended");
}

async fn a_hold_on_a_faulted_instance_outlasts_a_resume_by_fault_code(db: Database) {
    let (host, wfms, _daemon) = farm(&db, "10ms").await;
    let store = host.providers();
    for key in ["a", "b"] {
        host.start::<Loan>(key, "open".into()).await.unwrap();
        host.send::<Loan>(key, "break".into()).await.unwrap_err();
    }
    wfms.run(&["suspend", "--key", "a", "--reason", "legal hold", "--yes", "--wait"]).await.success();
    // Nor does a fault in its cancel handler lift the hold.
    wfms.run(&["cancel", "--key", "a", "--reason", "fault", "--yes", "--wait"]).await.exits_with(1);
    wfms.run(&["resume", "--fault", "broken", "--yes", "--wait"]).await.success();
    assert_eq!([status(store, "a").await, status(store, "b").await], [Status::Suspended, Status::Idle]);

    wfms.run(&["resume", "--key", "a", "--yes", "--wait"]).await.success();
    assert_eq!(host.send::<Loan>("a", "pay".into()).await, Ok(()));
    assert!(is_funded(&host).await);
}
