# shellcheck shell=bash
# What the scripts share. Source it.

ROOT=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
# Test tools, built workloads and the guest kernel. It is not under $HOME, since some tests run them as another user.
export UCOLLECT_CACHE=${UCOLLECT_CACHE:-/var/cache/ucollect-tests}
# The conda client for machines without micromamba.
export RATTLER=py-rattler==0.28.0

say() { printf '%s\n' "$*" >&2; }

die() { # CAUSE FIX
    say "error: $1"
    say "fix: $2"
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

update_package_lists() {
    command -v apt-get >/dev/null || die "this is not Debian or Ubuntu" "install the equivalent of: $*"
    [[ -n ${package_lists_updated:-} ]] || as_root apt-get update -qq >&2
    package_lists_updated=yes
}

# Installs those of the named Debian packages that are missing.
need_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]}"
    update_package_lists "${missing[@]}"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 \
        install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

need_cache() {
    [[ -d $UCOLLECT_CACHE ]] || as_root install -d -m 755 -o "$EUID" "$UCOLLECT_CACHE"
}

rust_is_new_enough() {
    local needed found
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml")
    found=$(rustc --version 2>/dev/null | cut -d' ' -f2) || return 1
    printf '%s\n' "$needed" "$found" | sort --check=quiet --version-sort
}

need_build_tools() {
    need_packages clang gcc libc6-dev libelf-dev make pkg-config zlib1g-dev
    rust_is_new_enough && return
    PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    rust_is_new_enough && return
    say "Installing Rust with rustup"
    if ! command -v rustup >/dev/null; then
        need_packages ca-certificates curl
        curl --proto '=https' -fsS https://sh.rustup.rs | sh -s -- -qy --no-modify-path --default-toolchain none >&2
    fi
    rustup toolchain install stable --no-self-update >&2
    export RUSTUP_TOOLCHAIN=stable
}

# Installs Python packages, each pinned as NAME==VERSION, in an environment of their own, and prints its folder.
python_environment() {
    local folder
    folder=$UCOLLECT_CACHE/python/$(printf '%s+' "$@")
    if [[ ! -e $folder/.complete ]]; then
        need_cache
        python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
        python3 -m venv --clear "$folder" || return
        "$folder/bin/pip" install --quiet --disable-pip-version-check "$@" >&2 || return
        touch "$folder/.complete"
    fi
    echo "$folder"
}
