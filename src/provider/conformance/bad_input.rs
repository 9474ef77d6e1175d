//! Awkward text (F10), and each limit just under and far over.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::steps::*;
use crate::model::{limits::*, *};

/// Text that does not compress, since a store's indexes may rely on that.
fn noise(bytes: usize, seed: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect()
}

fn names(count: usize, bytes: usize) -> Vec<String> {
    (0..count).map(|seed| noise(bytes, seed)).collect()
}

fn named(count: usize, bytes: usize, value: &str) -> Value {
    names(count, bytes).into_iter().map(|name| (name, value)).collect()
}

pub(super) async fn f10_a_nul_is_refused_alone(s: &Subject) -> Result<()> {
    let mut lines = vec![json!({"reason": "a\0"}), json!({"properties": {"a": "\0"}}), json!({"keys": ["\0"]})];
    lines.push(json!({"properties": {"nested": ["\0"], "escape": "\\u0000"}, "state": "\0"}));
    let mut results = s.admin.import(lines.into_iter().map(order).collect()).await?;
    results.remove(3)?;
    assert_eq!(results.into_iter().map(code).collect::<Vec<_>>(), [Code::Invalid; 3]);
    let found = s.matching(&[("where", "escape=\\u0000")]).await?;
    assert_eq!(s.instance(found[0]).await?.properties["nested"], json!(["\0"]));

    let request = Request { reason: Some("a\0".into()), ..asked(Action::Suspend) };
    assert_eq!(code(s.operate_on(&request, found[0]).await), Code::Invalid);
    assert_eq!(code(s.owner("a\0", LONG).await), Code::Invalid);
    assert_eq!(code(s.admin.add_token("a\0", Role::Host, "hash").await), Code::Invalid);
    let owner = s.host().await?;
    let requests = ["a", "b\0", "c"].map(|key| creating(owner, key));
    let attempts = join_all(requests.iter().map(|request| s.store.lock(request))).await;
    assert_eq!(each(&attempts, |a| a.as_ref().err().map(|error| error.code)), [None, Some(Code::Invalid), None]);
    Ok(())
}

pub(super) async fn f10_a_garbled_reply_of_a_host_wedges_no_batch(s: &Subject) -> Result<()> {
    let commands = s.backlog(4).await?;
    let garbled = Failure::new("a\0b", &"<p>\0\\u0000é\"</p>".repeat(100_000));
    let verdicts = [
        Verdict::GiveUp(garbled.clone()),
        Verdict::Retry(garbled.clone(), LONG),
        Verdict::Defer(garbled.clone(), LONG),
        unless_applied(),
    ];
    let reports: Vec<_> = s.claim(4).await?.into_iter().zip(verdicts).map(|(c, verdict)| c.report(verdict)).collect();
    s.apply(commands[3].instance).await?;
    s.control.report("daemon-01", &reports).await?;
    assert_eq!(s.ended().await?, [(commands[0].id, Outcome::Failed), (commands[3].id, Outcome::Applied)]);
    assert_eq!(each(&s.errors().await?, |entry| Failure::new(&entry.code, &entry.message)), vec![garbled.clone(); 2]);

    let id = s.add(json!({"status": "active"})).await?;
    let wake = super::wakes::next_wake(s).await?;
    s.control.report_wakes(&[(wake, garbled.clone())]).await?;
    assert_eq!(s.detail(id).await?.wake.and_then(|wake| wake.failure), Some(garbled));
    Ok(())
}

