//! Carries on every action on a filter, whoever began it, so that none depends on the terminal it was typed in.

use std::{collections::HashMap, sync::Arc};

use tokio_util::task::AbortOnDropHandle;

use crate::{daemon::context::Context, model::BulkId, provider::Advance};

/// Looks for unfinished actions at every poll, until the drain.
pub(in crate::daemon) async fn run(context: Arc<Context>) {
    // A task each: a slow rate must not hold up the actions behind it.
    let mut driving: HashMap<BulkId, AbortOnDropHandle<()>> = HashMap::new();
    let looking = async {
        loop {
            driving.retain(|_, task| !task.is_finished());
            let unfinished = context.noted("list the bulk actions", context.providers.bulks.unfinished().await);
            for id in unfinished.unwrap_or_default() {
                driving.entry(id).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(drive(context.clone(), id))));
            }
            tokio::time::sleep(context.settings.dispatch.poll_interval).await;
        }
    };
    context.stop.run_until_cancelled(looking).await;
}

/// No pause outlasts a poll: a restored backup may give the id to another action, which would wait it out.
async fn drive(context: Arc<Context>, id: BulkId) {
    let purpose = format!("advance bulk action {id}");
    while let Ok(Advance::Again(pause)) = context.noted(&purpose, context.providers.bulks.advance(id).await) {
        if !pause.is_zero() {
            tokio::time::sleep(pause.min(context.settings.dispatch.poll_interval)).await;
        }
    }
}
