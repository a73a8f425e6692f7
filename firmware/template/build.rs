//! Links the program with k2mpi's linker script.

fn main() {
    println!("cargo::rustc-link-arg=-Tk2mpi.x");
}
