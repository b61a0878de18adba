//! curl -d 'stressed' localhost:8080/fn/reverse

use axum::{routing::post, Router};
use tokio::net::TcpListener;

async fn reverse(text: String) -> String {
    text.chars().rev().collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port: u16 = std::env::var("PORT")?.parse()?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    axum::serve(listener, Router::new().route("/", post(reverse))).await?;
    Ok(())
}
