package launch

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"

	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/internal/wire"
)

// A locator says how to reach a job's coordinator.
type locator struct {
	ID    string
	Hosts []string // the likeliest first
	Port  int
	Token string
}

// socketPrefix starts the names of the sockets at which this user's jobs give their
// locators. They are in Linux's abstract namespace, so none outlives its process.
func socketPrefix() string { return fmt.Sprintf("@allsum/%d/", os.Getuid()) }

func isOwnUser(conn net.Conn) bool {
	_, uid := procinfo.Peer(conn.(*net.UnixConn))
	return uid == os.Getuid()
}

// publish lets this user's FindJobs on this host find a job, until stop is called.
func publish(l locator) (stop func()) {
	if runtime.GOOS != "linux" {
		return func() {}
	}
	listener, err := net.Listen("unix", socketPrefix()+randomID())
	if err != nil {
		return func() {} // the job can still be found by its address
	}
	return wire.Serve(listener, func(_ context.Context, conn net.Conn, _ func() bool) {
		defer conn.Close()
		if isOwnUser(conn) {
			_ = wire.NewWriter[locator](conn).Write(l) // the reader may have gone
		}
	}).Close
}
