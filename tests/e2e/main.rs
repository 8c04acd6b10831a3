//! Tests of the real services on a real bus. Only the model is played by a local server.

#![allow(clippy::unwrap_used)]

mod instance;
mod model;

mod access;
mod api;
mod commands;
mod crashes;
mod first_try;
mod history;
mod openai;
mod protocols;
mod providers;
mod real_model;
mod streams;
mod tools;
mod up;
