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
	Addr     string        // of the store
	JobID    string        // the job to look for where the store cannot list them
	Only     bool          // look for no other
	Token    string        // that of the jobs
	Patience time.Duration // for the store, and for each rank

	unlisted bool
	// What the store said last, which serves on while it is frozen or gone.
	sightings []*rendezvous.Observation
	storeIP   netip.Addr
	storeHere bool
}

// mostJobs is how many jobs of one store are shown.
const mostJobs = 64

// Look returns how the jobs are doing.
func (o *Observer) Look(ctx context.Context) *View {
	v := &View{Schema: 1, Store: o.Addr, Jobs: []Job{}}
	if err := o.find(ctx); err != nil {
		v.Error = o.explain(err)
		o.sightings = slices.DeleteFunc(o.sightings, func(s *rendezvous.Observation) bool { return s.Joining })
	}
	for _, s := range o.sightings {
		switch {
		case s.Locked:
			v.Jobs = append(v.Jobs, newJob(s, Unreachable, "its ALLSUM_TOKEN is not this command's: set that as its ranks have it"))
		case s.Joining:
			v.Jobs = append(v.Jobs, joiningJob(s))
		case len(s.Cards[0].Addrs) == 0 && !o.storeHere:
			v.Jobs = append(v.Jobs, newJob(s, Unreachable, "its ranks listen on loopback alone: run this on "+s.Cards[0].Name))
		default:
			v.Jobs = append(v.Jobs, formedJob(s, o.askAll(ctx, s)))
		}
	}
	if len(v.Jobs) == 0 && v.Error == "" {
		v.Error = "it knows of no allsum job: rank 0 has not begun to join, or has closed its group"
		if o.Only {
			v.Error += fmt.Sprintf(", or the job's id is not %q", o.JobID)
		} else if o.unlisted {
			v.Error += "; this store cannot list jobs, so give --job-id if the ranks have TORCHELASTIC_RUN_ID or ALLSUM_JOB_ID"
		}
	}
	return v
}

func (o *Observer) find(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, o.Patience)
	defer cancel()
	client, err := store.Dial(limited, o.Addr)
	if err != nil {
		return err
	}
	defer client.Close()
	ids := []string{o.JobID}
	if !o.Only && !o.unlisted {
		if ids, err = rendezvous.JobIDs(limited, client); err != nil && limited.Err() == nil {
			o.unlisted = true
			return o.find(ctx)
		} else if err != nil {
			return err
		}
	}
	var sightings []*rendezvous.Observation
	for _, id := range ids[:min(len(ids), mostJobs)] {
		s, err := rendezvous.Observe(limited, client, id, auth.FromToken(o.Token))
		if err != nil {
			return err
		}
		if s != nil {
			sightings = append(sightings, s)
		}
	}
	ip := func(addr net.Addr) netip.Addr { return addr.(*net.TCPAddr).AddrPort().Addr().Unmap() }
	o.sightings, o.storeIP = sightings, ip(client.RemoteAddr())
	o.storeHere = o.storeIP.IsLoopback() || o.storeIP == ip(client.LocalAddr())
	return nil
}

func (o *Observer) explain(err error) string {
	_, isDNS := errors.AsType[*net.DNSError](err)
	timeout, _ := errors.AsType[net.Error](err)
	late := timeout != nil && timeout.Timeout()
	switch {
	case isDNS:
		return "the name does not resolve"
	case errors.Is(err, store.ErrNotStore) && late:
		who := "the process that serves it"
		if holder := rendezvous.PortOwner(o.Addr); holder != "" {
			who += " (" + holder + ")"
		}
		return "it takes connections and does not answer: " + who + " is stopped or frozen, or is no store. " +
			"That is rank 0, unless torchrun or allsum run started the job"
	case errors.Is(err, store.ErrNotStore):
		return "another program holds that port"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "nothing listens there: the job has ended, has not started, or has another MASTER_PORT"
	case late:
		return fmt.Sprintf("no answer in %v: packets are dropped, or the host is down", o.Patience)
	}
	return err.Error()
}

// An answer is what asking one rank gave. With neither a snapshot nor a reason,
// the rank is gone.
type answer struct {
	snapshot *monitor.Snapshot
	reason   string // why it is silent
}

// mostDials is how many ranks are asked at once.
const mostDials = 512

func (o *Observer) askAll(ctx context.Context, s *rendezvous.Observation) []answer {
	answers := make([]answer, s.Size)
	slots := make(chan struct{}, mostDials)
	var asking sync.WaitGroup
	for rank := range answers {
		slots <- struct{}{}
		asking.Go(func() {
			answers[rank] = o.ask(ctx, s, rank)
			<-slots
		})
	}
	asking.Wait()
	return answers
}

func (o *Observer) ask(ctx context.Context, s *rendezvous.Observation, rank int) answer {
	ctx, cancel := context.WithTimeout(ctx, o.Patience)
	defer cancel()
	card := &s.Cards[rank]
	ips := mesh.OrderAddrs(card.Addrs, o.storeIP)
	if len(ips) == 0 {
		ips = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	var addrs []netip.AddrPort
	for _, ip := range ips {
		addrs = append(addrs, netip.AddrPortFrom(ip, card.Port))
	}
	text, err := mesh.Observe(ctx, s.Key, rank, addrs)
	switch {
	case errors.Is(err, mesh.ErrGone):
		return answer{}
	case err != nil && ctx.Err() != nil:
		return answer{reason: fmt.Sprintf("no answer in %v: frozen, or unreachable from here", o.Patience)}
	case err != nil:
		return answer{reason: err.Error()}
	}
	return parseAnswer(rank, text)
}

func parseAnswer(rank int, text []byte) answer {
	snapshot := new(monitor.Snapshot)
	if len(text) == 0 { // on its way into the job, or out
		snapshot.Status.Rank = rank
	} else if json.Unmarshal(text, snapshot) != nil || snapshot.Status.Rank != rank {
		return answer{reason: "its answer makes no sense"}
	}
	return answer{snapshot: snapshot}
}
