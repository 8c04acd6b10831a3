//! sim-one: a self-hosted agent whose safety does not rest on the model.
//!
//! A service's folder imports the shared modules and never another service's.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

pub mod builtin;
pub mod bus;
pub mod caches;
mod clients;
pub mod config;
pub mod daemon;
pub mod failure;
pub mod fault;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod generated;
pub mod instance;
pub mod key_scan;
pub mod log;
pub mod markdown;
pub mod mcp;
pub mod money;
pub mod name;
pub mod schema;
pub mod store;
pub mod text;
pub mod timing;

pub mod approval;
pub mod cli;
pub mod egress;
pub mod gateway;
pub mod orchestrator;
pub mod sandbox;
