# The start of every install script. installers.py puts these variables before it:
#   inputs, build     the files to install from, and an empty folder, in which `set` is the result
#   folder, manifest  the manifest's folder within the inputs, and its name
#   root              the folder of the lock, relative to that
#   installer, tool   which function below is to run, and the package that it fetches
#   development       not empty if the development dependencies are wanted
# The script's arguments are for the tool.
set -e
cd "$build"
mkdir home tmp
export HOME="$build/home" TMPDIR="$build/tmp"
export XDG_RUNTIME_DIR="$HOME" # or pnpm 12 uses /tmp, which needs namespaces
cp -R "$inputs/." work
chmod -R u+w work
mkdir -p "work/$folder" set
cd "work/$folder"
folder=$PWD
cd "$root"

# A failure is named after the first error line near the end of the output, so this line comes
# before the tool's own, and few of those follow.
out_of_date() {
    echo "error: $1 is out of date: run \`$2\`, and keep the new lock." >&2
    [ ! -f "$TMPDIR/errors" ] || head -n 10 "$TMPDIR/errors" | cut -c 1-200 >&2
    exit 1
}

# unless_stale PATTERN LOCK FIX COMMAND...
# Runs the command. If it fails with PATTERN in its output, the lock is out of date.
# Output is shown as it comes, up to the first error line.
unless_stale() {
    pattern=$1 lock=$2 fix=$3
    shift 3
    rm -f "$TMPDIR/output" "$TMPDIR/errors" "$TMPDIR/failed"
    { "$@" 2>&1 || : >"$TMPDIR/failed"; } | while IFS= read -r line || [ -n "$line" ]; do
        printf '%s\n' "$line" >>"$TMPDIR/output"
        case $line in
        error* | 'npm error'* | 'npm ERR!'* | *×*) printf '%s\n' "$line" >>"$TMPDIR/errors" ;;
        *ERR_PNPM*) printf 'error: %s\n' "$line" >>"$TMPDIR/errors" ;;
        *) if [ -f "$TMPDIR/errors" ]; then printf '%s\n' "$line" >>"$TMPDIR/errors"; else printf '%s\n' "$line"; fi ;;
        esac
    done
    if [ -f "$TMPDIR/failed" ] && grep -Eqs "$pattern" "$TMPDIR/output"; then
        out_of_date "$lock" "$fix"
    fi
    if [ -f "$TMPDIR/errors" ]; then
        cat "$TMPDIR/errors" >&2
    elif [ -f "$TMPDIR/failed" ]; then # Poetry and yarn do not mark their errors
        echo "error: $(grep -Ev 'YN0000|^ *$' "$TMPDIR/output" | tail -n 3)" >&2
    fi
    [ ! -f "$TMPDIR/failed" ]
}
