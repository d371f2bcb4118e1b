package shm

import (
	"net"

	"github.com/allsum-go/allsum/internal/wire/auth"
)

// SameUser is auth.SameUser.
func SameUser(conn *net.UnixConn) error { return auth.SameUser(conn) }
