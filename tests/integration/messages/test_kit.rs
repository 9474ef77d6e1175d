//! The test kit plays posts, children, retries and schedules.

use std::time::Duration;

use wfms::Schedule;
use wfms::host::testing::TestHost;
use wfms::model::{Ending, Json, Missed, OnParentEnd, Status, limits};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_delayed_post_and_its_children_survive_a_crash() {
    let mut test = TestHost::of::<Family>().await.unwrap();
    test.post(start("a", Errand::Relay("child".into())).at(10 * MINUTE)).await.unwrap();
    test.advance(9 * MINUTE).await.unwrap();
    test.crash().await.unwrap();
    assert_eq!(test.status::<Family>("a").await.unwrap_err().code(), "not-found");
    test.advance(MINUTE).await.unwrap();
    assert_eq!(test.state::<Family>("a").await.unwrap().heard, [("child".to_owned(), Ending::Completed)]);
    assert_eq!(test.state::<Family>("sink").await.unwrap().notes, ["child"]);
}

#[tokio::test]
async fn children_end_with_their_parent() {
    let test = TestHost::of::<Family>().await.unwrap();
    for (what, status) in [
        (OnParentEnd::Cancel, Status::Canceled),
        (OnParentEnd::Terminate, Status::Terminated),
        (OnParentEnd::Leave, Status::Idle),
    ] {
        let key = format!("{what:?}");
        test.start::<Family>(&key, Errand::Adopt(1, what)).await.unwrap();
        test.send::<Family>(&key, Errand::Finish(0)).await.unwrap();
        let parent = test.instance::<Family>(&key).await.unwrap().id;
        assert_eq!(test.status::<Family>(format!("{parent}/1")).await, Ok(status));
    }
}

#[tokio::test]
async fn a_retry_keeps_to_its_policy_and_holds_up_the_messages_behind_it() {
    let test = TestHost::of::<Family>().await.unwrap();
    for errand in [note(1), Errand::Fail, note(2)] {
        test.post(&start("a", errand)).await.unwrap();
    }
    test.advance(MINUTE + MINUTE / 2).await.unwrap();
    assert_eq!(count(test.host().providers(), &[("retrying", "true")]).await, 1);
    test.advance(MINUTE).await.unwrap();
    let fault = test.instance::<Family>("a").await.unwrap().fault.unwrap();
    assert_eq!((&*fault.code, &*fault.message), ("closed", "attempt 3 of 3 failed: 2"));
    assert_eq!(test.state::<Family>("a").await.unwrap().notes, ["1"]);
}

#[tokio::test]
async fn a_message_that_cannot_be_read_harms_only_itself_and_is_not_quoted() {
    let test = TestHost::of::<Family>().await.unwrap();
    test.post(&start("a", note(1))).await.unwrap();
    test.post(&Post::to_key("family", "a", Json::from_text(r#"{"finish": "secret"}"#).unwrap())).await.unwrap();
    test.post(&start("a", note(2))).await.unwrap();
    assert_eq!(test.state::<Family>("a").await.unwrap().notes, ["1", "2"]);
    let failure = test.dead_letters().await.unwrap().remove(0).failure.unwrap();
    assert!(failure.code == "bad-message" && !failure.message.contains("secret"), "{failure:?}");
}

#[tokio::test]
async fn a_log_that_is_replayed_has_its_effect_once() {
    let test = TestHost::of::<Family>().await.unwrap();
    let log: Vec<_> = (0..127).map(|n| start("case", note(n)).id(n.to_string()).clone()).collect();
    test.host().client().post_all(&[log.clone(), log.clone()].concat()).await.unwrap();
    test.settle().await.unwrap();
    test.host().client().post_all(&log).await.unwrap();
    test.settle().await.unwrap();
    assert_eq!(test.state::<Family>("case").await.unwrap().notes, Vec::from_iter((0..127).map(|n| n.to_string())));
}

#[tokio::test]
async fn a_schedule_starts_an_instance_for_each_tick_unless_it_skips() {
    let hourly = |name, errand| Schedule::of::<Family>(name, "@hourly", errand).unwrap();
    let (finishing, lasting) = (hourly("quick", Errand::Finish(1)), hourly("slow", Errand::Tick));
    let set_up = |host: wfms::host::Builder| {
        host.workflow::<Family>().schedule(finishing.skip_while_running()).schedule(lasting.skip_while_running())
    };
    let test = TestHost::new(set_up).await.unwrap();
    test.advance(5 * 60 * MINUTE).await.unwrap();
    let store = test.host().providers();
    assert_eq!((count(store, &[("status", "completed")]).await, count(store, &[("status", "idle")]).await), (5, 1));
}

#[tokio::test]
async fn after_downtime_a_schedule_fires_the_ticks_that_it_says() {
    let memory = wfms::provider::Memory::open().await.unwrap();
    let store = &memory.providers;
    Family::host(&wfms::Settings::for_store("memory:")).providers(store.clone()).start().await.unwrap();
    let daily = |name| Schedule::of::<Family>(name, "@daily", Errand::Tick).unwrap().key(name);
    for (name, missed) in [("all", Missed::All), ("latest", Missed::Latest), ("none", Missed::None)] {
        store.schedules.create(daily(name).missed(missed)).await.unwrap();
    }
    let first = store.schedules.get("all").await.unwrap().next_at.unwrap();
    memory.advance((first - store.query.now().await.unwrap()).to_std().unwrap() + (24 * 24 + 1) * 60 * MINUTE);
    while store.schedules.fire().await.unwrap() == Some(Duration::ZERO) {}
    for (key, ticks) in [("all", 25), ("latest", 1), ("none", 0)] {
        let filter = PostFilter { key: Some(key.to_owned()), ..PostFilter::default() };
        assert_eq!(store.inbox.list(&filter, PageRequest::first(99), false).await.unwrap().items.len(), ticks, "{key}");
    }
    let [all, latest, _] = &store.schedules.list().await.unwrap()[..] else { panic!("there are three") };
    assert_eq!((all.last_at, all.next_at), (latest.last_at, latest.next_at));
}

#[tokio::test]
async fn a_step_that_posts_too_much_saves_nothing() {
    let test = TestHost::of::<Family>().await.unwrap();
    test.start::<Family>("a", note(1)).await.unwrap();
    let too_many = || Errand::Join(limits::POSTS as u64 + 1);
    assert_eq!(test.send::<Family>("a", too_many()).await.unwrap_err().code(), "too-large");
    test.post(&start("a", too_many())).await.unwrap();
    assert_eq!(test.instance::<Family>("a").await.unwrap().fault_code(), Some("too-large"));
    assert_eq!(count(test.host().providers(), &[]).await, 1);
}
