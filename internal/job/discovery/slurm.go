package discovery

import (
	"context"
	"net"
	"os/exec"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/job/env"
)

// scontrolTimeout is Slurm's default MessageTimeout.
const scontrolTimeout = 10 * time.Second

// resolveNode takes an address whose host is Slurm's name for a node. That need not be
// a host name. If it is none, resolveNode replaces it with the node's NodeAddr, if it can.
func resolveNode(ctx context.Context, addr string) string {
	node, port, _ := net.SplitHostPort(addr)
	if _, err := net.DefaultResolver.LookupHost(ctx, node); err == nil {
		return addr
	}
	ctx, cancel := context.WithTimeout(ctx, scontrolTimeout)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "scontrol", "show", "node", node).Output() // the rendezvous reports a name that does not resolve
	for field := range strings.FieldsSeq(string(out)) {
		host, found := strings.CutPrefix(field, "NodeAddr=")
		if resolved, err := env.Addr(host, port); found && host != "" && err == nil {
			return resolved
		}
	}
	return addr
}
