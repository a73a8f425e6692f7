//! The tests of the public interface, in one binary to save link time.

mod builtins;
mod checker;
mod drawings;
mod endpoints;
mod fabrics;
mod failures;
mod files;
mod planner;
mod reader;
mod reroute;
