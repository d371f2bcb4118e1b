package netprobe

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Names are looked up by getent where there is one, since Gloo and Python use
// the C library, which has sources that Go's resolver lacks.

const lookupTimeout = 2 * time.Second

// A Lookup is what a name resolves to on one host.
type Lookup struct {
	Addrs   []netip.Addr `json:",omitempty"`
	Unknown bool         `json:",omitempty"` // no answer came in time
}

// A cappedBuffer keeps the start of what getent prints.
type cappedBuffer []byte

func (a *cappedBuffer) Write(p []byte) (int, error) {
	const longest = 64 << 10
	*a = append(*a, p[:min(len(p), longest-len(*a))]...)
	return len(p), nil
}

// getent returns the words of each line. If ok is false, getent did not work.
func getent(ctx context.Context, database, key string) (lines [][]string, ok bool) {
	const notFound = 2
	var out cappedBuffer
	cmd := exec.CommandContext(ctx, "getent", "--", database, key)
	cmd.Stdout = &out
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	for line := range strings.Lines(string(out)) {
		if words := strings.Fields(line); len(words) > 1 && strings.HasSuffix(line, "\n") {
			lines = append(lines, words)
		}
	}
	exit, exited := errors.AsType[*exec.ExitError](err)
	return lines, err == nil || exited && exit.ExitCode() == notFound
}

func lookup(ctx context.Context, name string) (l Lookup) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var texts []string
	lines, ok := getent(ctx, "ahosts", name)
	for _, words := range lines {
		texts = append(texts, words[0])
	}
	if !ok {
		texts, _ = net.DefaultResolver.LookupHost(ctx, name) // an error means that there are none
	}
	for _, text := range texts {
		addr, err := netip.ParseAddr(text)
		if err == nil && len(l.Addrs) < maxAddrs && !slices.Contains(l.Addrs, addr.Unmap()) {
			l.Addrs = append(l.Addrs, addr.Unmap())
		}
	}
	l.Unknown = len(l.Addrs) == 0 && ctx.Err() != nil
	return l
}

// fullName does what Python's socket.getfqdn does: it looks up the names of the
// host's first address, and takes the first with a dot. It returns "" if no answer came in time.
func fullName(ctx context.Context, name string, l Lookup) string {
	if l.Unknown {
		return ""
	}
	if len(l.Addrs) == 0 {
		return name
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var names []string
	if lines, ok := getent(ctx, "hosts", l.Addrs[0].String()); !ok {
		names, _ = net.DefaultResolver.LookupAddr(ctx, l.Addrs[0].String()) // an error means that there are none
	} else if len(lines) > 0 {
		names = lines[0][1:]
	}
	if ctx.Err() != nil {
		return ""
	}
	for i := range names {
		names[i] = strings.TrimSuffix(names[i], ".")
		if strings.Contains(names[i], ".") {
			return names[i]
		}
	}
	return cmp.Or(append(names, name)...)
}
