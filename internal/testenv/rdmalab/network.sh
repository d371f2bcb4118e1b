# Shell functions that change a guest's network. The kernel updates ports and GID
# tables some time after a change, so each function waits until sysfs shows it.
# Starting a program is slow in a guest, so these use the shell's own commands where they can.

await() {
	until "$@"; do sleep 0.02; done
}

# find_port INTERFACE sets $port to the directory of the interface's RDMA port.
find_port() {
	for device in /sys/class/infiniband/*; do
		read -r parent <"$device/parent"
		port=$device/ports/1
		[ "$parent" != "$1" ] || return 0
	done
	echo "$1 has no RDMA device" >&2
	exit 1
}

state_is() {
	read -r _ state <"$port/state"
	[ "$state" = "$1" ]
}

# has_gid PATTERN looks for an IPv4 GID that ends as given, such as 0a01:0002, in the first 32 slots.
has_gid() {
	slot=0
	while [ $slot -lt 32 ]; do
		read -r gid <"$port/gids/$slot"
		case $gid in 0000:0000:0000:0000:0000:ffff:$1) return 0 ;; esac
		slot=$((slot + 1))
	done
	return 1
}

lacks_gid() { ! has_gid "$1"; }

jobs_ended() {
	read -r _ populated </sys/fs/cgroup/jobs/cgroup.events
	[ "$populated" = 0 ]
}

# reset_interface INDEX NAME MTU ADDRESS LINK-LOCAL prints commands for ip.
reset_interface() {
	echo "link set dev if$1 name $2 mtu $3 up"
	echo "address flush dev $2"
	echo "route flush dev $2"
	echo "neighbour flush dev $2 nud all"
	echo "address add $4/24 dev $2"
	echo "address replace $5/64 dev $2"
}

# heal NUMBER RAILS makes a healthy host, whose addresses end in NUMBER.
heal() {
	# An RDMA device cannot be deleted while a process has it open.
	echo 0 >/sys/fs/cgroup/cgroup.procs
	echo 1 >/sys/fs/cgroup/jobs/cgroup.kill
	await jobs_ended
	for device in /sys/class/infiniband/*; do
		[ ! -e "$device" ] || echo "link delete ${device##*/}"
	done | rdma -b -

	rails=$(seq 0 $(($2 - 1)))
	link_local=fe80::5054:ff:fe00:%x%02x # follows from the MAC address
	{
		echo "link set lo up"
		reset_interface 2 mgmt 1500 "10.0.0.$1" "$(printf $link_local 0 "$1")"
		for r in $rails; do
			reset_interface $((r + 3)) "rail$r" 9000 "10.1.$r.$1" "$(printf $link_local $((r + 1)) "$1")"
		done
	} | ip -batch -
	nft flush ruleset
	{
		# Deleting fails if there is only the default qdisc, so add one first.
		for interface in mgmt $(printf 'rail%s ' $rails); do
			echo "qdisc replace dev $interface root pfifo"
			echo "qdisc delete dev $interface root"
		done
	} | tc -batch -

	for r in $rails; do
		echo "link add rxe$r type rxe netdev rail$r"
	done | rdma -b -
	for r in $rails; do
		find_port "rail$r"
		await state_is ACTIVE
		await has_gid '*'
	done
	chmod a+rwX /dev/infiniband/* # as udev would
}
