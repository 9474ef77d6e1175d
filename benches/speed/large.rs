//! A million instances: pages, counts, the dashboard, and the commands that stream through all of them.

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Write},
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use wfms::{
    host::Host,
    model::{Field, Filter, PageRequest, Status, Timestamp},
};

use crate::{
    figures::{Figure, memory, typical},
    fixture::{Fixture, Kind, SITE, api_client, path},
    operators::run,
    support::Wfms,
    workflow::{Bench, Message, host, random_text, settings},
};

const SMALL: usize = 10_000;
const LARGE: usize = 1_000_000;
/// Each matches at least a page at both sizes, but for the key.
const PAGES: [(&str, &str); 4] =
    [("status", "faulted"), ("path", "/orders-7"), ("key", "order:4242"), ("where", "customer=c-13")];

/// 100 services and 100 customers; 90% of the instances have finished and 4% are faulted.
fn write_instances(file: &Path, numbers: Range<usize>) {
    let mut out = BufWriter::new(File::create(file).unwrap());
    let mut random = fastrand::Rng::with_seed(numbers.start as u64);
    for number in numbers {
        let status = match random.usize(..100) {
            0..90 => "completed",
            90..94 => "faulted",
            _ => "idle",
        };
        let line = json!({
            "id": wfms::model::InstanceId::generate(), "site": SITE, "path": path(random.usize(..100)), "workflow": "order",
            "status": status, "keys": [format!("order:{number}")], "state": {"text": random_text(200)},
            "properties": {"customer": format!("c-{}", random.usize(..100)), "total": random.u32(..1000)},
        });
        writeln!(out, "{line}").unwrap();
    }
}

pub async fn million(kind: Kind) -> Vec<Figure> {
    let fixture = Fixture::new(kind).await;
    let wfms = Wfms::new(&fixture.db);
    let (client, _daemon) = (api_client(&wfms, "operator").await, wfms.serve().await);
    let host = host(settings(&fixture)).start().await.unwrap();
    let (input, output) = (wfms.folder().join("in.jsonl"), wfms.folder().join("out.jsonl"));

    write_instances(&input, 0..SMALL);
    run(&wfms, &["import", "in.jsonl"]).await;
    let small = pages(&fixture, &wfms, &client).await;
    write_instances(&input, SMALL..LARGE);
    let mut figures = stream(&wfms, &host, &["import", "in.jsonl"], LARGE - SMALL, &output).await;
    for (small, large) in small.into_iter().zip(pages(&fixture, &wfms, &client).await) {
        let growth = Figure::new(format!("{}, over 10,000", large.what), large.value / small.value, "×");
        figures.extend([large, growth]);
    }
    figures.extend(counts(&fixture).await);
    figures.extend(dashboard(&wfms, &client).await);
    for args in [&["export", "--workflow", "order"][..], &["list", "--all", "--json", "--workflow", "order"]] {
        figures.extend(stream(&wfms, &host, args, LARGE, &output).await);
        assert_eq!(BufReader::new(File::open(&output).unwrap()).lines().count(), LARGE);
    }
    figures.extend(stream(&wfms, &host, &["delete", "--workflow", "order", "--yes", "--wait"], LARGE, &output).await);
    assert_eq!(fixture.count(Status::Completed).await, 0);
    figures
}

async fn pages(fixture: &Fixture, wfms: &Wfms, client: &reqwest::Client) -> Vec<Figure> {
    fixture.vacuum().await;
    let mut figures = Vec::new();
    for (name, value) in PAGES {
        let (filter, size) =
            (Filter::parse([(name, value)], Timestamp::UNIX_EPOCH).unwrap(), if name == "key" { 1 } else { 50 });
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([(name, value), ("limit", "50")])
            .finish();
        let (url, flag) = (format!("{}/v1/instances?{query}", wfms.api_url()), format!("--{name}"));
        let args = ["list", &flag, value, "--limit", "50"];
        let library = typical(51, async || {
            assert_eq!(fixture.providers.query.list(&filter, PageRequest::first(50)).await.unwrap().items.len(), size);
        });
        figures.push(Figure::time(format!("page by {name}, library"), library.await));
        let http = typical(51, async || {
            let page: Value = client.get(&url).send().await.unwrap().json().await.unwrap();
            assert_eq!(page["items"].as_array().unwrap().len(), size);
        });
        figures.push(Figure::time(format!("page by {name}, HTTP"), http.await));
        figures.push(Figure::time(format!("page by {name}, CLI"), typical(11, || run(wfms, &args)).await));
    }
    figures
}

