# shellcheck shell=bash
# What every script shares: where things are, and how to get the tools that are missing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${K2MPI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/k2mpi}
target_dir=${CARGO_TARGET_DIR:-$root/target}
export K2MPI_CACHE=$cache
export CARGO_TARGET_DIR=$target_dir
mkdir -p "$cache"

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

# need_packages NAME...: installs those of the Debian packages that are missing.
need_packages() {
    local package missing=() as_root=()
    if ! have dpkg-query; then
        say "This is not Debian; assuming that you have the equivalents of: $*"
        return
    fi
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]}"
    ((EUID == 0)) || have sudo || die "as root, run: apt-get install ${missing[*]}"
    # Under `timeout`, sudo could not ask for a password.
    ((EUID == 0)) || as_root=(sudo)
    # One dead source in the machine's list must not stop us; a missing package still does.
    "${as_root[@]}" timeout 300 apt-get update -qq </dev/null || true
    "${as_root[@]}" timeout 1200 env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" </dev/null >/dev/null
}

need_test_packages() {
    local packages
    mapfile -t packages < <(grep -v '^#' "$root/scripts/lib/packages.txt")
    need_packages "${packages[@]}"
}

# debian_source PACKAGE VERSION: prints the path of the upstream archive in Debian's source package.
debian_source() {
    local state=$cache/suites/apt found
    found=$(compgen -G "$state/$1_$2.orig.tar.*") && echo "$found" && return
    say "Fetching the source of $1 $2"
    mkdir -p "$state/lists/partial" "$state/none"
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
        "${K2MPI_DEBIAN_MIRROR:-http://deb.debian.org/debian} bookworm main" >"$state/sources.list"
    local apt=(timeout 600 apt-get -qq -o "Dir::State::lists=$state/lists" -o "Dir::Cache=$state"
        -o "Dir::Etc::sourcelist=$state/sources.list" -o "Dir::Etc::sourceparts=$state/none"
        -o APT::Sandbox::User=root)
    (cd "$state" && "${apt[@]}" update && "${apt[@]}" source --tar-only --download-only "$1") >&2
    compgen -G "$state/$1_$2.orig.tar.*" || die "Debian's $1 is not at version $2"
}

# need_conda FOLDER ARGUMENT...: makes a conda-forge environment in the cache, once.
need_conda() {
    local prefix=$cache/$1
    shift
    [[ -e $prefix/.complete ]] && return
    have micromamba || die "micromamba is needed to get $*: see https://mamba.readthedocs.io"
    say "Fetching $*"
    rm -rf "$prefix"
    timeout 1200 micromamba create -y -q -p "$prefix" -c conda-forge "$@" >/dev/null
    touch "$prefix/.complete"
}

# The peers, in $cache/mpich and $cache/openmpi.
need_mpich() { need_conda mpich mpich=5; }
need_openmpi() { need_conda openmpi openmpi=5; }

# Sets K2MPI_TREE to an installed release build, unless the caller has named a tree.
need_release_tree() {
    [[ -v K2MPI_TREE ]] && return
    export K2MPI_TREE=$target_dir/release-tree
    "$root/scripts/install" "$K2MPI_TREE"
}

# Likewise for the tests: a tree installed as a user's would be, but with assertions on.
need_checked_tree() {
    [[ -v K2MPI_TREE ]] && return
    export K2MPI_TREE=$target_dir/tree
    "$root/scripts/install" --profile checked "$K2MPI_TREE"
}

# In $cache/openssh. Debian's package would leave a server listening on the machine.
need_sshd() { need_conda openssh openssh; }

# To build it would take ten minutes.
need_nextest() {
    have cargo-nextest && return
    need_conda nextest cargo-nextest=0.9
    PATH=$PATH:$cache/nextest/bin
}
