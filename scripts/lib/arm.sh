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
