# shellcheck shell=bash disable=SC2154
# dune-common, a C++ library, built by its own CMake files. The cases are its tests that use MPI.

build_dune() {
    tar -xf "$1" --strip-components=1
    MPI_HOME=$tree cmake -B build -DDUNE_MAX_TEST_CORES=8 -DDUNE_ENABLE_PYTHONBINDINGS=OFF \
        -DCMAKE_DISABLE_FIND_PACKAGE_{Doxygen,LATEX,Sphinx,ParMETIS}=ON
    dune_cases >cases
    cut -d' ' -f2 cases | xargs -n1 basename | sort -u | xargs make -C build -j "$jobs"
}

# Prints the ranks and the program of each test that CTest would start with mpiexec.
dune_cases() {
    find build -name CTestTestfile.cmake -exec sed -nE \
        's/^add_test\(.*mpiexec" "-n" "([0-9]+)" "([^"]+)"\)$/\1 \2/p' {} + | sort
}

run_dune() {
    local archive ranks program
    archive=$(debian_source dune-common 2.9.0)
    once "$builds/dune" build_dune "$archive"
    while read -r -u 4 ranks program; do
        run_case "dune/${program##*/}/$ranks" launch 300 "$ranks" "$program"
    done 4<"$builds/dune/cases"
}
