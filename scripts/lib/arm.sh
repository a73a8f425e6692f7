# shellcheck shell=bash
# Rust for the Cortex-A15. Source common.sh first.

arm_linux=armv7-unknown-linux-gnueabihf
arm_bare=armv7a-none-eabihf

# Makes `cargo --target` work for both ARM targets in this shell.
need_arm_rust() {
    local installed
    installed=$(rustup target list --installed 2>/dev/null || true)
    [[ $installed == *$arm_linux* && $installed == *$arm_bare* ]] && return

    local version sysroot
    version=$(rustc --version | cut -d' ' -f2)
    sysroot=${cache:?}/rust-src-$version
    if [[ ! -d $sysroot ]] && timeout 120 rustup -q target add $arm_linux $arm_bare 2>/dev/null; then
        return
    fi
    need_conda "rust-src-$version" --no-deps "rust-src=$version"
    build_standard_library "$sysroot" $arm_bare core,alloc
    build_standard_library "$sysroot" $arm_linux std,panic_abort,test
    # Cargo adds these to the flags in .cargo/config.toml.
    export CARGO_TARGET_ARMV7_UNKNOWN_LINUX_GNUEABIHF_RUSTFLAGS=--sysroot=$sysroot
    export CARGO_TARGET_ARMV7A_NONE_EABIHF_RUSTFLAGS=--sysroot=$sysroot
}

# build_standard_library SYSROOT TARGET CRATES: for where rustup cannot fetch a target.
build_standard_library() {
    local sysroot=$1 target=$2 crates=$3
    local libraries=$sysroot/lib/rustlib/$target/lib scratch
    [[ -d $libraries ]] && return
    say "Building Rust's standard library for $target"
    scratch=$(mktemp -d "$sysroot/build.XXXXXX")
    (
        cd "$scratch" || exit
        cargo init -q --lib --name empty --vcs none
        echo '#![no_std]' >src/lib.rs
        RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$sysroot/lib/rustlib/src/rust/library \
            RUSTFLAGS='-Ctarget-cpu=cortex-a15 -Cembed-bitcode=yes' CARGO_TARGET_DIR=out \
            timeout 1800 cargo build -q --release --target "$target" -Zbuild-std="$crates"
        mkdir -p lib "${libraries%/*}"
        rm "out/$target"/release/deps/libempty-*
        cp "out/$target"/release/deps/*.{rlib,rmeta} lib
        mv lib "$libraries"
    )
    rm -rf "$scratch"
}

# The linker of the ARM Linux build, where scripts/cross/cc-armv7 looks for it.
need_zig() {
    local folder=$cache/zig-0.14.1
    [[ -v ZIG || -d $folder ]] && return
    python3 -m pip --version &>/dev/null || need_packages python3-pip
    say "Fetching zig"
    timeout 600 python3 -m pip install -q --no-compile --target "$folder.new" ziglang==0.14.1
    mv "$folder.new" "$folder"
}

# Makes `cargo --target $arm_linux` build programs that run on glibc 2.19.
need_arm_linux() {
    need_arm_rust
    need_zig
    export ZIG_GLOBAL_CACHE_DIR=$cache/zig-cache
    export CARGO_TARGET_ARMV7_UNKNOWN_LINUX_GNUEABIHF_LINKER=${root:?}/scripts/cross/cc-armv7
}

# Runs cargo in the firmware's workspace.
firmware_cargo() {
    need_arm_rust
    (cd "$root/firmware" && cargo "$@")
}

# What `mpirun --qemu` decodes the firmware's log with.
need_defmt_print() {
    PATH=$PATH:$cache/defmt-print/bin
    have defmt-print && return
    say "Building defmt-print"
    CARGO_TARGET_DIR=$cache/defmt-print/build CARGO_PROFILE_DEV_DEBUG=false timeout 1200 \
        cargo install -q --debug --locked --root "$cache/defmt-print" defmt-print@1.2.0
    rm -r "$cache/defmt-print/build"
}
