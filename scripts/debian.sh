# shellcheck shell=bash
# Fetches Debian's packages of any architecture into the cache, without installing them. Source it.

# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/lib.sh"
shopt -s inherit_errexit

host_architecture() {
    if [[ $(uname -m) == aarch64 ]]; then echo arm64; else echo amd64; fi
}

# The name that compilers and QEMU have for an architecture.
cpu_name() { # amd64|arm64
    if [[ $1 == arm64 ]]; then echo aarch64; else echo x86_64; fi
}

# Runs apt-get or apt-cache on package lists of our own, so that the system's stay as they are.
private_apt() { # ARCHITECTURE PROGRAM ARGUMENT...
    local home=$UCOLLECT_CACHE/debian/$1/apt
    local options=(-o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "APT::Sandbox::User=$(id -un)")
    options+=(-o Dir::State::status=/dev/null -o "Dir::State::Lists=$home/lists" -o "Dir::Cache=$home/cache")
    need_cache
    mkdir -p "$home"/{lists,cache/archives}/partial
    # The mirrors drop old versions, so a list does not keep for long.
    if [[ -z $(find "$home" -maxdepth 1 -name updated -mtime -1) ]]; then
        apt-get "${options[@]}" update -qq >&2
        touch "$home/updated"
    fi
    "$2" "${options[@]}" "${@:3}"
}

# Unpacks packages, without their dependencies, into one folder, and prints its path.
# If ONLY holds patterns, only the files that match them are kept.
unpacked_packages() { # ARCHITECTURE FOLDER_NAME PACKAGE...
    local folder=$UCOLLECT_CACHE/debian/$1/$2 file patterns
    read -ra patterns <<<"${ONLY:-}"
    if [[ ! -e $folder/.complete ]]; then
        say "Fetching ${*:3} for $1"
        need_cache
        rm -rf "$folder"
        mkdir -p "$folder"
        (cd "$folder" && private_apt "$1" apt-get download -qq "${@:3}" >&2)
        for file in "$folder"/*.deb; do
            dpkg --fsys-tarfile "$file" | tar -x -C "$folder" --wildcards "${patterns[@]}"
            rm "$file"
        done
        touch "$folder/.complete"
    fi
    echo "$folder"
}
