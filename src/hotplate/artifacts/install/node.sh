# Installs Node.js packages in the copy of the inputs, which then becomes `set`.
# It is also given `members`, the folders of a workspace's packages, one to a line.
export npm_config_update_notifier=false npm_config_audit=false npm_config_fund=false
registry=${npm_config_registry:-$NPM_CONFIG_REGISTRY}
tools=$PWD/.hotplate-tool

# Deletes these keys from the package.json of the root and of each member.
delete_keys() {
    MEMBERS=$members node -e '
        const fs = require("fs");
        for (const folder of [".", ...process.env.MEMBERS.split("\n")]) {
            const file = `./${folder}/package.json`;
            if (!fs.existsSync(file)) continue;
            const manifest = JSON.parse(fs.readFileSync(file, "utf8").replace(/^\uFEFF/, ""));
            for (const key of process.argv.slice(1)) delete manifest[key];
            fs.writeFileSync(file, JSON.stringify(manifest, null, 2) + "\n");
        }' "$@"
}

# Through the home folder, the project's registry serves the tool too. Only there does pnpm expand
# variables in credentials.
fetch_tool() {
    for file in .hotplate-npmrc .npmrc; do
        if [ -f "$file" ]; then cat "$file" && echo; fi
    done >"$HOME/.npmrc"
    mkdir "$tools"
    [ -n "$tool" ] || return 0
    echo '{}' >"$tools/package.json"
    if ! (cd "$tools" && npm install --loglevel=error --no-package-lock --engine-strict \
        --include=optional --ignore-scripts=false "$tool" 2>"$TMPDIR/fetching"); then
        if grep -q EBADENGINE "$TMPDIR/fetching"; then
            needed=$(sed -n 's/.*Required:.*"node":"\([^"]*\)".*/\1/p' "$TMPDIR/fetching")
            echo "error: $tool needs Node.js $needed, and this is $(node --version): install such a version" >&2
        else
            echo "error: cannot fetch $tool, which this project is installed with:" >&2
            cat "$TMPDIR/fetching" >&2
        fi
        exit 1
    fi
}

# add_program NAME SETTINGS COMMAND
# Puts the tool on the PATH of builds and commands. COMMAND may use $root, wherever the set then is.
add_program() {
    mkdir -p node_modules/.bin
    rm -f "node_modules/.bin/$1"
    cat >"node_modules/.bin/$1" <<END
#!/bin/sh
root=\$(dirname "\$(readlink -f "\$0")")/../..
export $2
exec $3 "\$@"
END
    chmod 755 "node_modules/.bin/$1"
}

install_plain() {
    if [ -f package-lock.json ] || [ -f npm-shrinkwrap.json ]; then action=ci; else action=install; fi
    if [ -n "$development" ]; then scope=--include=dev; else scope=--omit=dev; fi
    unless_stale 'are in sync' package-lock.json 'npm install' \
        npm "$action" "$scope" --loglevel=http --foreground-scripts
}

install_pnpm() {
    fetch_tool
    settings="npm_config_manage_package_manager_versions=false pnpm_config_pm_on_fail=ignore"
    settings="$settings pnpm_config_verify_deps_before_run=false pnpm_config_update_notifier=false"
    export $settings CI=true
    # From version 11, pnpm has variables of its own.
    [ -z "$registry" ] || export pnpm_config_registry="$registry"
    cafile=${npm_config_cafile:-$NPM_CONFIG_CAFILE}
    [ -z "$cafile" ] || export pnpm_config_cafile="$cafile"
    export npm_config_enable_global_virtual_store=false pnpm_config_enable_global_virtual_store=false
    if [ -f pnpm-lock.yaml ]; then set -- --frozen-lockfile; else set -- --no-frozen-lockfile; fi
    [ -n "$development" ] || set -- --prod "$@"
    unless_stale 'OUTDATED_LOCKFILE|LOCKFILE_CONFIG_MISMATCH|LOCKFILE_MISSING_DEP' pnpm-lock.yaml 'pnpm install' \
        "$tools/node_modules/.bin/pnpm" install --store-dir "$build/store" --reporter=append-only "$@"
    add_program pnpm "$settings" '"$root/.hotplate-tool/node_modules/.bin/pnpm"'
}

