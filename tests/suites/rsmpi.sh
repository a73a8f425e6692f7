# shellcheck shell=bash disable=SC2154
# The examples of the `mpi` crate, which check their own results.

build_rsmpi() {
    local home=${CARGO_HOME:-$HOME/.cargo} sources
    cargo info -q mpi@0.8.2 >/dev/null
    sources=("$home"/registry/src/*/mpi-0.8.2)
    cp -r "${sources[0]}/." .
    printf '\n[workspace]\n' >>Cargo.toml
    MPICC=$mpicc CARGO_TARGET_DIR=target CARGO_PROFILE_DEV_DEBUG=false \
        cargo build -q --examples --all-features
}

run_rsmpi() {
    local file name ranks
    need_packages libclang-dev
    once "$builds/rsmpi" build_rsmpi
    for file in "$builds"/rsmpi/examples/*.rs; do
        name=$(basename "$file" .rs)
        for ranks in 2 3; do
            run_case "rsmpi/$name/$ranks" launch 180 $ranks "$builds/rsmpi/target/debug/examples/$name"
        done
    done
}
