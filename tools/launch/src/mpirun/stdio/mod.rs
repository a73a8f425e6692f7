//! Standard input and output of the ranks.

mod console;
mod input;
mod output;

pub use console::Console;
pub use input::Input;
pub use output::Output;
