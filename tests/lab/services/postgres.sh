# shellcheck shell=bash
# Debian's PostgreSQL with a superuser. Tests start pgbouncer, and servers to restart, themselves.

POSTGRES=postgresql://$LAB_USER:$LAB_PASSWORD@$HOST_IP:5432/postgres

postgres_install() { apt_install postgresql pgbouncer; }

postgres_programs() { printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1; }

postgres_start() {
    local dir=$RUN/postgres bin as_postgres=(setpriv --reuid postgres --regid postgres --init-groups)
    bin=$(postgres_programs)
    echo "$LAB_PASSWORD" >"$dir/password"
    chown -R postgres "$dir"
    logged env -C "$dir" "${as_postgres[@]}" "$bin/initdb" --no-sync --pgdata data --encoding UTF8 \
        --locale C.UTF-8 --username "$LAB_USER" --pwfile password --auth scram-sha-256
    echo "host all all all scram-sha-256" >>"$dir/data/pg_hba.conf"
    spawn postgres "${as_postgres[@]}" "$bin/postgres" -D "$dir/data" \
        -c 'listen_addresses=*' -c unix_socket_directories= -c max_connections=300
}

postgres_healthy() { in_net "$(postgres_programs)/pg_isready" --dbname "$POSTGRES"; }

postgres_env() {
    LAB_POSTGRES_BIN=$(postgres_programs)
    export POSTGRES_URL=$POSTGRES LAB_POSTGRES_BIN
}
