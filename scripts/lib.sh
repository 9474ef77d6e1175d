# shellcheck shell=bash
# Functions shared by the scripts and the integration tests: installing tools, and running a throwaway PostgreSQL.

# Debian puts some programs, such as pgbouncer, where only root looks.
PATH=$PATH:/usr/sbin:/sbin

missing_packages=()

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# need COMMAND PACKAGE...: notes the Debian packages for install_needed, unless the command is there.
need() {
    command -v "$1" >/dev/null || missing_packages+=("${@:2}")
}

need_postgres() {
    postgres_programs >/dev/null || missing_packages+=(postgresql)
}

need_python_venv() {
    python3 -c 'import ensurepip, venv' 2>/dev/null || missing_packages+=(python3 python3-venv)
}

# Installs what the `need` functions found missing, or says how to.
install_needed() {
    ((${#missing_packages[@]})) || return 0
    local packages=("${missing_packages[@]}") as_root=()
    missing_packages=()
    command -v apt-get >/dev/null ||
        fail "Install your system's equivalents of these Debian packages, then run this again: ${packages[*]}"
    if ((EUID != 0)); then
        command -v sudo >/dev/null ||
            fail "Run this as root, then try again: apt-get install --no-install-recommends ${packages[*]}"
        as_root=(sudo)
    fi
    echo "Installing ${packages[*]}" >&2
    ${as_root[@]+"${as_root[@]}"} bash -c "$(declare -f install_without_starting); install_without_starting \"\$@\"" \
        install "${packages[@]}" >&2 || fail "Could not install ${packages[*]}. Install them, then run this again."
}

# Runs as root, in a shell of its own. Debian starts each service that it installs unless policy-rc.d forbids it.
install_without_starting() {
    set -eu
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
        chmod +x /usr/sbin/policy-rc.d
    fi
    local units_before unit
    units_before=$(echo /etc/systemd/system/*.wants/*)
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
    # Nor should they start at the next boot.
    for unit in /etc/systemd/system/*.wants/{postgresql,pgbouncer,prometheus}.service; do
        [[ " $units_before " == *" $unit "* ]] || rm -f "$unit"
    done
}

# Prints the folder of PostgreSQL's server programs, which Debian keeps off the PATH.
postgres_programs() {
    local initdb
    initdb=$(command -v initdb || printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)
    [[ -x $initdb ]] && dirname "$(realpath "$initdb")"
}

# postgres_run PROGRAM ARGUMENT...: runs a server program, as another user for root, whom PostgreSQL refuses.
postgres_run() (
    programs=$(postgres_programs) || fail "PostgreSQL is not installed; scripts/test installs it."
    cd / || exit
    if ((EUID == 0)); then
        exec runuser -u nobody -- "$programs/$1" "${@:2}"
    fi
    exec "$programs/$1" "${@:2}"
)

# postgres_own FOLDER: gives a folder to the user that PostgreSQL runs as.
postgres_own() {
    ((EUID != 0)) || chown nobody "$1"
}

# postgres_create FOLDER: makes a cluster in an empty folder. Its user is `postgres`, with no password.
postgres_create() {
    postgres_own "$1" || return
    postgres_run initdb --pgdata "$1" --username postgres --auth trust --encoding UTF8 --no-sync >/dev/null || return
    printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = ''" "max_connections = 400" \
        >>"$1/postgresql.conf"
}

# postgres_copy FOLDER PORT: makes a standby, in an empty folder, of the cluster at the port.
postgres_copy() {
    postgres_own "$1" || return
    postgres_run pg_basebackup --pgdata "$1" --host 127.0.0.1 --port "$2" --username postgres \
        --write-recovery-conf --checkpoint fast --no-sync && chmod 700 "$1"
}

# postgres_start FOLDER PORT
postgres_start() {
    postgres_run pg_ctl start --pgdata "$1" --options "-p $2" --log "$1/server.log" --timeout 120 --silent \
        </dev/null >/dev/null && return
    tail -n 5 "$1/server.log" >&2
    return 1
}

# postgres_stop FOLDER MODE: `fast` is a clean stop and `immediate` a crash.
postgres_stop() {
    postgres_run pg_ctl stop --pgdata "$1" --mode "$2" --timeout 120 --silent
}

# postgres_remove FOLDER
postgres_remove() {
    if [[ -e $1/postmaster.pid ]]; then
        postgres_stop "$1" immediate || true
    fi
    rm -rf "$1"
}

# use_throwaway_postgres SETTING...
# Unless DATABASE_URL is set, starts a PostgreSQL that is removed when the script exits, and exports its URL.
use_throwaway_postgres() {
    [[ -z ${DATABASE_URL:-} ]] || return 0
    # Not under TMPDIR, which may be closed to the user that PostgreSQL runs as.
    throwaway_postgres=$(mktemp -d /tmp/wfms-postgres.XXXXXX)
    trap 'postgres_remove "$throwaway_postgres"' EXIT
    postgres_create "$throwaway_postgres" || fail "Could not create a PostgreSQL cluster."
    printf '%s\n' "$@" >>"$throwaway_postgres/postgresql.conf"
    local port
    # Below the ports that the tests hand out. One that is taken fails the start, and the next is tried.
    for port in $((10000 + RANDOM % 10000)) $((10000 + RANDOM % 10000)) $((10000 + RANDOM % 10000)); do
        if postgres_start "$throwaway_postgres" "$port"; then
            export DATABASE_URL=postgres://postgres@127.0.0.1:$port/postgres
            return
        fi
    done
    fail "Could not start PostgreSQL."
}

# Installs the Python tools and what the Python library needs into target/tools/python, unless those versions are there.
# Run it at the root.
install_python_tools() (
    tools=target/tools/python lists=(tests/requirements.txt sdk/python/requirements-dev.txt)
    mkdir -p "$tools" && exec 9>"$tools.lock" && flock 9 || exit
    cat "${lists[@]}" | cmp -s - "$tools/installed" && exit
    python3 -m venv "$tools" && "$tools/bin/pip" install --quiet "${lists[@]/#/--requirement=}" &&
        cat "${lists[@]}" >"$tools/installed"
)

# Compiles the TypeScript library, after installing its packages, unless that has been done. Run it at the root.
build_typescript() (
    mkdir -p target/tools && exec 9>target/tools/typescript.lock && flock 9 && cd sdk/typescript || exit
    if ! cmp -s package-lock.json node_modules/.installed; then
        npm ci --silent && cp package-lock.json node_modules/.installed || exit
    fi
    # Other tests may be loading what a needless build would rewrite.
    [[ -e dist/index.js && -z $(find src node_modules/.installed -newer dist/index.js) ]] || npm run --silent build
)
