# shellcheck shell=bash disable=SC2154
# The Model Coupling Toolkit, a Fortran library, built by its own configure script and makefiles.
# Debian has it in the source of OASIS3. The cases are its programs that couple two models.

build_mct() {
    tar -xf "$1" --strip-components=3 --wildcards '*/lib/mct/*'
    sh configure FC=gfortran MPIFC="$mpifort" OPT=-O0 FCFLAGS=-w
    make
    make -C examples/simple
}

# mct_passes PROGRAM RANKS: the second model must print the values that the first one has sent.
mct_passes() {
    local output sent received
    output=$(launch 300 "$2" "$builds/mct/examples/simple/$1") || return
    echo "$output"
    sent=$(awk '/model 1 data/ { print $(NF - 1) }' <<<"$output" | sort)
    received=$(awk '/model 2 data after/ { print $(NF - 1) }' <<<"$output" | sort)
    [[ -n $sent && $received == "$sent" ]]
}

run_mct() {
    local archive case
    archive=$(debian_source oasis3 3.mct+dfsg.121022)
    once "$builds/mct" build_mct "$archive"
    for case in twocon/{3,6} twoseq/2 twoseqNB/{2,4} twosequn/{2,4}; do
        run_case "mct/$case" mct_passes "${case%/*}" "${case#*/}"
    done
}
