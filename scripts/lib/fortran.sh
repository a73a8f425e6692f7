# shellcheck shell=bash
# Compiles the Fortran modules that scripts/install installs. Source common.sh first.

# compile_modules GFORTRAN INCLUDE: compiles the sources in INCLUDE, in the current folder.
compile_modules() {
    local gfortran=$1 include=$2 module
    sed 's/^MODULE mpi_f08_types/&\nUSE k2mpi_default_sizes/' "$include/mpi.f90" >mpi.f90
    "$gfortran" -fsyntax-only "${root:?}/scripts/lib/default_sizes.F90" mpi.f90 \
        "$include/mpi_f08.F90" || return
    rm k2mpi_*.mod
    # Under -Wall, gfortran warns of each intrinsic function that it loads with a type. So erase
    # the type, and mark the function as an intrinsic module's, which keeps quiet the modules that
    # users build on ours.
    local start="INTRINSIC\s+FUNCTION[^)]*\)\s*\(\)\s*\(\s*" rest="[^']*\s"
    for module in *.mod; do
        gzip -dc <"$module" |
            sed -zE "s/($start)(\w+)\s+\w+((\s+0){3}\s+)\2($rest)0\s+0\s*\)/\1UNKNOWN 0\3UNKNOWN\51 0)/g" |
            gzip -n >patched && mv patched "$module" || return
    done
    # Another version of gfortran may write its modules differently, so check both effects.
    for module in mpi mpi_f08; do
        echo "module probe; use $module, only: MPI_REAL; end module; use probe; end" >probe.f90
        "$gfortran" -fsyntax-only -Wall -Werror probe.f90 || return
        ! "$gfortran" -fsyntax-only -fdefault-real-8 probe.f90 || return
    done
    rm probe.*
}

# need_modules GFORTRAN INCLUDE FOLDER: brings the modules in FOLDER up to date. Beside them,
# mpi.mod.version names their compiler. There are none if that is missing or cannot make them.
need_modules() {
    local gfortran=$1 include=$2 folder=$3 version key
    version=$("$gfortran" --version 2>/dev/null | sed -n 1p) || version=''
    key=$version$(cat "$include"/{mpi.f90,mpi_f08.F90} "$root"/scripts/lib/{default_sizes.F90,fortran.sh} | sha256sum)
    [[ -e $folder/key && $(<"$folder/key") == "$key" ]] && return
    rm -rf "$folder" && mkdir -p "$folder"
    if [[ -z $version ]]; then
        say "There is no $gfortran, so mpifort will compile the Fortran modules on first use"
    elif (cd "$folder" && compile_modules "$gfortran" "$include") &>"$folder/log"; then
        echo "$version" >"$folder/mpi.mod.version"
    else
        say "Not installing Fortran modules, which mpifort compiles on first use: see $folder/log"
        rm -f "$folder"/*.mod
    fi
    echo "$key" >"$folder/key"
}