# `--frozen-lockfile` overlooks a workspace's members, so the lock is compared afterwards instead.
install_yarn_classic() {
    fetch_tool
    yarn=$tools/node_modules/.bin/yarn
    settings="YARN_IGNORE_PATH=1 YARN_DISABLE_SELF_UPDATE_CHECK=true SKIP_YARN_COREPACK_CHECK=1"
    export $settings YARN_PURE_LOCKFILE=false YARN_FROZEN_LOCKFILE=false
    [ -z "$registry" ] || export YARN_REGISTRY="$registry"
    if [ -f yarn.lock ]; then
        cp yarn.lock "$TMPDIR/original.lock"
        if [ -n "$registry" ]; then
            # The lock has whole URLs. As npm does, take those of the public registry from ours.
            for program in "$yarn" npm; do
                public=$(cd "$TMPDIR" && env -i PATH="$PATH" HOME="$TMPDIR" "$program" config get registry)
                FROM="resolved \"${public%/}/" TO="resolved \"${registry%/}/" node -e '
                    const fs = require("fs"), { FROM, TO } = process.env;
                    fs.writeFileSync("yarn.lock", fs.readFileSync("yarn.lock", "utf8").split(FROM).join(TO))'
            done
        fi
        locked_versions >"$TMPDIR/locked"
    fi
    [ -n "$development" ] || delete_keys devDependencies # `--production` would still fetch them
    "$yarn" install --non-interactive --no-progress
    if [ -f "$TMPDIR/locked" ]; then
        if locked_versions | grep -qvxFf "$TMPDIR/locked"; then out_of_date yarn.lock 'yarn install'; fi
        cp "$TMPDIR/original.lock" yarn.lock
    fi
    add_program yarn "$settings" '"$root/.hotplate-tool/node_modules/.bin/yarn"'
}

locked_versions() {
    echo # an empty list of patterns is not portable
    sed -n 's/^  resolved "\{0,1\}\([^#"]*\).*/\1/p' yarn.lock | tr -d '\r'
}

# Its argument, if any, is the project's own copy of yarn.
install_yarn() {
    fetch_tool
    script=${1:-.hotplate-tool/node_modules/@yarnpkg/cli-dist/bin/yarn.js}
    # Plug'n'Play would need a loader in every process, and gives the same versions.
    settings="YARN_NODE_LINKER=node-modules YARN_IGNORE_PATH=1 YARN_ENABLE_TELEMETRY=0"
    export $settings YARN_ENABLE_GLOBAL_CACHE=true YARN_GLOBAL_FOLDER="$build/store" \
        YARN_ENABLE_IMMUTABLE_INSTALLS=false YARN_ENABLE_INLINE_BUILDS=true
    [ -z "$registry" ] || export YARN_NPM_REGISTRY_SERVER="$registry"
    case $registry in http://*)
        host=${registry#http://} && host=${host%%/*} && host=${host##*@}
        export YARN_UNSAFE_HTTP_WHITELIST="${host%:*}"
        ;;
    esac
    if [ -s yarn.lock ]; then
        unless_stale YN0028 yarn.lock 'yarn install' \
            env YARN_ENABLE_SCRIPTS=false node "$script" install --immutable
    fi
    : >>yarn.lock
    # Only yarn 4 can leave these out by a command. What remains keeps its locked version.
    [ -n "$development" ] || delete_keys devDependencies
    unless_stale YN0028 yarn.lock 'yarn install' node "$script" install
    add_program yarn "$settings" "node \"\$root/\"'$(printf %s "$script" | sed "s/'/'\\\\''/g")'"
}

# A function sees one node_modules, so a member's gets links to what lies in the root's.
link_hoisted() (
    cd node_modules
    for name in [!@]* @*/* .bin/*; do
        link=$folder/node_modules/$name
        if [ -e "$name" ] && [ ! -e "$link" ]; then
            case $name in */*) up=../.. ;; *) up=.. ;; esac
            mkdir -p "${link%/*}"
            ln -sfn "$up/$root/node_modules/$name" "$link"
        fi
    done
)

# The project's own scripts would look for its source, which is not here.
delete_keys scripts
"install_$installer" "$@"
# The tools note where they got each package, and the registry's URL may hold a password.
case $registry in *://*@*)
    login=${registry#*://}
    find . -type f \( -name '*lock.json' -o -name '*lock.yaml' \
        -o -name yarn.lock -o -name .modules.yaml -o -name .yarn-integrity \) |
        LOGIN="${login%@*}@" node -e '
            const fs = require("fs");
            for (const file of fs.readFileSync(0, "utf8").split("\n").filter(Boolean)) {
                const parts = fs.readFileSync(file, "utf8").split(process.env.LOGIN);
                if (parts.length > 1) fs.writeFileSync(file, parts.join(""));
            }'
    ;;
esac
mkdir -p node_modules "$folder/node_modules"
if [ -n "$members" ] || [ "$installer" = yarn ]; then ln -s .. node_modules/.workspace; fi
[ "$root" = . ] || link_hoisted
cd "$build"
rmdir set
mv work set
