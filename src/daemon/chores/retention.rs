//! Deletes what `[retention]` says is old. Without that section that is only message ids, and the records of long-dead processes.

use std::{sync::Arc, time::Duration};

use tracing::info;

use crate::{daemon::context::Context, provider::Retention};

const INTERVAL: Duration = Duration::from_secs(60);

/// Purges at the start and once a minute, until the drain.
pub(in crate::daemon) async fn run(context: Arc<Context>) {
    let purging = async {
        loop {
            purge(&context).await;
            tokio::time::sleep(INTERVAL).await;
        }
    };
    context.stop.run_until_cancelled(purging).await;
}

async fn purge(context: &Context) {
    let kept = &context.settings.retention;
    let retention = Retention {
        finished: kept.finished,
        history: kept.history,
        message_ids: Some(kept.message_ids),
        dead_letters: kept.dead_letters,
    };
    let mut deleted = 0;
    while let Ok(count @ 1..) = context.noted("purge old records", context.providers.admin.purge(retention).await) {
        deleted += count;
    }
    if deleted > 0 {
        info!(deleted, "purged what was past its retention");
    }
}
