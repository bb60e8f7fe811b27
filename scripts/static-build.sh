# shellcheck shell=bash
# Builds ucollect as one static file, for this machine or, on x86-64, for arm64. Source it.

# shellcheck source=scripts/debian.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/debian.sh"

# conda-forge has the compiler and the arm64 standard library of this version.
CROSS_RUST=1.94.0

rust_target() { # amd64|arm64
    echo "$(cpu_name "$1")-unknown-linux-gnu"
}

# Puts a Rust that can build for arm64 on the PATH.
need_cross_rust() {
    local target prefix=$UCOLLECT_CACHE/conda/rust-arm64-$CROSS_RUST package python
    target=$(rust_target arm64)
    [[ ! -d $(rustc --print target-libdir --target "$target") ]] || return 0
    if [[ ! -e $prefix/.complete ]]; then
        say "Installing Rust $CROSS_RUST for arm64 from conda-forge"
        need_cache
        rm -rf "$prefix"
        local packages=({rust,rust-std-x86_64-unknown-linux-gnu,"rust-std-$target"}"=$CROSS_RUST")
        if command -v micromamba >/dev/null; then
            micromamba create -q -y -c conda-forge --prefix "$prefix" --no-deps "${packages[@]}" >&2
        else
            python=$(python_environment "$RATTLER")/bin/python
            for package in "${packages[@]}"; do
                "$python" "$ROOT/scripts/conda_install.py" --prefix "$prefix.part" --no-deps "$package"
                cp -a "$prefix.part/." "$prefix"
                rm -rf "$prefix.part"
            done
        fi
        touch "$prefix/.complete"
    fi
    PATH=$prefix/bin:$PATH
}

# A newer libelf also wants zstd, which libbpf-sys does not ask for. So the two become one archive.
use_static_libraries() { # amd64|arm64 FOLDER
    local target merged libraries=$2
    target=$(rust_target "$1")
    merged=$ROOT/target/$target/libelf
    if [[ ! $merged/libelf.a -nt $libraries/libelf.a ]]; then
        mkdir -p "$merged"
        cp "$libraries"/lib{z,zstd}.a "$merged"
        cp "$libraries/libelf.a" "$merged/plain.a"
        (cd "$merged" && printf '%s\n' "create libelf.a" "addlib plain.a" "addlib libzstd.a" save end |
            "$(cpu_name "$1")-linux-gnu-ar" -M)
    fi
    export "LIBBPF_SYS_LIBRARY_PATH_${target//-/_}=$merged"
}

# Sets up the environment in which Cargo builds statically for an architecture.
prepare_static() { # amd64|arm64
    local sysroot
    need_build_tools
    need_packages binutils libzstd-dev
    # The build script links libbpf too, and Cargo gives it the same features.
    use_static_libraries "$(host_architecture)" "$(pkg-config --variable=libdir libelf)"
    if [[ $1 != "$(host_architecture)" ]]; then
        [[ $1 == arm64 ]] || die "the x86-64 binary cannot be built on this machine" "build it on x86-64"
        need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
        need_cross_rust
        sysroot=$(unpacked_packages arm64 libraries libelf-dev libzstd-dev zlib1g-dev)
        use_static_libraries arm64 "$sysroot/usr/lib/aarch64-linux-gnu"
        export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
        export CFLAGS_aarch64_unknown_linux_gnu="-I$sysroot/usr/include"
    fi

    local flags=(-Ctarget-feature=+crt-static)
    flags+=("--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo" "--remap-path-prefix=$ROOT=ucollect")
    # With --target, these flags spare build scripts and macros, which cannot be static.
    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}")
    export CARGO_ENCODED_RUSTFLAGS
}

# Runs Cargo as `prepare_static` has set it up.
static_cargo() { # amd64|arm64 release|quick COMMAND [ARGUMENT...]
    local options=(--profile "$2" --locked --target "$(rust_target "$1")" --features libbpf-rs/static)
    if [[ $2 == quick ]]; then
        local setting
        for setting in 'inherits="dev"' opt-level=0 debug=false debug-assertions=false package.libbpf-sys.opt-level=1; do
            options+=(--config "profile.quick.$setting")
        done
    fi
    (cd "$ROOT" && cargo "$3" "${options[@]}" --target-dir target "${@:4}")
}

# Prints the path of the binary.
build_static() { # amd64|arm64 release|quick
    local folder
    folder=$ROOT/target/$(rust_target "$1")/$2
    prepare_static "$1"
    static_cargo "$1" "$2" build >&2
    if [[ $(readelf --program-headers --dynamic "$folder/ucollect") =~ INTERP|NEEDED ]]; then
        die "the binary still needs shared libraries" "see which with: readelf --dynamic $folder/ucollect"
    fi
    echo "$folder/ucollect"
}
