//! Prints `mpi.h`.

fn main() {
    print!("{}", k2mpi_spec::header());
}
