//! Sign-ins to the dashboard.

use super::steps::*;
use crate::{model::*, provider::Retention};

async fn holder(s: &Subject, session: &str) -> Result<Option<String>> {
    Ok(s.peer.admin.session(session).await?.map(|token| token.name))
}

pub(super) async fn a_session_stands_for_its_token_until_it_is_ended(s: &Subject) -> Result<()> {
    s.admin.add_token("ada", Role::Operator, "token").await?;
    s.admin.add_session("laptop", "token", LONG).await?;
    s.admin.add_session("phone", "token", LONG).await?;
    assert_eq!(s.peer.admin.session("laptop").await?, s.admin.tokens().await?.pop());
    assert_eq!(holder(s, "token").await?, None);
    s.admin.end_session("laptop").await?;
    s.admin.end_session("laptop").await?;
    assert_eq!((holder(s, "laptop").await?, holder(s, "phone").await?), (None, Some("ada".into())));
    Ok(())
}

pub(super) async fn a_session_ends_with_its_token_though_the_name_is_used_again(s: &Subject) -> Result<()> {
    s.admin.add_token("ada", Role::Viewer, "old").await?;
    s.admin.add_session("before", "old", LONG).await?;
    s.admin.revoke_token("ada").await?;
    s.admin.add_session("after", "old", LONG).await?;
    s.admin.add_token("ada", Role::Operator, "new").await?;
    assert_eq!((holder(s, "before").await?, holder(s, "after").await?), (None, None));
    Ok(())
}

pub(super) async fn a_session_expires_and_a_purge_leaves_the_others(s: &Subject) -> Result<()> {
    s.admin.add_token("ada", Role::Viewer, "token").await?;
    s.admin.add_session("brief", "token", BRIEF).await?;
    s.admin.add_session("long", "token", LONG).await?;
    s.wait_out(BRIEF).await?;
    assert_eq!(holder(s, "brief").await?, None);
    assert_eq!(s.admin.purge(Retention::default()).await?, 0);
    assert_eq!(holder(s, "long").await?, Some("ada".into()));
    Ok(())
}
