package status

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
	"github.com/allsum-go/allsum/store"
)

// An Observer looks at the jobs of one store.
type Observer struct {
	Addr    string        // of the store
	JobID   string        // the job to look for if the store cannot list its jobs
	Only    bool          // look for that job only, even if the store can list them
	Token   string        // the jobs' ALLSUM_TOKEN
	Timeout time.Duration // for the store, and for each rank

	cannotList bool // the store cannot list its keys

	// The following is from the last time that the store answered. With it, the ranks
	// can still be asked when the store is frozen or gone.
	jobs         []*rendezvous.Observation
	storeIP      netip.Addr
	storeIsLocal bool
}

// Observe returns how the jobs are doing.
func (o *Observer) Observe(ctx context.Context) *View {
	v := &View{Schema: 1, Store: o.Addr, Jobs: []Job{}}
	if err := o.readStore(ctx); err != nil {
		v.Error = o.explain(err)
		o.jobs = slices.DeleteFunc(o.jobs, func(job *rendezvous.Observation) bool { return job.Joining })
	}
	for _, job := range o.jobs {
		switch {
		case job.Locked:
			v.Jobs = append(v.Jobs, newJob(job.JobID, job.Size, Unreachable, "its ALLSUM_TOKEN is not this command's: set that as its ranks have it"))
		case job.Joining:
			v.Jobs = append(v.Jobs, joiningJob(job))
		case len(job.Ranks[0].Addrs) == 0 && !o.storeIsLocal:
			v.Jobs = append(v.Jobs, newJob(job.JobID, job.Size, Unreachable, "its ranks listen on loopback alone: run this on "+job.Ranks[0].Name))
		default:
			v.Jobs = append(v.Jobs, formedJob(job, o.askAll(ctx, job)))
		}
		v.Jobs[len(v.Jobs)-1].ofBackend = job.Prefix != ""
	}
	if len(v.Jobs) == 0 && v.Error == "" {
		v.storeIsEmpty = true
		v.Error = "it knows of no allsum job: rank 0 has not begun to join, or has closed its group"
		if o.Only {
			v.Error += fmt.Sprintf(", or the job's id is not %q", o.JobID)
		} else if o.cannotList {
			v.Error += "; this store cannot list jobs, so give --job-id if the ranks have TORCHELASTIC_RUN_ID or ALLSUM_JOB_ID"
		}
	}
	return v
}

// maxJobs is how many jobs of one store are shown.
const maxJobs = 64

// readStore finds the jobs. If it fails, those that were found before remain.
func (o *Observer) readStore(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	client, err := store.Dial(limited, o.Addr)
	if err != nil {
		return err
	}
	defer client.Close()
	places := []rendezvous.Place{{JobID: o.JobID}}
	if !o.Only && !o.cannotList {
		places, err = rendezvous.Places(limited, client)
		if err != nil && limited.Err() == nil { // PyTorch's older stores hang up on this request
			o.cannotList = true
			return o.readStore(ctx)
		}
		if err != nil {
			return err
		}
	}
	var jobs []*rendezvous.Observation
	for _, place := range places[:min(len(places), maxJobs)] {
		job, err := rendezvous.Observe(limited, client, place, auth.FromToken(o.Token))
		if err != nil {
			return err
		}
		if job != nil {
			jobs = append(jobs, job)
		}
	}
	ip := func(addr net.Addr) netip.Addr { return addr.(*net.TCPAddr).AddrPort().Addr().Unmap() }
	o.jobs = jobs
	o.storeIP = ip(client.RemoteAddr())
	o.storeIsLocal = o.storeIP.IsLoopback() || o.storeIP == ip(client.LocalAddr())
	return nil
}

// explain says what an error from the store means.
func (o *Observer) explain(err error) string {
	_, isDNS := errors.AsType[*net.DNSError](err)
	netErr, isNet := errors.AsType[net.Error](err)
	timedOut := isNet && netErr.Timeout()
	switch {
	case isDNS:
		return "the name does not resolve"
	case errors.Is(err, store.ErrNotStore) && timedOut:
		who := "the process that serves it"
		if owner := rendezvous.PortOwner(o.Addr); owner != "" {
			who += " (" + owner + ")"
		}
		return "it takes connections and does not answer: " + who + " is stopped or frozen, or is no store. " +
			"That is rank 0, unless torchrun or allsum run started the job"
	case errors.Is(err, store.ErrNotStore):
		return "another program holds that port"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "nothing listens there: the job has ended, has not started, or has another MASTER_PORT"
	case timedOut:
		return fmt.Sprintf("no answer in %v: packets are dropped, or the host is down", o.Timeout)
	}
	return err.Error()
}

// A response is what came of asking one rank. If it is empty, the rank is gone.
type response struct {
	snapshot *monitor.Snapshot
	reason   string // why the rank counts as silent
}

// maxDials is how many ranks are asked at once.
const maxDials = 512

func (o *Observer) askAll(ctx context.Context, job *rendezvous.Observation) []response {
	responses := make([]response, job.Size)
	slots := make(chan struct{}, maxDials)
	var asking sync.WaitGroup
	for rank := range responses {
		slots <- struct{}{}
		asking.Go(func() {
			responses[rank] = o.ask(ctx, job, rank)
			<-slots
		})
	}
	asking.Wait()
	return responses
}

func (o *Observer) ask(ctx context.Context, job *rendezvous.Observation, rank int) response {
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	info := &job.Ranks[rank]
	ips := mesh.OrderAddrs(info.Addrs, o.storeIP)
	if len(ips) == 0 {
		ips = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	var addrs []netip.AddrPort
	for _, ip := range ips {
		addrs = append(addrs, netip.AddrPortFrom(ip, info.Port))
	}
	text, err := mesh.Observe(ctx, job.Key, rank, addrs)
	switch {
	case errors.Is(err, mesh.ErrGone):
		return response{}
	case err != nil && ctx.Err() != nil:
		return response{reason: fmt.Sprintf("no answer in %v: frozen, or unreachable from here", o.Timeout)}
	case err != nil:
		return response{reason: err.Error()}
	}
	return parseResponse(rank, text)
}

func parseResponse(rank int, text []byte) response {
	snapshot := new(monitor.Snapshot)
	if len(text) == 0 { // the rank's monitor has not started yet, or has been closed
		snapshot.Status.Rank = rank
	} else if json.Unmarshal(text, snapshot) != nil || snapshot.Status.Rank != rank {
		return response{reason: "its answer makes no sense"}
	}
	return response{snapshot: snapshot}
}
