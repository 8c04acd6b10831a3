//! A request's JSON body, within limits of size and time.

use std::time::Duration;

use axum::{
    body::HttpBody,
    extract::{FromRequest, Request},
};
use serde::de::DeserializeOwned;

use crate::{
    bus::chat::MAX_BODY_BYTES,
    failure::{Failure, Kind},
    text,
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// `Content-Type` is not checked: a browser sends no token unasked, so a form post gains nothing.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let too_large = || Kind::TooLarge.because(format_args!("the body is larger than {MAX_BODY_BYTES} bytes"));
        let invalid = |error: &dyn std::fmt::Display| Kind::Invalid.because(format_args!("invalid body: {error}"));
        let body = request.into_body();
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let read = tokio::time::timeout(TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
        let bytes = read.map_err(|_| invalid(&"it took more than a minute to arrive"))?.map_err(|_| too_large())?;
        let json = text::read(&bytes[..], MAX_BODY_BYTES).map_err(|error| invalid(&error))?;
        if !json.trim_start().starts_with('{') {
            return Err(invalid(&"expected a JSON object"));
        }
        let mut parser = serde_json::Deserializer::from_str(&json);
        let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| invalid(&error))?;
        parser.end().map_err(|error| invalid(&error))?;
        Ok(Self(value))
    }
}
