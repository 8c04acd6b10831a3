//! Reads a URL for a sandbox, if the approval broker says that its host is allowed.

use std::{io, sync::Arc, time::Duration};

use reqwest::{Method, Response};
use tokio::time::timeout;

use super::Egress;
use crate::{
    bus::{
        approval::{self, Host},
        channel::{Channel, Handler, Writer},
        download::{Download, Head, Request},
    },
    failure::{Kind, Result},
};

const STALL: Duration = Duration::from_secs(120);
/// Room for a signed link.
const MAX_URL_BYTES: usize = 4096;
const MAX_HEADER_BYTES: usize = 1024;
/// No cookie or credential, which would let a program act in an account of its own at the host; no `Host`, which
/// would reach another site behind the same address; and nothing that changes the method.
const REQUEST_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "cache-control",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "range",
    "user-agent",
];
/// About the connection, not the content.
const HOP_HEADERS: &[&str] = &["alt-svc", "connection", "keep-alive", "set-cookie", "transfer-encoding", "upgrade"];

pub struct Downloader(pub Arc<Egress>);

impl Handler for Downloader {
    type Request = Request;

    async fn handle(self: &Arc<Self>, request: Request, Channel { reader, writer }: &mut Channel) -> io::Result<()> {
        let answer = async {
            match self.send(request).await {
                Ok(response) => pass_on(response, writer).await,
                Err(failure) => writer.end::<()>(Err(failure)).await,
            }
        };
        tokio::select! {
            answered = answer => answered,
            () = reader.withdrawn() => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}

impl Downloader {
    async fn send(
        &self,
        Request { effect, download: Download { url, head_only, headers } }: Request,
    ) -> Result<Response> {
        let (egress, host) = (&self.0, Host::of(&url)?);
        if url.as_str().len() > MAX_URL_BYTES || !url.username().is_empty() || url.password().is_some() {
            return Err(
                Kind::Invalid.because(format_args!("a URL has no user, no password and at most {MAX_URL_BYTES} bytes"))
            );
        }
        egress.approval.call_repeatable::<()>(&approval::Request::Covers { effect, host: host.clone() }).await?;
        let client = if egress.config.get().egress.private_hosts.contains(&host) {
            egress.clients.for_url(&url)
        } else {
            egress.clients.for_public(&url)
        }?;
        let mut request = client.request(if head_only { Method::HEAD } else { Method::GET }, url);
        for &name in REQUEST_HEADERS {
            if let Some((_, value)) =
                headers.iter().find(|(given, value)| given == name && value.len() <= MAX_HEADER_BYTES)
            {
                request = request.header(name, value);
            }
        }
        let response = timeout(STALL, request.send()).await.map_err(|_| Kind::Failed.because("it does not answer"))?;
        response.map_err(|error| Kind::Failed.because(anyhow::anyhow!(error.without_url()).root_cause()))
    }
}

/// A body that breaks off closes the channel, so that it cannot pass for a whole one.
async fn pass_on(mut response: Response, caller: &mut Writer) -> io::Result<()> {
    let headers = response.headers().iter().filter(|(name, _)| !HOP_HEADERS.contains(&name.as_str()));
    let headers = headers.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into()))).collect();
    caller.update(&Head { status: response.status().as_u16(), headers }).await?;
    while let Some(chunk) = timeout(STALL, response.chunk()).await?.map_err(io::Error::other)? {
        if !chunk.is_empty() {
            caller.chunk(&chunk).await?;
        }
    }
    caller.chunk(&[]).await?;
    caller.end(Ok(())).await
}
