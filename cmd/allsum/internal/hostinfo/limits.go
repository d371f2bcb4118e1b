package hostinfo

import (
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func processLimits() Limits {
	var limits Limits
	var r unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &r) == nil {
		limits.Files = limitOf(r.Max) // Go has already raised the soft one
	}
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &r) == nil {
		limits.Locked = limitOf(r.Cur)
	}
	var shm unix.Statfs_t
	switch {
	case unix.Statfs("/dev/shm", &shm) != nil:
	case shm.Blocks == 0: // mounted without a size
		limits.ShmFree = new(Unlimited)
	default:
		limits.ShmFree = limitOf(shm.Bavail * uint64(shm.Bsize))
	}
	return limits
}

func limitOf(n uint64) *Limit {
	if n >= math.MaxInt64 {
		return new(Unlimited)
	}
	return new(Limit(n))
}

// effectiveLimits returns the limits that really apply. CAP_IPC_LOCK lifts the one on
// locked memory, though not in a user namespace, such as a rootless container's.
func (m machine) effectiveLimits() Limits {
	const capIPCLock = 1 << 14
	limits := m.limits()
	capabilities, _ := strconv.ParseUint(m.field("proc/self/status", "CapEff:"), 16, 64)
	uidMap := m.text("proc/self/uid_map") // absent if the kernel has no user namespaces
	initialNamespace := uidMap == "" || strings.HasSuffix(uidMap, " 4294967295")
	if capabilities&capIPCLock != 0 && initialNamespace {
		limits.Locked = new(Unlimited)
	}
	return limits
}

func access(path string) error { return unix.Access(path, unix.R_OK|unix.W_OK) }
