//! Drives the built programs against the lab, and checks them from outside. `tests/run` starts this.

mod capture;
mod ps;
