//! What must hold of every parser, for the seeded tests and the fuzzer alike: no text makes it panic, a refusal is
//! short and clear, and what it accepts reads back the same from its printed form.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use wfms::{model::*, settings::StoreUrl};

/// Pieces of every grammar, so that random text gets past a parser's first check.
#[rustfmt::skip]
pub const PIECES: &[&str] = &[
    "=", "!=", "!", "<", ">", "<=", ">=", "==", " ", "  ", "\t", "\n", "\0", "/", "//", "\\", ".", "..", "%2e", "%",
    "?", "#", "-", "+", ":", ",", "\"", "T", "Z", "UTC", "ago", "now", "today", "0", "1", "01", "12", "31", "59",
    "60", "2027", "0000", "9999", "2027-03-01", "T09:00:00", "23:59:60", "+05:30", "18446744073709551615",
    "999999999", "1e308", "inf", "NaN", "ns", "s", "m", "h", "d", "y", "ffffffffffffffff", "é", "İ", "ß", "😀",
    "'", "“", "”", "≠", "~", "M", "\u{200b}",
    "\u{feff}", "true", "idle", "running", "property.", "site", "service", "a",
    "01941f29-7c00-7a3e-8d52-6b1f0c9e4a77",
];

pub fn now() -> Timestamp {
    "2027-03-08T12:00:00Z".parse().unwrap()
}

/// A byte that is not UTF-8 stands for one of the [`PIECES`], so that no input of the fuzzer is wasted.
pub fn read_bytes(bytes: &[u8]) {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| PIECES[usize::from(byte) % PIECES.len()]));
    }
    read_as_everything(&text);
}

pub fn read_as_everything(text: &str) {
    reads_back::<Condition>(text);
    reads_back::<VirtualPath>(text);
    reads_back::<Cursor>(text);
    reads_back::<Rate>(text);
    reads_back::<InstanceId>(text);
    reads_back::<BulkId>(text);
    reads_back::<Field>(text);
    reads_back::<Operation>(text);
    let others = [Field::parse_list(text).err(), text.parse().and_then(|when: When| when.resolve(now())).err()];
    others.iter().flatten().for_each(assert_is_clear);
    for name in ["path", "status", "where", "workflow_version", "created_after"] {
        filter_reads_back([(name, text)]);
    }
    filter_reads_back(text.lines().map(|line| line.split_once('=').unwrap_or((line, ""))));
    path_stays_under_its_site(text);
    instance_reads_back(text);
    password_stays_hidden(text);
}

pub fn reads_back<T: FromStr<Err = Error> + Display + PartialEq + Debug>(text: &str) {
    match text.parse::<T>() {
        Ok(value) => assert_eq!(value.to_string().parse::<T>(), Ok(value)),
        Err(error) => assert_is_clear(&error),
    }
}

pub fn assert_is_clear(error: &Error) {
    assert!(matches!(error.code, Code::Invalid | Code::TooLarge), "{error:?}");
    assert!((1..1500).contains(&error.message.len()) && !error.message.contains(char::is_control), "{error:?}");
}

/// A bulk action is stored as these pairs, so a difference would make it act on other instances.
pub fn filter_reads_back<V: AsRef<str>>(pairs: impl IntoIterator<Item = (impl AsRef<str>, V)>) {
    let mut pairs = pairs.into_iter().peekable();
    let is_empty = pairs.peek().is_none();
    match Filter::parse(pairs, now()) {
        Ok(filter) => {
            assert_eq!(filter.is_empty(), is_empty);
            let read = Filter::parse(filter.to_pairs(), Timestamp::UNIX_EPOCH).unwrap();
            let normal =
                |filter: Filter| (filter.path.as_ref().map(VirtualPath::normalized), Filter { path: None, ..filter });
            assert_eq!(normal(read), normal(filter));
        }
        Err(error) => assert_is_clear(&error),
    }
}

fn path_stays_under_its_site(text: &str) {
    let Ok(path) = text.parse::<VirtualPath>() else { return };
    let url = url::Url::parse(&format!("http://shop.test/app{}/_control", path.encoded())).unwrap();
    let decoded = percent_encoding::percent_decode_str(url.path()).decode_utf8().unwrap();
    assert_eq!(decoded, format!("/app{}/_control", path.normalized().trim_end_matches('/')));
    assert_eq!((url.host_str(), url.query(), url.fragment()), (Some("shop.test"), None, None));
}

/// What is imported can be exported and imported again.
fn instance_reads_back(text: &str) {
    let Ok(new) = serde_json::from_str::<NewInstance>(text) else { return };
    match new.complete(now()) {
        Ok(instance) => {
            let exported: NewInstance = serde_json::from_str(&serde_json::to_string(&instance).unwrap()).unwrap();
            assert_eq!(exported.complete(Timestamp::UNIX_EPOCH), Ok(instance));
        }
        Err(error) => assert_is_clear(&error),
    }
}

/// People leave any character of a password unescaped.
fn password_stays_hidden(text: &str) {
    const SECRET: &str = "s3cr3t";
    let shown = StoreUrl::new(text).to_string();
    assert!(shown == text || shown.contains("***"), "{shown}");
    for url in [
        format!("postgres://wfms:{SECRET}{text}{SECRET}@db/wfms"),
        format!("postgres://wfms@db/wfms?password={SECRET}{text}{SECRET}"),
    ] {
        let shown = StoreUrl::new(url).to_string();
        assert!(!shown.contains(SECRET), "{shown}");
    }
}
