//! A download from a sandbox. It has no body and no other method, so it cannot be an upload.

use serde::{Deserialize, Serialize};
use url::Url;

use super::approval::Effect;

/// What the sandbox broker asks of egress. The updates are a [`Head`] and then raw frames, down to an empty one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// The redeemed approval that allows it.
    pub effect: Effect,
    pub download: Download,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Download {
    pub url: Url,
    /// HEAD in place of GET.
    pub head_only: bool,
    pub headers: Vec<(String, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Head {
    pub status: u16,
    pub headers: Vec<(String, String)>,
}
