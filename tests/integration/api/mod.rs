//! The HTTP API of a real daemon, as scripts and hosts in other languages use it.

mod access;
pub mod client;
mod document;
mod endings;
mod limits;
mod listener;
mod locks;
mod monitoring;
mod operators;
mod plain_host;
