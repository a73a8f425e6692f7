//! The Rust example, run as a user would run it.

use k2mpi_tests::Sandbox;

const HEAT: &str = env!("CARGO_BIN_EXE_heat");

/// What the example should print for a side of 13 and 40 steps, worked out on one plain array.
fn expected() -> String {
    let mut plate = [[0.0; 15]; 15];
    plate[0] = [100.0; 15];
    let interior = || (1..14).flat_map(|row| (1..14).map(move |column| (row, column)));
    for _ in 0..40 {
        let old = plate;
        for (i, j) in interior() {
            plate[i][j] = (old[i - 1][j] + old[i + 1][j] + old[i][j - 1] + old[i][j + 1]) / 4.0;
        }
    }
    let total: u64 = interior().map(|(i, j)| (plate[i][j] * 1e6) as u64).sum();
    format!("after 40 steps: mean temperature {:.6},", total as f64 / 1e6 / 169.0)
}

#[test]
fn heat_gives_one_result_however_it_is_launched() {
    let sandbox = Sandbox::new();
    for launcher in ["", "mpirun -np 5", "mpirun -np 6 --mca btl self,tcp"] {
        sandbox.run(format!("{launcher} {HEAT} 13 40")).succeeds().prints(&expected()).quietly();
    }
}

#[test]
fn heat_refuses_a_plate_too_small_to_share() {
    Sandbox::new().run(format!("mpirun -np 3 {HEAT} 2")).fails_with("usage: heat");
}
