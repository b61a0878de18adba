# Installs Python packages in `set`. Other tools only turn their locks into requirements for uv.
# It is also given `uv` and `python`, the `extras` and `groups` to add, a requirements file's
# `pip_options`, and `project_name` and `project_version`.
export UV_PYTHON="$python" UV_PYTHON_DOWNLOADS=never UV_CACHE_DIR="$build/cache"
locked=$PWD/.hotplate-locked.txt

# uv reads one bundle of certificates, and pip has two more variables for that.
if [ -n "$PIP_CERT$REQUESTS_CA_BUNDLE" ]; then
    for file in "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$PIP_CERT" "$REQUESTS_CA_BUNDLE"; do
        if [ -f "$file" ]; then cat "$file" && echo; fi
    done >"$HOME/certificates.pem"
    export SSL_CERT_FILE="$HOME/certificates.pem"
fi

# Makes uv choose among indexes as pip does, given the options that a requirements file has.
act_as_pip() {
    for option in "$@"; do
        case $option in
        -i | --index-url) [ "$UV_INDEX_URL" != "$PIP_INDEX_URL" ] || unset UV_INDEX_URL ;;
        --extra-index-url) export UV_INDEX_STRATEGY="${UV_INDEX_STRATEGY:-unsafe-best-match}" ;;
        --trusted-host=*) export UV_INSECURE_HOST="${UV_INSECURE_HOST:+$UV_INSECURE_HOST }${option#*=}" ;;
        esac
    done
}

# each OPTION NAME...
each() {
    option=$1
    shift
    for name; do echo "$option=$name"; done
}

install() {
    "$uv" pip install --target "$build/set" --compile-bytecode --no-editable "$@"
}

install_exported() {
    # Poetry writes a source's password into this option, which takes a host alone.
    sed 's/^--trusted-host .*@/--trusted-host /' "$locked" >"$TMPDIR/exported"
    mv "$TMPDIR/exported" "$locked"
    act_as_pip $(grep -Eo '^(-i|--index-url|--extra-index-url|--trusted-host .*)' "$locked" | tr ' ' =)
    install --no-deps -r "$locked" && return
    echo "hint: if a locked version does not build on $("$python" --version), give the environment an older \`python\`" >&2
    exit 1
}

install_plain() {
    act_as_pip $pip_options
    [ $# -gt 0 ] || set -- -r "./$manifest"
    for name in $groups; do set -- "$@" "--group=$folder/$manifest:$name"; done
    install "$@" $(each --extra $extras)
}

export_uv_lock() {
    [ -n "$development" ] || set -- --no-default-groups "$@"
    "$uv" export --quiet --frozen --no-emit-project --no-editable --project "$folder" \
        $(each --extra $extras) $(each --group $groups) "$@"
}

# This may fail for a sound lock: one made with another index, or for a project that has to be built.
is_current() {
    "$uv" lock --quiet --check --offline 2>/dev/null ||
        (unset UV_INDEX UV_INDEX_URL UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL UV_FIND_LINKS &&
            "$uv" lock --quiet --check --offline 2>/dev/null)
}

# Takes the locked versions from the server's indexes, which may mirror the lock's. The manifests
# are given too, since they say which packages are on an index of their own.
install_from_indexes() {
    install_plain "$@" -r "$locked" && return
    is_current || echo "hint: uv.lock does not match pyproject.toml"
    return 1
}

install_uv() {
    pylock=$PWD/pylock.hotplate.toml
    unless_stale 'lockfile|uv.lock|ould not find root' uv.lock 'uv lock' \
        export_uv_lock --format pylock.toml -o "$pylock"
    if [ -z "$UV_INDEX$UV_INDEX_URL$UV_DEFAULT_INDEX$UV_EXTRA_INDEX_URL$UV_OFFLINE" ] && is_current; then
        install --preview-features pylock -r "$pylock"
        return
    fi
    export_uv_lock -o "$locked"
    unless_stale '^hint: uv.lock does not match' uv.lock 'uv lock' install_from_indexes "$@"
    # An override or a source in a manifest beats the locked version.
    "$uv" pip freeze --quiet --target "$build/set" >"$TMPDIR/installed"
    while read -r package _; do
        case $package in
        *==*) cut -d ' ' -f 1 "$locked" | grep -qxF -e "$package" -e "${package%+*}" ;;
        *) grep -qxF "name = \"$package\"" "$pylock" && { ! grep -q "^$package==" "$locked" || is_current; } ;;
        esac || out_of_date "uv.lock, which lacks $package," 'uv lock'
    done <"$TMPDIR/installed"
}

install_poetry() {
    export POETRY_KEYRING_ENABLED=false POETRY_VIRTUALENVS_CREATE=false
    unless_stale 'poetry lock|doesn.t match any versions' poetry.lock 'poetry lock' \
        "$uv" tool run --quiet --from "$tool" --with poetry-plugin-export \
        poetry export --no-interaction --with-credentials --only=main --output "$locked" \
        $(each --extras $extras) $(each --only $groups) "$@"
    install_exported
    # Poetry then put setuptools in every environment, and left it out of locks. Old packages
    # import its pkg_resources, which version 81 dropped.
    if grep -q '^lock-version = "1\.' poetry.lock && ! grep -q '^setuptools==' "$locked"; then
        install --quiet --no-deps 'setuptools<81' || echo "going on without setuptools"
    fi
}

install_pipenv() {
    unless_stale out-of-date Pipfile.lock 'pipenv lock' "$uv" tool run --quiet "$tool" verify
    "$uv" tool run --quiet "$tool" requirements --hash "$@" >"$locked"
    # Every Pipfile names the source `pypi`, for which the server's index stands in if it has one.
    if grep -q '"name": "pypi"' Pipfile.lock && ! grep -q '^--extra-index-url' "$locked"; then
        unset PIP_INDEX_URL
    fi
    install_exported
}

# A project's own indexes keep uv's order, which is what guards their names.
if [ -n "$PIP_EXTRA_INDEX_URL" ] && ! grep -Eqs '^\[+(tool\.uv\.)?index\]' pyproject.toml uv.toml; then
    act_as_pip --extra-index-url
fi
"install_$installer" "$@"

# The project runs from its source, but may ask importlib.metadata for its own version.
cd "$build/set"
set -- "./$project_name"-*.dist-info
if [ -n "$project_name" ] && [ ! -e "$1" ]; then
    mkdir "$project_name-$project_version.dist-info"
    printf 'Metadata-Version: 2.1\nName: %s\nVersion: %s\n' "$project_name" "$project_version" \
        >"$project_name-$project_version.dist-info/METADATA"
fi

# A command finds the packages through PYTHONPATH, where Python reads no .pth file.
set -- ./*.pth
if [ -f "$1" ] && [ ! -e sitecustomize.py ] && [ ! -e sitecustomize ]; then
    cat >sitecustomize.py <<'END'
"""Acts on this folder's .pth files, and then runs the sitecustomize that this one hides."""
import os, site, sys
from importlib.machinery import PathFinder

_folder = os.path.dirname(__file__)
site.addsitedir(_folder)
_hidden = PathFinder.find_spec(__name__, sys.path[sys.path.index(_folder) + 1 :])
if _hidden and _hidden.origin != __file__ and _hidden.loader:
    import importlib.util

    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
END
fi
