//! A model that answers at once, streamed or not, on a thread of its own.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::Result;
use axum::{Router, body::Bytes, extract::DefaultBodyLimit, http::header::CONTENT_TYPE, serve::ListenerExt};
use serde::Deserialize;
use serde_json::json;

pub const REPLY: &str = "A mutex lets one thread at a time use what it guards.";

pub struct Model {
    pub url: String,
    pub calls: Arc<AtomicUsize>,
    pub last_request_bytes: Arc<AtomicUsize>,
}

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    stream: bool,
}

pub fn start() -> Result<Model> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let model = Model {
        url: format!("http://{}/v1", listener.local_addr()?),
        calls: Arc::default(),
        last_request_bytes: Arc::default(),
    };
    let (calls, bytes) = (model.calls.clone(), model.last_request_bytes.clone());

    let usage = json!({ "prompt_tokens": 100, "completion_tokens": 12, "total_tokens": 112 });
    let message = json!({ "role": "assistant", "content": REPLY });
    let whole = json!({ "id": "1", "object": "chat.completion", "model": "mock", "usage": usage,
        "choices": [{ "index": 0, "message": message, "finish_reason": "stop" }] });
    let chunks = [
        json!({ "choices": [{ "index": 0, "delta": message }] }).to_string(),
        json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": "stop" }] }).to_string(),
        json!({ "choices": [], "usage": usage }).to_string(),
        "[DONE]".into(),
    ];
    let (whole, streamed) =
        (Bytes::from(whole.to_string()), Bytes::from(chunks.map(|data| format!("data: {data}\n\n")).concat()));
    let answer = async move |body: Bytes| {
        calls.fetch_add(1, Relaxed);
        bytes.store(body.len(), Relaxed);
        match serde_json::from_slice(&body) {
            Ok(Request { stream: true }) => ([(CONTENT_TYPE, "text/event-stream")], streamed),
            _ => ([(CONTENT_TYPE, "application/json")], whole),
        }
    };
    let router =
        Router::new().route("/v1/chat/completions", axum::routing::post(answer)).layer(DefaultBodyLimit::disable());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| drop(stream.set_nodelay(true)));
            axum::serve(listener, router).await
        })
    });
    Ok(model)
}
