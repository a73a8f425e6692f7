# shellcheck shell=bash
# GCC for the DSPs (tic6x-elf), built from Debian's sources. Source common.sh first.

c6000=${cache:?}/c6000

# unpack_debian PACKAGE FOLDER TAR_OPTION...: the upstream source that a Debian package holds.
unpack_debian() {
    local package=$1 folder=$2
    shift 2
    [[ -d $folder ]] && return
    say "Fetching $package"
    mkdir -p "$folder.deb" "$folder.new"
    (cd "$folder.deb" && timeout 600 apt-get -qq -o APT::Sandbox::User=root download "$package" && dpkg -x ./*.deb .)
    tar -xf "$folder.deb"/usr/src/*/"${package%%-*}"-*.tar.xz -C "$folder.new" "$@"
    rm -r "$folder.deb"
    mv "$folder.new" "$folder"
}

# build_for_c6000 SOURCE "PARTS" OPTION...: configures a package, and makes and installs some parts.
build_for_c6000() (
    local source=$1 parts=$2 part
    shift 2
    mkdir -p "$source.build"
    cd "$source.build" || exit
    # These compilers see only small files: optimising them would never pay back.
    [[ -e Makefile ]] || CFLAGS=-O0 CXXFLAGS=-O0 "$source/configure" --target=tic6x-elf \
        --prefix="$c6000" --disable-nls --disable-werror --disable-plugins "$@" >log 2>&1
    for part in $parts; do
        say "Building $part"
        make -j"${JOBS:-$(nproc)}" MAKEINFO=true "all-$part" >>log 2>&1 || die "see $PWD/log"
        make MAKEINFO=true "install-$part" >>log 2>&1 || die "see $PWD/log"
    done
)

# Puts the compiler in PATH, and first builds it if the cache lacks it. JOBS limits make.
need_c6000() {
    local work=$cache/c6000-build
    PATH=$c6000/bin:$PATH
    [[ -e $c6000/.complete ]] && return
    need_packages bison build-essential flex libgmp-dev libmpc-dev libmpfr-dev xz-utils zlib1g-dev
    unpack_debian binutils-source "$work/binutils-source" --strip-components=1
    build_for_c6000 "$work/binutils-source" "gas ld binutils" --with-system-zlib --disable-libctf
    unpack_debian gcc-12-source "$work/gcc-12-source" --strip-components=1 --exclude='*/gcc/testsuite/g*'
    # Debian leaves out the manual, against which the build would check its list of hooks.
    sed -i 's/^s-tm-texi: .*/s-tm-texi:\n\ttouch $@\nunused-tm-texi:/' "$work/gcc-12-source/gcc/Makefile.in"
    build_for_c6000 "$work/gcc-12-source" "gcc target-libgcc" --with-system-zlib --enable-languages=c \
        --without-headers --with-newlib --disable-{multilib,shared,threads,lto,gcov,analyzer} CFLAGS_FOR_TARGET=-O2
    rm -r "$work"
    touch "$c6000/.complete"
}
