//! Tests of the real services on a real bus. Only the model and the web are played by local servers.

#![allow(clippy::unwrap_used)]

mod instance;
mod model;
mod project;
mod web;
mod worker;

mod access;
mod api;
mod approvals;
mod code;
mod coding;
mod coding_tools;
mod commands;
mod confinement;
mod crashes;
mod downloads;
mod exec;
mod first_try;
mod history;
mod interfaces;
mod landing;
mod limits;
mod openai;
mod parking;
mod projects;
mod protocols;
mod providers;
mod real_model;
mod streams;
mod system;
mod toolchains;
mod tools;
mod up;
mod upkeep;