async fn counts(fixture: &Fixture) -> Vec<Figure> {
    let outsider = tokio::sync::Mutex::new(fixture.outsider().await);
    let bare = typical(5, async || outsider.lock().await.number("SELECT count(*) FROM instances").await).await;
    let grouped = typical(5, async || {
        let groups = fixture
            .providers
            .query
            .count(&Filter::default(), &[Field::Status, Field::Site, Field::Path], None)
            .await
            .unwrap();
        assert!(groups.iter().map(|group| group.count).sum::<u64>() >= LARGE as u64);
    });
    let grouped = grouped.await;
    vec![
        Figure::time("bare count(*)", bare),
        Figure::time("count by status and service", grouped),
        Figure::new("count by status and service, over bare", grouped.div_duration_f64(bare), "×"),
    ]
}

/// The first view of each page, by ten viewers at once, and then a later one.
async fn dashboard(wfms: &Wfms, client: &reqwest::Client) -> Vec<Figure> {
    let first = wfms.run(&["list", "--json", "--limit", "1"]).await.json();
    let instance = format!("/instances/{}", first["id"].as_str().unwrap());
    let token = wfms.run(&["token", "create", "dashboard", "--role", "operator"]).await.success().stdout;
    let form = client.post(wfms.api_url() + "/sign-in").header("sec-fetch-site", "same-origin");
    let signed_in = form.body(format!("token={}", token.trim())).send().await.unwrap();
    let cookie = signed_in.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let mut figures = Vec::new();
    for page in ["/", "/instances", "/instances?status=faulted", &instance, "/queue", "/errors", "/history", "/farm"] {
        let view = async || {
            let response = client
                .get(wfms.api_url() + page)
                .header("cookie", cookie)
                .send()
                .await
                .unwrap()
                .error_for_status()
                .unwrap();
            assert!(response.text().await.unwrap().contains("/sign-out"), "{page} is not a signed-in page");
        };
        let started = Instant::now();
        futures_util::future::join_all((0..10).map(|_| view())).await;
        let name = if page == instance { "/instances/ID" } else { page };
        figures.push(Figure::time(format!("dashboard {name}, ten first",), started.elapsed()));
        figures.push(Figure::time(format!("dashboard {name}, later"), typical(11, view).await));
    }
    figures
}

/// Runs a command over `count` instances while a host saves a hundred times a second.
async fn stream(wfms: &Wfms, host: &Host, args: &[&str], count: usize, output: &Path) -> Vec<Figure> {
    let mut command = wfms.command(args);
    let started = Instant::now();
    let mut child = command.stdout(File::create(output).unwrap()).stderr(std::process::Stdio::null()).spawn().unwrap();
    let ended = CancellationToken::new();
    let watching = async {
        let mut peak = 0.0;
        while child.try_wait().unwrap().is_none() {
            peak = memory(child.id(), "VmHWM").unwrap_or(peak);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        ended.cancel();
        peak
    };
    let saving = async {
        let mut slowest = Duration::ZERO;
        while !ended.is_cancelled() {
            let sent = Instant::now();
            host.start::<Bench>("busy", Message::Write(1024)).await.unwrap();
            slowest = slowest.max(sent.elapsed());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        slowest
    };
    let (peak, slowest) = tokio::join!(watching, saving);
    assert!(child.wait().unwrap().success(), "{args:?} failed");
    vec![
        Figure::rate(args[0], count, started.elapsed()),
        Figure::new(format!("{}, peak memory", args[0]), peak, "MB"),
        Figure::time(format!("{}, a host's slowest message", args[0]), slowest),
    ]
}
