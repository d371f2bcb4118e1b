# Runs on a remote host, and starts the agent there. It is sent on one line in
# single quotes, through any login shell: so every command ends in a semicolon,
# and none holds a single quote, a backslash or an exclamation mark.
# All that varies arrives on standard input.
read -r sum size platform;
read -r path;
installed=$(command -v allsum);
say() { echo; echo "allsum-bootstrap $1"; };
for f in "$path" "$installed"; do
	if [ -f "$f" ] && [ -x "$f" ] && [ "$(sha256sum 2>/dev/null <"$f")" = "$sum  -" ]; then
		say ready; exec "$f" __guard json;
	fi;
done;
[ "$(uname -sm)" = "$platform" ] || {
	if [ -n "$installed" ]; then say ready; exec "$installed" __guard json; fi;
	echo "it is $(uname -sm) and this binary is for $platform: install allsum on its PATH" >&2; exit 1;
};
dir=;
cleanup() { [ -z "$dir" ] || rm -rf "$dir"; dir=; };
trap cleanup EXIT;
trap exit HUP INT TERM PIPE;
for parent in "${TMPDIR:-/tmp}" /var/tmp "$HOME" /dev/shm; do
	dir=$(mktemp -d "$parent/allsum-copy-XXXXXX" 2>/dev/null) &&
		touch "$dir/allsum" && chmod 700 "$dir/allsum" && [ -x "$dir/allsum" ] && break;
	cleanup;
done;
[ -n "$dir" ] || { echo "no directory there can hold a program: install allsum on its PATH" >&2; exit 1; };
say send;
head -c "$size" >"$dir/allsum" && [ "$(wc -c <"$dir/allsum")" -eq "$size" ] || exit 1;
"$dir/allsum" __guard json;
