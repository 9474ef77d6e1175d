//! Runs the loans, and takes the payment provider's events, which may come early, twice, or during a suspension.

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use loan::{Loan, Payment};
use wfms::{Client, Host, Post, Settings};

#[derive(serde::Deserialize)]
struct Event {
    id: String,
    loan: String,
    amount: u32,
}

/// A real handler checks the provider's signature first.
async fn payment(State(client): State<Client>, Json(event): Json<Event>) -> wfms::model::Result<StatusCode> {
    let mut post = Post::to_procedure::<Loan>(format!("loan:{}", event.loan), Payment { amount: event.amount })?;
    client.post(post.id(event.id)).await.map(|_| StatusCode::ACCEPTED)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let host = loan::workflows(Host::builder(Settings::load()?, "bank", "/loans")).pull().start().await?;
    let webhook = Router::new().route("/payments", post(payment)).with_state(host.client().clone());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
    axum::serve(listener, webhook).with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await }).await?;
    host.shutdown().await;
    Ok(())
}
