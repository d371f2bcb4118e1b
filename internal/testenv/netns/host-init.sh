# The first process of a host. It sets up the host's new namespaces, and keeps them
# alive until its standard input ends, which happens however the test ends. It then
# kills every process that is in them.
# Arguments: the host's name, and the contents of its /etc/hosts.

set -e
if [ ! /proc/self -ef /proc/$$ ] || [ /proc/$$/ns/net -ef /proc/$PPID/ns/net ] || [ /proc/$$/ns/uts -ef /proc/$PPID/ns/uts ]; then
	echo "cannot tell the host's processes from the machine's"
	exit 1
fi
cd /
hostname "$1"
mount -n -t sysfs sysfs /sys
mount -n -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/shm /run/netns-test # /dev/shm may be a link to the first
mount -n -t tmpfs tmpfs /dev/shm
printf %s "$2" >/run/netns-test/hosts
mount -n --bind /run/netns-test/hosts /etc/hosts
: >/run/netns-test/open

set +e
trap '' HUP INT TERM PIPE
echo ready
exec >/dev/null 2>&1
read -r _

# A command checks for this file once it is on the host, so none starts after
# the loop below has ended.
rm /run/netns-test/open
while :; do
	found=
	for process in /proc/[0-9]*; do
		pid=${process#/proc/}
		[ "$pid" = $$ ] && continue
		if [ "$process/ns/net" -ef /proc/$$/ns/net ] || [ "$process/ns/uts" -ef /proc/$$/ns/uts ]; then
			kill -KILL "$pid" && found=yes
		fi
	done
	[ "$found" ] || exit 0
	sleep 0.01
done
