# shellcheck shell=bash disable=SC2154
# PETSc, with its sources unchanged: a case for each of its test scripts that has several ranks.

# It uses only the standard ABI and takes long to build, so one build serves every installation.
petsc=$cache/suites/petsc-3.18.5

# The folders under src/ that mostly communicate, and a few programs from the layers above them.
petsc_parts=(sys/tests vec/is/{sf/tests,sf/tutorials,is/tests,ao/tests} vec/vec/tests
    mat/tests/ex5 dm/tests/ex{4,7} ksp/ksp/tutorials/ex2 snes/tutorials/ex5)

configure_petsc() {
    tar -xf "$1" --strip-components=1
    /usr/bin/python3 configure PETSC_ARCH=k2mpi --with-cc="$mpicc" --with-mpiexec="$tree/bin/mpiexec" \
        --with-cxx=0 --with-fc=0 --with-x=0 --with-debugging=0 --with-single-library=0 COPTFLAGS=-O0
}

# make_petsc ARGUMENT...: with no dependency files, another mpi.h rebuilds nothing.
make_petsc() {
    flock "$petsc.lock" make -s -j "${K2MPI_SUITE_JOBS:-$(nproc)}" -C "$petsc" PETSC_DIR="$petsc" PETSC_ARCH=k2mpi \
        CC="$mpicc" CLINKER="$mpicc" C_DEPFLAGS= "$@" >>"$petsc.log" 2>&1
}

# petsc_launch -n RANKS PROGRAM...: the mpiexec of PETSc's scripts.
petsc_launch() { launch "${K2MPI_SUITE_TIMEOUT:-600}" "${@:2}"; }

# A script prints "ok" or "not ok" for each run, and for each comparison of its output.
petsc_passes() {
    local output
    export -f launch petsc_launch
    output=$(over=$over tree=$tree cache=$cache PETSCMPIEXEC=petsc_launch "$1")
    echo "$output"
    grep -q '^ ok' <<<"$output" && ! grep -q '^not ok' <<<"$output"
}

# petsc_scripts PART: those that have several ranks, and need nothing that this build lacks.
petsc_scripts() {
    local scripts=("$1"/run*.sh)
    [[ -d $1 ]] || scripts=("${1%/*}/run${1##*/}"_*.sh)
    # shellcheck disable=SC2016
    grep -LF '! $force' "${scripts[@]}" | xargs grep -lE '^nsize_in=.*([2-9]|1[0-9])'
}

run_petsc() {
    local tests=$petsc/k2mpi/tests part script name program
    need_packages liblapack-dev python3
    once "$petsc" configure_petsc "$(debian_source petsc 3.18.5+dfsg1)"
    make_petsc -f gmakefile libs || die "could not build PETSc: see $petsc.log"
    make_petsc -f gmakefile.test ./k2mpi/tests/testfiles || die "could not list PETSc's tests: see $petsc.log"
    for part in "${petsc_parts[@]}"; do
        for script in $(cd "$tests" && petsc_scripts "$part"); do
            name=petsc/${script%/*}/$(basename "${script##*/run}" .sh)
            wanted "$name" || continue
            # These make a shared window of all their ranks, so they need one node.
            [[ $name != *_shared* || ! $over =~ hlink|srio ]] || continue
            program=${script%/*}/$(sed -n "s|^exec='../\(.*\)'|\1|p" "$tests/$script")
            # A program that does not compile fails its cases.
            [[ -x $tests/$program ]] || make_petsc -f gmakefile.test "./k2mpi/tests/$program" || true
            run_case "$name" petsc_passes "$tests/$script"
        done
    done
}
