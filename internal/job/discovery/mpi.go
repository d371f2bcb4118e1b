package discovery

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// An Exchange carries one value from rank 0 to the other ranks, through their launcher.
// It has no barrier: a rank that never starts must not keep the others from meeting,
// since only the rendezvous can name it.
type Exchange interface {
	Publish(ctx context.Context, value string) error
	// Lookup returns "" if rank 0 has published nothing yet.
	Lookup(ctx context.Context) (string, error)
	// Close must be called, or the launcher takes this process's exit for a crash.
	Close()
}

// An Opener connects to the launcher.
type Opener func(context.Context) (Exchange, error)

const (
	lookupTimeout = time.Second     // for rank 0's own name
	chooseTimeout = 5 * time.Second // for rank 0 to open its port, once it has published it
	maxPause      = 250 * time.Millisecond
)

// askLauncher passes rank 0's addresses to all ranks, and returns the one for this rank to use.
func (f *Finder) askLauncher(ctx context.Context, filter string) (string, *fault.Fault) {
	exchange, err := f.open(ctx)
	if err != nil {
		return "", f.failure(ctx, err)
	}
	defer exchange.Close()
	var addrs []netip.AddrPort
	if f.job.Rank == 0 {
		addrs, err = f.publish(ctx, exchange, filter)
	} else {
		addrs, err = lookUp(ctx, exchange)
	}
	switch {
	case err != nil:
		return "", f.failure(ctx, err)
	case f.job.Rank == 0:
		return addrs[0].String(), nil
	}
	return choose(ctx, addrs).String(), nil
}

// publish offers this host's addresses, first those that its name stands for.
func (f *Finder) publish(ctx context.Context, exchange Exchange, filter string) ([]netip.AddrPort, error) {
	local, err := mesh.LocalAddrs(filter)
	if err != nil {
		local, _ = mesh.LocalAddrs("") // the nodes must meet, so that all learn of the bad filter
	}
	if len(local) == 0 {
		return nil, errors.New("rank 0's host has no address besides loopback")
	}
	_, port, _ := net.SplitHostPort(f.job.Addr)
	if f.job.Task.AnyPort {
		port = strconv.Itoa(env.PortFor(rand.Text()))
	}
	var addrs []string
	for _, ip := range mesh.OrderAddrs(local, addrsOfOwnName(ctx)...) {
		addrs = append(addrs, net.JoinHostPort(ip.String(), port))
	}
	value := strings.Join(addrs, ",")
	if err := exchange.Publish(ctx, value); err != nil {
		return nil, err
	}
	return parseAddrs(value)
}

func parseAddrs(value string) (addrs []netip.AddrPort, err error) {
	for text := range strings.SplitSeq(value, ",") {
		addr, err := netip.ParseAddrPort(text)
		if err != nil {
			return nil, fmt.Errorf("%.200q is no list of addresses", value)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

func addrsOfOwnName(ctx context.Context) []netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	name, _ := os.Hostname()
	return mesh.LookUp(ctx, name) // without any, no address is preferred
}

// lookUp waits for rank 0's addresses.
func lookUp(ctx context.Context, exchange Exchange) ([]netip.AddrPort, error) {
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, maxPause) {
		value, err := exchange.Lookup(ctx)
		if err != nil {
			return nil, err
		}
		if value != "" {
			return parseAddrs(value)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// choose returns the first of rank 0's addresses that answers. If none does, it returns
// the likeliest, and the caller finds out what is wrong with that one.
func choose(ctx context.Context, addrs []netip.AddrPort) netip.AddrPort {
	// An address that this host has too, such as docker0's, is of use only on rank 0's host.
	foreign := slices.DeleteFunc(slices.Clone(addrs), func(addr netip.AddrPort) bool { return mesh.IsOwnAddr(addr.Addr()) })
	if len(foreign) == 0 {
		return addrs[0]
	}
	if len(foreign) == 1 {
		return foreign[0]
	}
	timeout := chooseTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if addr, ok, _ := wire.Race(ctx, foreign, awaitListener, func(netip.AddrPort) {}); ok {
		return addr
	}
	return foreign[0]
}

// awaitListener returns addr once something listens there.
func awaitListener(ctx context.Context, addr netip.AddrPort) (netip.AddrPort, error) {
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr.String())
		if err == nil {
			return addr, conn.Close()
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return addr, err
		}
	}
}

// failure explains why this rank has no address of rank 0.
func (f *Finder) failure(ctx context.Context, err error) *fault.Fault {
	failure := &fault.Fault{Call: "join", Alone: true, Culprits: []int{f.job.Rank}}
	waiting := "waiting for rank 0 to tell its address through " + f.job.Task.Command
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		failure.Reason = fault.Canceled
		failure.Continues = true
		failure.Text = "while " + waiting
	case ctx.Err() != nil && f.job.Rank != 0:
		failure.Reason = fault.MissingRank
		failure.Culprits = []int{0}
		failure.Continues = true
		failure.Text = waiting
		failure.Fix = f.fixMissingTask()
	default:
		failure.Reason = fault.Failed
		failure.Code = fault.CodeBadConfig
		failure.Cause = coll.ErrConfig
		failure.Text = f.cannotAsk(err).Error()
	}
	return failure
}

func (f *Finder) cannotAsk(cause error) error {
	return fmt.Errorf("MASTER_ADDR is not set, and rank 0's address cannot travel through %s: %w; so name its host, as in %q",
		f.job.Task.Command, cause, f.job.Task.MasterUsage)
}
