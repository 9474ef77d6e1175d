//! Has the store route posted messages and fire schedules, as soon as there is reason to.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::shared::Shared;

/// Lets a few posts gather, since a turn costs nearly as much for one as for many.
const BETWEEN_TURNS: Duration = Duration::from_millis(1);

pub(super) async fn route(Shared { setup, posted, .. }: &Shared) {
    let poll = setup.settings.poll_interval;
    loop {
        match setup.watch.noted("route posted messages", setup.providers.inbox.route().await) {
            Ok(Some(Duration::ZERO)) => sleep(BETWEEN_TURNS).await,
            Ok(wait) => _ = timeout(wait.unwrap_or(poll).min(poll), posted.notified()).await,
            Err(_) => sleep(poll).await,
        }
    }
}

pub(super) async fn fire_schedules(Shared { setup, .. }: &Shared) {
    let poll = setup.settings.poll_interval;
    loop {
        let wait = setup.watch.noted("fire the schedules", setup.providers.schedules.fire().await);
        sleep(wait.ok().flatten().unwrap_or(poll).min(poll)).await;
    }
}
