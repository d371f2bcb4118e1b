//go:build !linux

package mesh

import "time"

// unacknowledgedFor cannot tell on this system.
func unacknowledgedFor(int) time.Duration { return 0 }
