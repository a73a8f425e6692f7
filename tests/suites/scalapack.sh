# shellcheck shell=bash disable=SC2154
# ScaLAPACK, a Fortran library, built by its own CMake files. The cases are its tests in double
# precision; those of the other three precisions communicate in the same ways.

build_scalapack() {
    tar -xf "$1" --strip-components=1
    # PDTRORD divides by zero unless .AND. skips its second operand, as it does when optimised.
    PATH=$tree/bin:$PATH CC=$mpicc FC=$mpifort CFLAGS=-w FFLAGS='-w -ffrontend-optimize' cmake -B build
    sed -nE 's/^add_test\(.*mpiexec" "-n" "([0-9]+)" "\.\/(xd[^"]+)"\)$/\1 \2/p' \
        build/TESTING/CTestTestfile.cmake >cases
    cut -d' ' -f2 cases | xargs make -C build -j "$jobs"
}

# scalapack_passes RANKS PROGRAM: a program ends with 0 whatever it finds, so its summary decides.
scalapack_passes() {
    local output
    cd "$builds/scalapack/build/TESTING" || return
    output=$(launch "${K2MPI_SUITE_TIMEOUT:-600}" "$1" "./$2") || return
    echo "$output"
    grep -qE 'PASSED|Passed|[1-9][0-9]* tests completed and passed' <<<"$(grep -v THRESH <<<"$output")" &&
        ! grep -qE 'FAILED|has failed|failed, INFO|[1-9][0-9]* tests completed and failed' <<<"$output"
}

run_scalapack() {
    local ranks program
    need_packages liblapack-dev
    once "$builds/scalapack" build_scalapack "$(debian_source scalapack 2.2.1)"
    while read -r -u 4 ranks program; do
        run_case "scalapack/$program/$ranks" scalapack_passes "$ranks" "$program"
    done 4<"$builds/scalapack/cases"
}
