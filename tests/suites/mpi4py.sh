# shellcheck shell=bash disable=SC2154
# mpi4py, built from its source on PyPI, and its tests: a case for each file and number of ranks.

build_mpi4py() {
    /usr/bin/python3 -m venv env
    env/bin/pip install -q 'cython==3.1.*' 'numpy==2.*' 'setuptools>=77' wheel
    env/bin/pip download -q --no-deps --no-build-isolation --no-binary mpi4py mpi4py==4.1.2
    tar -xf mpi4py-*.tar.gz --strip-components=1
    MPICC=$mpicc CFLAGS='-O0 -g0' env/bin/pip install -q --no-deps --no-build-isolation .
}

mpi4py_passes() {
    local skipped=()
    cd "$builds/mpi4py" || return
    [[ $over == peer ]] ||
        mapfile -t skipped < <(printf '%s\n' "${exceptions[@]}" | sed -n "s|^mpi4py/$1\\.|-x$1.|p")
    OPENBLAS_NUM_THREADS=1 launch "${K2MPI_SUITE_TIMEOUT:-1200}" "$2" env/bin/python test/main.py --no-builddir \
        "${skipped[@]}" "$1"
}

run_mpi4py() {
    local file name ranks
    need_packages python3-dev python3-venv
    once "$builds/mpi4py" build_mpi4py
    for file in "$builds"/mpi4py/test/test_*.py; do
        name=$(basename "$file" .py)
        for ranks in 1 2 3; do
            run_case "mpi4py/$name/$ranks" mpi4py_passes "$name" $ranks
        done
    done
}
