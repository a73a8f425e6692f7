//! The K2H as a board: where its blocks are, what a node is told to do, and how it comes up.

#![no_std]

extern crate alloc;

pub mod plan;
