# shellcheck shell=bash
# What the scripts share. Source it.

# shellcheck disable=SC2034 # The scripts use it.
ROOT=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
# Test tools, built workloads and the guest kernel. It is not under $HOME, since some tests run them as another user.
export UCOLLECT_CACHE=${UCOLLECT_CACHE:-/var/cache/ucollect-tests}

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