pub(super) async fn an_instance_at_every_limit_is_stored(s: &Subject) -> Result<()> {
    let (name, value) = (noise(NAME_BYTES, 0), noise(PROPERTY_BYTES, 1));
    let id = s.add(json!({"site": name, "path": noise(NAME_BYTES, 2), "workflow": name})).await?;
    let owner = s.owner(&name, LONG).await?;
    let purpose = Purpose::Message { id: Some(name.clone()) };
    let mut held = s.granted(&LockRequest::new(owner, Target::Id(id), purpose.clone())).await?;
    let changes = Changes {
        state: Some(Json::from_text(format!("\"{}\"", "x".repeat(STATE_BYTES - 2)))?),
        ..parse(&json!({
            "keys": names(ENTRIES, NAME_BYTES), "waiting_for": names(ENTRIES, NAME_BYTES), "reply": 1,
            "properties": named(ENTRIES, NAME_BYTES, &value), "timers": named(ENTRIES, NAME_BYTES, "1d"),
        }))
    };
    let save = held.prepare(changes)?;
    let saved = s.store.save(&save).await?;
    held.advance(save, saved);
    let stored = s.instance(id).await?;
    // Not `assert_eq`, which would print all of it.
    assert!(stored == Instance { updated_at: stored.updated_at, ..held.instance });
    assert!(s.store.find(id, &purpose).await?.reply.is_some());
    assert_eq!(s.matching(&[("key", &name), ("where", &format!("{name}={value}"))]).await?, [id]);

    let request = Request { reason: Some(noise(REASON_BYTES, 3)), ..Request::new(Action::Suspend, &name) };
    s.operate_on(&request, id).await?;
    s.apply(id).await?;
    assert_eq!(s.query.get(id, false).await?.instance.reason, request.reason);
    Ok(())
}

pub(super) async fn large_states_and_replies_keep_their_places_among_small_ones(s: &Subject) -> Result<()> {
    let line = |(seed, bytes)| {
        let replies = [("a", noise(9, seed)), ("b", noise(bytes, seed + 10))];
        let replies = replies.map(|(id, reply)| json!({"message_id": id, "reply": reply}));
        order(json!({"state": noise(bytes, seed), "replies": replies}))
    };
    let lines: Vec<_> = [9, 300_000, 9, 400_000, 9].into_iter().enumerate().map(line).collect();
    s.admin.import(lines.clone()).await?;
    let stored = all_pages(500, async |page| s.query.export(&Filter::default(), page).await).await?;
    assert_eq!(stored.len(), lines.len());
    for NewInstance { state, replies, .. } in lines {
        assert!(stored.iter().any(|instance| instance.state == state && Some(&instance.replies) == replies.as_ref()));
    }
    Ok(())
}

pub(super) async fn what_is_past_a_limit_is_refused(s: &Subject) -> Result<()> {
    let (id, owner) = (s.order().await?, s.host().await?);
    for (over, times) in [(1, 1), (0, 100)] {
        let past = |limit: usize| limit * times + over;
        let (name, reason) = (noise(past(NAME_BYTES), 0), noise(past(REASON_BYTES), 0));
        let reply = |message_id| json!({"message_id": message_id, "reply": 1});
        let mut lines: Vec<NewInstance> = [
            json!({"site": name}),
            json!({"workflow": name}),
            json!({"keys": [name]}),
            json!({"reason": reason}),
            json!({"properties": named(1, 9, &noise(past(PROPERTY_BYTES), 0))}),
            json!({"keys": names(past(ENTRIES), 9)}),
            json!({"waiting_for": names(past(ENTRIES), 9)}),
            json!({"properties": named(past(ENTRIES), 9, "")}),
            json!({"timers": named(past(ENTRIES), 9, "2030-01-01T00:00:00Z")}),
            json!({"replies": [reply(name.clone())]}),
            json!({"status": "completed", "result": "x".repeat(MESSAGE_BYTES * times.min(3) + over - 2)}),
        ]
        .map(order)
        .into();
        let state = Json::from_text(format!("\"{}\"", "x".repeat(STATE_BYTES * times.min(3) + over - 2)))?;
        lines.push(NewInstance { state: Some(state), ..order(json!({})) });
        let codes: Vec<Code> = s.admin.import(lines).await?.into_iter().map(code).collect();
        assert_eq!(codes, [Code::TooLarge; 12]);
        let request = Request { reason: Some(reason), ..asked(Action::Suspend) };
        assert_eq!(code(s.operate_on(&request, id).await), Code::TooLarge);
        assert_eq!(code(s.store.lock(&creating(owner, &name)).await), Code::TooLarge);
    }
    assert_eq!((s.matching(&[]).await?, s.queue().await?), (vec![id], vec![]));
    Ok(())
}
