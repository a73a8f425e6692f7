# shellcheck shell=bash disable=SC2154
# MPICH's test suite: the folders for the chapters that k2mpi has.

mpich_folders=(cxx/{attr,coll,comm,datatype,errhan,info,init,io,pt2pt,rma,spawn,topo} errors/cxx/{errhan,io}
    attr coll comm datatype errhan errors/{attr,coll,comm,datatype,group,io,pt2pt,rma,spawn,topo}
    group info init io mpi_t part pt2pt rma spawn threads/{coll,comm,init,mpi_t,part,pt2pt,rma,spawn} topo
    f{77,90,08}/{attr,coll,comm,datatype,ext,info,init,io,profile,pt2pt,rma,spawn,topo} f{90,08}/{misc,timer}
    f90/f90types f08/subarray errors/f{77,90,08}/io)

# Does in seconds what its configure script does in minutes, and builds its utilities.
build_mpich() {
    local feature
    tar -xf "$1" --strip-components=3 --wildcards '*/test/mpi/*'
    for feature in STDC_HEADERS USE_LONG_DOUBLE_COMPLEX HAVE_MPI_WIN_CREATE \
        HAVE_{GETRUSAGE,STRDUP,USLEEP,MEMSET,_BOOL} \
        HAVE_{LONG_LONG,LONG_DOUBLE,{FLOAT,DOUBLE,LONG_DOUBLE}__COMPLEX} \
        HAVE_{INTTYPES,LIMITS,PTHREAD,STDARG,STDINT,STDLIB,STRING,STRINGS,UNISTD}_H \
        HAVE_SYS_{RESOURCE,TIME,TYPES}_H HAVE_{IOSTREAM,NAMESPACE_STD}; do
        echo "#define $feature 1"
    done >dtpools/dtpoolsconf.h
    # Tests of MPI 3 and later do nothing unless MPICH is defined.
    printf '#define %s\n' 'MPICH 1' 'POINTERINT_t long' 'THREAD_PACKAGE_NAME THREAD_PACKAGE_POSIX' |
        cat dtpools/dtpoolsconf.h - >include/mpitestconf.h
    sed -i 's/MPIX_Delete/MPI_Remove/' include/mtest_mpix.h # as MPI 4.1 came to name them
    bash maint/gentests_dtp.sh --with-dtpools-datatypes=MPI_INT,MPI_INT:4+MPI_DOUBLE:8

    local compile=("$mpicc" -O1 -w -c -Iinclude -Idtpools/include -Idtpools)
    "${compile[@]}" util/{mtest,mtest_common,dtypes}.c dtpools/src/*.c
    ar rcs libmtest.a ./*.o
    for feature in single thread; do
        "${compile[@]}" "util/mtest_$feature.c"
        ar rcs "libmtest_$feature.a" "mtest_$feature.o"
    done
    "$mpicxx" -w -c -Iinclude -Idtpools/include util/mtest_cxx.cxx
    ar rcs libmtest_cxx.a mtest_cxx.o
    sed 1d maint/testmerge.in >maint/testmerge
    (cd cxx/io && perl ../../maint/testmerge -defn=../../maint/common.defn ioharness.{defn,tlt})
}

# The same, and what configure and make would generate for the Fortran folders.
build_mpich_fortran() {
    local file language
    build_mpich "$1"
    echo '#define F77_NAME_LOWER_USCORE 1' >>include/mpitestconf.h
    for file in {,errors/}f77/*/*.h.in; do
        sed -E 's/@F77_MPI_(\w+)@/integer(kind=MPI_\1_KIND)/' "$file" >"${file%.in}"
    done
    sed -i 's/@ALLOCMEMF@/allocmemf 1/; s/@ALLOCMEMFC@/allocmemf90 1/' f*/ext/testlist.in
    # shellcheck disable=SC2016
    sed -n '/^$(srcdir).ioharness/,/^c2f/p' f90/io/Makefile.ap | sed '$d' |
        make -C f90/io -f - srcdir=. ./ioharness.defn ./ioharness.tlt
    sed -i '/external :: MPI_Aint_/d' f77/rma/aintf.f # our mpif.h declares them
    # These mix up scalars and arrays, which a module with the standard's interfaces refuses.
    sed -i -E '/alltoallv\(/,+1 s/\b([sr]types),/\1(1),/
        /alltoallw\(/ s/0, 0, (MPI_DATATYPE_NULL)/0, 0, [\1]/; s/(IN_PLACE), 0, 0,/\1, [0], [0],/' f90/coll/*.f90
    # As the standard says to, in a routine that replaces one of the module's.
    sed -i 's/use mpi/&, old_send => mpi_send, old_recv => mpi_recv/' f90/profile/profile1f90.f90
    cp f90/ext/c2f902c.c f77/ext/ctypesfromc.c f08/ext
    cp f90/io/c2f902cio.c f08/io
    for language in f77 f90 f08; do
        (cd $language/io && perl ../../maint/testmerge -defn=../../maint/common.defn ioharness.{defn,tlt})
        "$mpifort" -w -c util/mtest_$language.f*
        ar rcs libmtest_$language.a mtest_$language.o
    done
}

# prepare_mpich FOLDER: sets `top`, the root of the copy of the suite that serves it.
prepare_mpich() {
    local archive
    archive=$(debian_source mpich 4.0.2)
    if [[ $1 =~ f(77|90|08)/ ]]; then
        need_packages gfortran
        top=$builds/mpich-fortran-$(cat "$tree"/include/{mpi.f90,mpi_f08.F90} | sha256sum | cut -c1-12)
        once "$top" build_mpich_fortran "$archive"
    else
        top=$builds/mpich
        once "$top" build_mpich "$archive"
    fi
}

# mpich_cases FOLDER: a line for each case, of its program, its ranks and its settings. Cases that
# differ only in MPICH's own variables are one here.
mpich_cases() {
    cat "$top/$1"/testlist{,.in,.dtp} 2>/dev/null |
        sed -E 's/^@\w+@ *//; s/#.*//; s/ +(env|xfail|strict|mpiversion)=\S+//g' | awk 'NF && !seen[$0]++' ||
        true
}

# name_case FOLDER PROGRAM RANKS SETTING...: sets `name`.
name_case() {
    local word
    name=mpich/$1/$2/$3
    for word; do
        [[ $word != arg=* ]] || name+=,${word#arg=}
    done
}

# mpich_passes FOLDER PROGRAM RANKS SETTING...
mpich_passes() {
    local program=$2 ranks=$3 setting seconds=180 must_fail=false arguments=() slots=() output status=0
    cd "$top/$1" || return
    [[ -x $program ]] || { cat "$program.log"; return 1; }
    for setting in "${@:4}"; do
        case $setting in
            arg=*) arguments+=("${setting#arg=}") ;;
            timeLimit=*) seconds=${setting#*=} ;;
            resultTest=*) must_fail=true ;;
        esac
    done
    # One test waits for its limit; the others get room for a busy machine and for virtual SoCs.
    [[ $program == timeout ]] || seconds=${K2MPI_SUITE_TIMEOUT:-$((seconds * 4))}
    [[ $program != connect_timeout* ]] || export OMPI_MCA_dpm_connect_timeout=20 # as its own variable does
    [[ $1 != errors/* ]] || export OMPI_MCA_mpi_strict=1
    # With no free slot, these spawn nothing and pass. Virtual clusters have some.
    [[ $1 != *spawn || ! $over =~ sm|tcp ]] || slots=(-host localhost:64)
    output=$(launch "$seconds" "$ranks" "${slots[@]}" "./$program" "${arguments[@]}" 2>&1) || status=$?
    echo "$output"$'\n'"(exit status $status)"
    if $must_fail; then
        [[ $status != 0 && $status != 124 && ($status != 110 || $program == timeout) ]]
    else
        [[ $status == 0 && $output =~ ^[[:space:]]*No\ [Ee]rrors[[:space:]]*$ ]]
    fi
}

run_mpich() {
    local top folder cases programs line words name gigabytes
    gigabytes=$(awk '/^MemTotal/ { print int($2 / 2^21) }' /proc/meminfo)
    for folder in "${mpich_folders[@]}"; do
        # MPICH's Fortran bindings are not those of the standard ABI.
        [[ $over != peer || ! $folder =~ f(77|90|08)/ ]] || continue
        prepare_mpich "$folder"
        cases=() programs=()
        while read -r line; do
            # shellcheck disable=SC2086
            name_case "$folder" $line
            wanted "$name" || continue
            if [[ $line =~ mem=([0-9]+) ]] && ((BASH_REMATCH[1] >= gigabytes)); then
                say "Not running $name, which needs over half this machine's memory"
                continue
            fi
            cases+=("$line")
            [[ " ${programs[*]} " == *" ${line%% *} "* ]] || programs+=("${line%% *}")
        done < <(mpich_cases "$folder")
        ((${#cases[@]})) || continue

        # A program that does not compile fails its cases.
        flock "$top.lock" make -sk -j "$jobs" -C "$top/$folder" -f "$here/mpich.mk" \
            TOP="$top" CC="$mpicc" CXX="$mpicxx" FC="$mpifort" PROGRAMS="${programs[*]}" "${programs[@]}" 2>/dev/null || true
        for line in "${cases[@]}"; do
            read -r -a words <<<"$line"
            name_case "$folder" "${words[@]}"
            run_case "$name" mpich_passes "$folder" "${words[@]}"
        done
    done
}
