//! What a store does for procedures.

use serde_json::json;

use super::steps::*;
use crate::model::*;

impl Subject {
    async fn append(&self, id: InstanceId, results: &str, anew: bool) -> Result<()> {
        let mut save = prepare(&self.take(id).await?, &json!({"state": {"results": {}}}))?;
        save.appends = Some(Appended { results: Json::from_text(results)?, anew, bytes: 100 });
        self.store.save(&save).await.map(drop)
    }
}

pub(super) async fn appended_results_are_part_of_the_state_wherever_it_is_read(s: &Subject) -> Result<()> {
    let id = s.order().await?;
    for (results, anew) in [(r#"{"z":1.10}"#, true), ("{}", false), (r#"{"é":2,"a":3}"#, false), (r#"{"b":4}"#, true)]
    {
        s.append(id, results, anew).await?;
    }
    s.step(id, json!({})).await?;
    s.append(id, r#"{"c":5}"#, false).await?;
    let (held, whole) = (s.take(id).await?, r#"{"results":{"b":4,"c":5}}"#);
    let exported = s.query.export(&Filter::default(), PageRequest::first(1)).await?.items.remove(0);
    let snapshot = s.query.snapshots(&[id]).await?.remove(0).expect("it exists").held.instance;
    for instance in [held.instance.clone(), exported, snapshot, s.instance(id).await?] {
        assert_eq!(instance.state.as_ref().map(Json::text), Some(whole));
    }
    s.store.save(&prepare(&held, &json!({"state": 7}))?).await?;

    let results = [r#""z":1.10"#, r#""z":1.10"#, r#""z":1.10,"é":2,"a":3"#, r#""b":4"#, r#""b":4"#, r#""b":4,"c":5"#];
    let states: Vec<_> =
        results.iter().map(|members| format!("{{\"results\":{{{members}}}}}")).chain(["7".into()]).collect();
    assert_eq!(
        each(&s.journal(id).await?, |entry| entry.state.as_ref().expect("it is kept").text().to_owned()),
        states
    );
    assert_eq!(s.state(id).await?, "7");
    Ok(())
}

pub(super) async fn a_child_keeps_the_id_that_it_was_given_and_needs_a_free_key(s: &Subject) -> Result<()> {
    let parent = s.add(json!({"keys": ["taken"]})).await?;
    let (held, ids) = (s.take(parent).await?, [InstanceId::generate(), InstanceId::generate()]);
    let children = ["free", "taken"].map(|key| Post { child: true, ..Post::to_key("order", key, Json::null()) });
    let mut save =
        Save { posts: s.posts.address(&children, Some(&held.instance)).await?, ..held.prepare(Changes::default())? };
    save.posts.iter_mut().zip(ids).for_each(|(post, id)| post.to.instance = Some(id));
    s.store.save(&save).await?;
    while s.inbox.route().await? == Some(std::time::Duration::ZERO) {}

    assert_eq!(s.instance(ids[0]).await?.keys, ["free"]);
    let (_, told) = s.store.find(parent, &Purpose::Run).await?.post.expect("the parent is told");
    let Child { id, status, .. } = serde_json::from_str(told.text()).expect("it is a child's end");
    assert_eq!((id, status), (Some(ids[1]), Ending::Rejected));
    Ok(())
}
