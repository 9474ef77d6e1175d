//! Procedures: the scenarios of all three libraries, and what needs a real store or the API.

mod http;
mod library;
mod scenarios;
mod scripted;
