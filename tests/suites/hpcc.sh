# shellcheck shell=bash disable=SC2154
# HPC Challenge, with its sources unchanged.

build_hpcc() {
    tar -xf "$1" --strip-components=1
    cp hpl/setup/Make.Linux_PII_FBLAS hpl/Make.k2mpi
    cat >>hpl/Make.k2mpi <<END
MPinc =
MPlib =
LAlib = -lblas
CC = $mpicc
LINKER = $mpicc
CCFLAGS = \$(HPL_DEFS) -O1 -w
END
    make -j "$jobs" arch=k2mpi
}

# Four ranks on a 2 by 2 grid, with a matrix of order 400 in place of the sample's 1000.
hpcc_succeeds() {
    folder=$(mktemp -d)
    trap 'rm -r "$folder"' EXIT
    cd "$folder" || return
    sed 's/^1000\( *Ns\)/400\1/' "$builds/hpcc/_hpccinf.txt" >hpccinf.txt
    launch 600 4 "$builds/hpcc/hpcc" && grep '^Success=' hpccoutf.txt &&
        grep -qx 'Success=1' hpccoutf.txt && ! grep FAILED hpccoutf.txt
}

run_hpcc() {
    local archive
    archive=$(debian_source hpcc 1.5.0)
    once "$builds/hpcc" build_hpcc "$archive"
    run_case hpcc hpcc_succeeds
}
