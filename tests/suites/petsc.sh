# shellcheck shell=bash disable=SC2154
# PETSc, with its sources unchanged: a case for each of its test scripts that has several ranks.

# It uses only the standard ABI and takes long to build, so one build serves every installation.
petsc=$cache/suites/petsc-3.18.5

# The star forest's folders under src/, and a few programs from the layers above it.
petsc_parts=(vec/is/sf/{tests,tutorials} vec/is/ao/tests vec/vec/tests/ex{9,22,25,28,29,46}
    mat/tests/ex5 dm/tests/ex7 ksp/ksp/tutorials/ex2 snes/tutorials/ex5)

# Only sf/tests/ex9_7 chooses the star forest that uses neighbourhood collectives. These others print the
# same with any, and so run a second time with that one.
petsc_neighbor_scripts=(vec/is/sf/tests/runex9_{1,2,3} vec/vec/tests/runex{9,25}_1 mat/tests/runex5_23
    dm/tests/runex7_{2,3} ksp/ksp/tutorials/runex2_{2,bjacobi_3} snes/tutorials/runex5_{3,5_nasm})

configure_petsc() {
    tar -xf "$1" --strip-components=1
    /usr/bin/python3 configure PETSC_ARCH=k2mpi --with-cc="$mpicc" --with-mpiexec="$tree/bin/mpiexec" \
        --with-cxx=0 --with-fc=0 --with-x=0 --with-debugging=0 --with-single-library=0 COPTFLAGS=-O0
}

# make_petsc ARGUMENT...: with no dependency files, another mpi.h rebuilds nothing.
make_petsc() {
    flock "$petsc.lock" make -s -j "$jobs" -C "$petsc" PETSC_DIR="$petsc" PETSC_ARCH=k2mpi \
        CC="$mpicc" CLINKER="$mpicc" C_DEPFLAGS= "$@" >>"$petsc.log" 2>&1
}

# petsc_launch -n RANKS PROGRAM...: the mpiexec of PETSc's scripts.
petsc_launch() { launch "${K2MPI_SUITE_TIMEOUT:-600}" "${@:2}"; }

# petsc_passes SCRIPT [OPTION...]: it prints "ok" or "not ok" for each run, and for each comparison
# of its output. That output would name any option that PETSc had not used.
petsc_passes() {
    local output program
    program=$(dirname "$1")/$(sed -n "s|^exec='../\(.*\)'|\1|p" "$1")
    [[ -x $program ]] || make_petsc -f gmakefile.test "./k2mpi/tests/$program" || return
    export -f launch petsc_launch
    output=$(over=$over tree=$tree cache=$cache PETSCMPIEXEC=petsc_launch "$PWD/$1" "${@:2}")
    echo "$output"
    grep -q '^ ok' <<<"$output" && ! grep -q '^not ok' <<<"$output"
}

# petsc_case NAME SCRIPT [OPTION...]
petsc_case() {
    local script=$2
    run_case "$1/${script%/*}/$(basename "${script##*/run}" .sh)" petsc_passes "${@:2}"
}

# petsc_obstacle SCRIPT: prints why it is not a case, if it is not.
petsc_obstacle() {
    # shellcheck disable=SC2016
    if grep -qF '! $force' "$1"; then
        echo "PETSc itself skips in this build"
    elif ! grep -qE '^nsize_in=.*([2-9]|1[0-9])' "$1"; then
        echo "have one rank"
    elif [[ $1 == *_shared* && $over =~ hlink|srio ]]; then
        echo "need all their ranks on one node"
    fi
}

run_petsc() {
    local part script scripts obstacle
    local -A omitted=()
    need_packages liblapack-dev python3
    once "$petsc" configure_petsc "$(debian_source petsc 3.18.5+dfsg1)"
    make_petsc -f gmakefile libs || die "could not build PETSc: see $petsc.log"
    make_petsc -f gmakefile.test ./k2mpi/tests/testfiles || die "could not list PETSc's tests: see $petsc.log"
    pushd "$petsc/k2mpi/tests" >/dev/null || return
    for part in "${petsc_parts[@]}"; do
        scripts=("$part"/run*.sh)
        [[ -d $part ]] || scripts=("${part%/*}/run${part##*/}"_*.sh)
        [[ -e ${scripts[0]} ]] || die "PETSc has no tests in $part"
        for script in "${scripts[@]}"; do
            obstacle=$(petsc_obstacle "$script")
            if [[ $obstacle ]]; then
                omitted[$obstacle]=$((${omitted[$obstacle]:-0} + 1))
            else
                petsc_case petsc "$script"
            fi
        done
    done
    for script in "${petsc_neighbor_scripts[@]}"; do
        petsc_case petsc/neighbor "$script.sh" -e '-sf_type neighbor'
    done
    popd >/dev/null || return
    for obstacle in "${!omitted[@]}"; do
        say "Not among the cases: ${omitted[$obstacle]} scripts that $obstacle"
    done
}
