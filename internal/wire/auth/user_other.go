//go:build !linux

package auth

import (
	"errors"
	"net"
)

// SameUser works only on Linux.
func SameUser(*net.UnixConn) error { return errors.ErrUnsupported }
