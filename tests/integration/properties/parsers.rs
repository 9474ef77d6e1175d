//! The parsers on seeded text, on huge text, and on what the fuzzer has found.

use std::time::Duration;

use chrono::{FixedOffset, SecondsFormat};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use wfms::model::*;

use super::invariants::*;

fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        6 => vec(select(PIECES), 0..7).prop_map(|pieces| pieces.concat()),
        1 => vec(any::<char>(), 0..12).prop_map(String::from_iter),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_refused_clearly_or_reads_back(text in text()) {
        read_as_everything(&text);
    }

    #[test]
    fn a_condition_reads_back(name in text(), sign in select(&["=", "!=", "<", ">=", " = ", "==", "<>"][..]), value in text()) {
        reads_back::<Condition>(&format!("{name}{sign}{value}"));
        reads_back::<Condition>(&format!("'{name}'{sign}'{value}'"));
    }

    #[test]
    fn a_filter_reads_back_from_its_pairs(pairs in vec((select(Filter::NAMES), text()), 1..3)) {
        filter_reads_back(pairs);
    }

    #[test]
    fn every_cursor_reads_back(major: i64, minor: u128) {
        let cursor = Cursor { major, minor };
        prop_assert_eq!(cursor.to_string().parse(), Ok(cursor));
    }

    #[test]
    fn a_time_means_the_same_in_every_zone(micros in -62_000_000_000_000_000..253_000_000_000_000_000i64, minutes in -840..=840) {
        let time = Timestamp::from_timestamp_micros(micros).unwrap();
        let local = time.with_timezone(&FixedOffset::east_opt(minutes * 60).unwrap());
        for typed in [local.to_rfc3339_opts(SecondsFormat::AutoSi, true), local.to_string(), time.to_string()] {
            prop_assert_eq!(parse_past(&typed, now()), Ok(time), "{}", typed);
            prop_assert_eq!(typed.parse(), Ok(When::At(time)), "{}", typed);
        }
    }

    #[test]
    fn an_age_counts_back_and_a_timer_forwards(seconds in 0..10_000_000_000u64) {
        let span = Duration::from_secs(seconds);
        let typed = humantime::format_duration(span).to_string();
        prop_assert_eq!(parse_past(&typed, now()), Ok(now() - span));
        prop_assert_eq!(typed.parse::<When>().unwrap().resolve(now()), Ok(now() + span));
    }

    #[test]
    fn a_rate_is_kept_by_its_pace(count in 1..1_000_000u32, unit in select(&[("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)][..])) {
        let typed = format!("{count}/{}", unit.0);
        reads_back::<Rate>(&typed);
        let (chunk, pause) = typed.parse::<Rate>().unwrap().pace();
        let paced = chunk as f64 / pause.as_secs_f64() * unit.1;
        prop_assert!((paced / f64::from(count) - 1.0).abs() < 1e-5);
    }
}

#[test]
fn a_huge_text_gets_a_short_refusal() {
    for piece in ["9", "é", "/", "a=", "1s", "Z"] {
        let text = piece.repeat(200_000);
        read_as_everything(&text);
        for name in Filter::NAMES {
            assert_is_clear(&Filter::parse([(name, &text)], now()).unwrap_err());
        }
    }
}

#[test]
fn conditions_and_fields_are_taken_up_to_their_limits() {
    let conditions = |count| Filter::parse(std::iter::repeat_n(("where", "a=1"), count), now());
    let fields = |count| Field::parse_list(&(0..count).map(|n| format!("property.{n}")).collect::<Vec<_>>().join(","));
    assert_eq!(conditions(limits::ENTRIES).unwrap().conditions.len(), limits::ENTRIES);
    assert_eq!(fields(Field::MOST).unwrap().len(), Field::MOST);
    for excess in [1, 100_000] {
        assert_eq!(conditions(limits::ENTRIES + excess).unwrap_err().code, Code::TooLarge);
        assert_eq!(fields(Field::MOST + excess).unwrap_err().code, Code::TooLarge);
    }
}

#[test]
fn the_fuzzers_seeds_and_finds_keep_the_invariants() {
    let seeds = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds")).unwrap();
    let seeds: Vec<_> = seeds.map(|seed| std::fs::read(seed.unwrap().path()).unwrap()).collect();
    assert!(!seeds.is_empty());
    seeds.iter().for_each(|seed| read_bytes(seed));
}
