//! Drives the built programs against the lab, and checks them from outside. `tests/run` starts this.

mod access;
mod api;
mod bad_input;
mod bundle;
mod capture;
mod containers;
mod cp;
mod debug;
mod fan_out;
mod handshake;
mod inspect;
mod install;
mod login;
mod packaging;
mod probe;
mod reach;
mod record;
mod shell;
mod sick_nodes;
mod soak;
mod terminal;
mod vm;
mod watch;
mod who_deleted;
mod why;
