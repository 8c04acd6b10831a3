//! `/api/chat/sessions`: the caller's own conversations.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
    http::StatusCode,
};

use super::{Gateway, auth::Caller, body::JsonBody};
use crate::{
    bus::chat::{Action, Page, Session, SessionChange, SessionList, Transcript},
    failure::Result,
};

/// List sessions
#[utoipa::path(get, path = "/api/chat/sessions", params(Page), responses((status = OK, body = SessionList)))]
pub async fn list(
    State(gateway): State<Arc<Gateway>>,
    Extension(caller): Extension<Caller>,
    Query(page): Query<Page>,
) -> Result<Json<SessionList>> {
    gateway.orchestrator.call(&caller.asks(Action::ListSessions { page })).await.map(Json)
}

/// Name a session, or clear its untrusted mark
#[utoipa::path(patch, path = "/api/chat/sessions/{id}", request_body = SessionChange,
    params(("id" = String, Path, description = "Its id or name.")), responses((status = OK, body = Session)),
)]
pub async fn change(
    State(gateway): State<Arc<Gateway>>,
    Extension(caller): Extension<Caller>,
    Path(session): Path<String>,
    JsonBody(change): JsonBody<SessionChange>,
) -> Result<Json<Session>> {
    gateway.orchestrator.call(&caller.asks(Action::ChangeSession { session, change })).await.map(Json)
}

/// Delete a session, and stop its running turns
#[utoipa::path(delete, path = "/api/chat/sessions/{id}",
    params(("id" = String, Path, description = "Its id or name.")), responses((status = NO_CONTENT)),
)]
pub async fn delete(
    State(gateway): State<Arc<Gateway>>,
    Extension(caller): Extension<Caller>,
    Path(session): Path<String>,
) -> Result<StatusCode> {
    gateway.orchestrator.call(&caller.asks(Action::DeleteSession { session })).await.map(|()| StatusCode::NO_CONTENT)
}

/// Read a session's transcript
#[utoipa::path(get, path = "/api/chat/sessions/{id}/transcript",
    params(("id" = String, Path, description = "Its id or name."), Page), responses((status = OK, body = Transcript)),
)]
pub async fn transcript(
    State(gateway): State<Arc<Gateway>>,
    Extension(caller): Extension<Caller>,
    Path(session): Path<String>,
    Query(page): Query<Page>,
) -> Result<Json<Transcript>> {
    gateway.orchestrator.call(&caller.asks(Action::Transcript { session, page })).await.map(Json)
}
