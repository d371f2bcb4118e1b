package status

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A Finder looks for jobs in all places: at one store, at this user's launchers on this
// host, and at NCCL's RAS service.
type Finder struct {
	Store Observer
	// OnlyStore says that the user has named the store, and wants no jobs but its own.
	OnlyStore bool
	RASAddr   string

	observers map[launchID]*Observer // of the launchers' stores, from the last look
}

// Watch shows a new View again and again, with a pause in between, until ctx ends or show fails.
func (f *Finder) Watch(ctx context.Context, pause time.Duration, show func(*View) error) error {
	for {
		v := f.Find(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := show(v); err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
}

// Find returns how the jobs are doing, each once.
func (f *Finder) Find(ctx context.Context) *View {
	v := f.Store.Observe(ctx)
	var others []Job
	observers := map[launchID]*Observer{}
	for _, running := range f.runningJobs(ctx, v) {
		atStore := f.isStore(ctx, running.Store)
		if f.OnlyStore && !atStore {
			continue
		}
		observer := f.observerOf(running)
		observers[idOf(running)] = observer
		for _, job := range launchedJobs(ctx, running, observer) {
			if f.Store.Only && job.ID != f.Store.JobID {
				continue
			}
			if atStore { // what was seen there may have lacked the token
				v.Jobs = slices.DeleteFunc(v.Jobs, func(seen Job) bool { return seen.ID == job.ID || seen.ofBackend })
			}
			others = append(others, job)
		}
	}
	f.observers = observers
	v.add(others...)
	if !f.OnlyStore && !f.Store.Only { // RAS knows no job's store or id
		f.addRAS(ctx, v)
	}
	return v
}

// runningJobs asks this user's launchers on this host. If the store is none of theirs, and
// answers without knowing a job, it may be that of a launcher elsewhere, which it asks too.
func (f *Finder) runningJobs(ctx context.Context, v *View) []launch.RunningJob {
	jobs := launch.FindJobs(ctx, f.Store.Timeout)
	atStore := func(job launch.RunningJob) bool { return f.isStore(ctx, job.Store) }
	worthAsking := f.OnlyStore || !f.Store.storeIsLocal // torchrun's store lets the question time out
	if v.storeIsEmpty && worthAsking && !slices.ContainsFunc(jobs, atStore) {
		if job, ok := launch.AskJob(ctx, f.Store.Addr, f.Store.Token, f.Store.Timeout); ok {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// A launchID tells one job of a launcher from all others.
type launchID struct{ id, store, token string }

func idOf(running launch.RunningJob) launchID {
	return launchID{running.ID, running.Store, running.Token}
}

// observerOf returns the same Observer for each look at a job, since it remembers the ranks' addresses.
func (f *Finder) observerOf(running launch.RunningJob) *Observer {
	if observer, ok := f.observers[idOf(running)]; ok {
		return observer
	}
	return &Observer{Addr: running.Store, JobID: running.ID, Token: running.Token, Timeout: f.Store.Timeout}
}

// isStore reports whether an address means f.Store, perhaps by another name of its host.
func (f *Finder) isStore(ctx context.Context, addr string) bool {
	host, port, _ := net.SplitHostPort(addr) // a malformed one matches nothing
	ownHost, ownPort, _ := net.SplitHostPort(f.Store.Addr)
	if port != ownPort || host == ownHost {
		return port == ownPort
	}
	ctx, cancel := context.WithTimeout(ctx, f.Store.Timeout)
	defer cancel()
	own := resolve(ctx, ownHost)
	return slices.ContainsFunc(resolve(ctx, host), func(ip netip.Addr) bool { return slices.Contains(own, ip) })
}

// resolve returns the addresses of a host, if any. Those of this host all become 127.0.0.1.
func resolve(ctx context.Context, host string) []netip.Addr {
	ips, own := mesh.LookUp(ctx, host), mesh.OwnAddrs()
	for i, ip := range ips {
		if ip.IsLoopback() || slices.Contains(own, ip) {
			ips[i] = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		}
	}
	return ips
}
