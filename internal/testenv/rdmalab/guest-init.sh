#!/busybox sh
# The first process of a guest. It mounts the machine's files, and then starts a
# job for each number that it reads from the console.
# The kernel's command line sets $name, the host's name, and $hosts, how many there are.

set -e
/busybox mkdir -p /proc /machine /changes /guest
/busybox mount -t proc proc /proc # from here on, the shell finds BusyBox's commands itself
for module in $(cat /modules/order); do
	insmod "/modules/$module.ko"
done

options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,ro,cache=loose machine /machine
mount -t tmpfs tmpfs /changes
mkdir -m 755 /changes/upper /changes/work
mount -t overlay -o lowerdir=/machine,upperdir=/changes/upper,workdir=/changes/work overlay /guest
cd /guest
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
mount -t tmpfs -o mode=755 tmpfs run
mkdir dev/shm dev/pts run/jobs sys/fs/cgroup/jobs
mount -t tmpfs tmpfs dev/shm
mount -t devpts devpts dev/pts
mount -t 9p -o $options jobs run/jobs
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

hostname "$name"
rm -f etc/hosts etc/resolv.conf etc/nsswitch.conf etc/machine-id
echo 'hosts: files' >etc/nsswitch.conf
awk -v hosts="$hosts" 'BEGIN {
	print "127.0.0.1 localhost"
	for (i = 1; i <= hosts; i++) printf "10.0.0.%d %c\n", i, 96 + i
}' >etc/hosts
echo 1 >proc/sys/net/ipv4/conf/all/promote_secondaries # removing an address keeps the others of its subnet
for setting in proc/sys/net/ipv6/conf/*/accept_dad; do
	echo 0 >"$setting" # an IPv6 address works at once
done
ulimit -l unlimited
ulimit -n 65536
stty -echo

# This is switch_root without deleting the old root. After a plain chroot, jobs could not make namespaces.
mount --move . /
exec chroot . /usr/bin/env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin /bin/sh -c '
	cd /tmp
	: >/run/jobs/ready
	while read -r number; do
		job=/run/jobs/$number
		{
			(
				echo 0 >/sys/fs/cgroup/jobs/cgroup.procs
				exec sh -e $job.sh >$job.stdout 2>$job.stderr
			)
			echo $? >$job.code
			: >$job.done
		} &
	done'
