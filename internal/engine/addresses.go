package engine

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// blameAddresses explains why ranks that met at the store could not connect, if their
// addresses are the cause. A rank that is dialed at a loopback or translated address
// looks dead or silent, although it is neither.
func (j *job) blameAddresses(err error, store netip.Addr) error {
	seen, ok := errors.AsType[*fault.Fault](err)
	if !ok || !slices.Contains([]fault.Reason{fault.Died, fault.Left, fault.Silent, fault.LinkBroken, fault.Timeout}, seen.Reason) {
		return err
	}
	unreached := j.ranksWhere(func(rank int) bool { return !j.mayBeOnThisHost(rank, store) && j.mesh.Unreached(rank) })
	if len(unreached) == 0 {
		return j.denyOwnDeath(err, seen)
	}
	f := &fault.Fault{Reason: fault.LinkBroken, Call: seen.Call, Fix: mesh.AvoidNAT}
	peer := unreached[0]
	addrs := j.ranks[peer].Addrs
	switch sign := j.mesh.Translation(peer); {
	case mesh.OnlyLoopback(addrs):
		f.Culprits = j.ranksWhere(func(rank int) bool { return mesh.OnlyLoopback(j.ranks[rank].Addrs) })
		f.Text = "it offers no address but loopback, which no other host can reach"
		f.Fix = mesh.AvoidLoopback
	case sign != "":
		f.Culprits = []int{peer}
		f.Text = sign
	case j.saidToBeGone(seen):
		return j.denyOwnDeath(err, seen)
	default:
		return j.hintAtNAT(err, seen, peer, store)
	}
	f.Text = fmt.Sprintf("rank %d on %s has joined, but cannot be reached: %s; %s", peer, j.ranks[peer].Name, f.Text, f.Fix)
	return j.verdictError(f)
}

// mayBeOnThisHost reports whether a rank is on this host, or looks like one that is. If the rank
// that hands out the host's shared memory is dead or stopped, a later one counts as on a new host.
func (j *job) mayBeOnThisHost(rank int, store netip.Addr) bool {
	me, other := j.ranks[j.Rank], j.ranks[rank]
	switch {
	case other.Host == me.Host:
		return true
	case other.Name != me.Name || !slices.Equal(other.Addrs, me.Addrs) || j.mesh.Translation(rank) != "":
		return false
	}
	return store.IsLoopback() || !mesh.OnlyLoopback(me.Addrs) // all hosts have the same loopback address
}

// hintAtNAT adds weak signs of NAT to a verdict. They also occur where a rank has really
// died, so the verdict keeps its reason and its culprits.
func (j *job) hintAtNAT(err error, seen *fault.Fault, peer int, store netip.Addr) error {
	addrs := j.ranks[peer].Addrs
	storeOwners := j.ranksWhere(func(rank int) bool { return slices.Contains(j.ranks[rank].Addrs, store) })
	var sign string
	switch {
	case slices.Equal(addrs, j.ranks[j.Rank].Addrs):
		sign = fmt.Sprintf("its host and this one both have the address %v", addrs[0])
	case j.Interface == "" && store.IsValid() && !store.IsLoopback() && len(storeOwners) == 0:
		sign = fmt.Sprintf("the store is at %v, which is no rank's address", store)
	default:
		return err
	}
	f := *seen
	f.Text += fmt.Sprintf("; if rank %d was still running, the cause may be address translation (NAT), since %s; in that case, %s", peer, sign, mesh.AvoidNAT)
	return j.verdictError(&f)
}

// saidToBeGone reports whether a verdict says that this rank has died or left.
func (j *job) saidToBeGone(seen *fault.Fault) bool {
	return (seen.Reason == fault.Died || seen.Reason == fault.Left) && slices.Contains(seen.Culprits, j.Rank)
}

// denyOwnDeath corrects a verdict that this rank has gone. The others think so because
// something else answered at its addresses.
func (j *job) denyOwnDeath(err error, seen *fault.Fault) error {
	if !j.saidToBeGone(seen) {
		return err
	}
	me := j.ranks[j.Rank]
	f := &fault.Fault{Reason: fault.LinkBroken, Call: seen.Call, Culprits: []int{j.Rank}}
	f.Text = fmt.Sprintf("rank %d on %s is running, but others cannot connect to it at port %d of %v: "+
		"a firewall refuses them, or it is behind address translation (NAT); in a container, %s", j.Rank, me.Name, me.Port, me.Addrs, mesh.AvoidNAT)
	if mesh.OnlyLoopback(me.Addrs) {
		f.Text = fmt.Sprintf("rank %d on %s offers no address but loopback, which no other host can reach; %s", j.Rank, me.Name, mesh.AvoidLoopback)
	}
	return j.verdictError(f)
}

func (j *job) ranksWhere(holds func(rank int) bool) []int {
	return slices.DeleteFunc(lists.UpTo(j.Size), func(rank int) bool { return !holds(rank) })
}
