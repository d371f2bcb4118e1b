package launch

import (
	"cmp"
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

const (
	firstNotice = 3 * time.Second  // of waiting, before anything is said
	nextNotice  = 30 * time.Second // between reminders
	dialTimeout = 3 * time.Second
	maxRedial   = 250 * time.Millisecond
	// headStart lets the likelier of the master's addresses answer first.
	headStart = 250 * time.Millisecond
)

// A coordinatorConn is an agent's connection to the hub of its own job.
type coordinatorConn struct {
	*connection
	via     string // the address that answered
	port    int
	hubHost string
	hubID   string
	proof   []byte

	inbox chan message // closed when the link fails
	why   string       // set before that
}

// join opens the master port if that falls to this node, and says hello to the
// hub, wherever it is. It keeps trying until ctx ends: names and hosts come up late.
func (n *node) join(ctx context.Context, problem *Failure) *Failure {
	began := time.Now()
	remind := firstNotice
	var reason error
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, maxRedial) {
		if n.hub == nil {
			if f := n.openHubIfMaster(ctx); f != nil {
				return f
			}
		}
		s, err := n.findHub(ctx)
		if err == nil {
			deadline, _ := ctx.Deadline()
			if reason != nil {
				n.up.send(event{Approach: &dialStatus{}})
			}
			n.sitDown(s, time.Until(deadline), problem)
			return nil
		}
		if deadline, _ := ctx.Deadline(); reason == nil || time.Now().Before(deadline) {
			if ctx.Err() == nil || reason == nil && !time.Now().Before(deadline) { // not a try that was called off
				n.up.send(event{Approach: &dialStatus{err.Error()}})
			}
			reason = err
		}
		if time.Since(began) > remind {
			remind += nextNotice
			n.up.notice(fmt.Sprintf("%s is waiting for the master: %v", n.Host, reason))
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return failf(NoJoin, "", "%s did not reach the master within %v: %v", n.Host, n.Job.JoinTimeout, reason)
		}
	}
}

func (n *node) openHubIfMaster(ctx context.Context) *Failure {
	job := n.Job
	if !job.MayBeFirst(ctx) {
		return nil
	}
	mustServe := job.NodeRank == 0 || job.Serve == Always
	door, err := openMasterPort(net.JoinHostPort(n.listenHost(), strconv.Itoa(job.MasterPort)))
	switch inUse := errors.Is(err, syscall.EADDRINUSE); {
	case inUse && (!mustServe || n.hubOnPort(ctx)):
		return nil // another node on this host was first
	case inUse:
		f := failf(NoJoin, n.Host, "port %d on %s is in use, perhaps by an earlier job: "+
			"`ss -ltnp sport = :%[1]d` names its owner, and --master-port takes another", job.MasterPort, n.Host)
		f.Reason = fault.PortInUse
		return f
	case err != nil:
		return failf(NoJoin, n.Host, "cannot open the master port on %s: %v", n.Host, err)
	}
	n.hub = startCoordinator(door, job, n.Host)
	n.Job.MasterPort = door.port()
	if job.Nodes > 1 {
		n.up.send(event{Listening: &listening{Addrs: ownAddrs(), Port: door.port()}})
	}
	return nil
}

// hubOnPort reports whether this job's hub already holds the master port here,
// in which case it should hear that two nodes claim to be the first.
func (n *node) hubOnPort(ctx context.Context) bool {
	if n.Job.Nodes == 1 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	s, err := dialHub(ctx, loopback, n.Job.MasterPort, n.Job.ID)
	if err == nil {
		s.close()
	}
	return err == nil
}

// findHub tries each address at which the master may be, once.
func (n *node) findHub(ctx context.Context) (*coordinatorConn, error) {
	hosts := n.Masters
	switch {
	case n.hub != nil:
		hosts = []string{cmp.Or(n.listenHost(), loopback)}
	case len(hosts) == 0:
		hosts = []string{cmp.Or(n.Job.MasterAddr, loopback)}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	seats, reasons := make([]*coordinatorConn, len(hosts)), make([]string, len(hosts))
	var dials sync.WaitGroup
	for i, host := range hosts {
		failed := make(chan struct{})
		dials.Go(func() {
			var err error
			if seats[i], err = dialHub(ctx, host, n.Job.MasterPort, n.Job.ID); err != nil {
				reasons[i] = err.Error()
				close(failed)
				return
			}
			cancel()
		})
		select {
		case <-failed:
		case <-time.After(headStart):
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			break
		}
	}
	dials.Wait()
	found := cmp.Or(seats...)
	for _, s := range seats {
		if s != nil && s != found {
			s.close()
		}
	}
	if found == nil {
		return nil, errors.New(strings.TrimRight(strings.Join(reasons, "; "), "; "))
	}
	return found, nil
}

// dialHub connects, and makes sure that it is the hub of job id that answers.
func dialHub(ctx context.Context, host string, port int, id string) (*coordinatorConn, error) {
	addr := net.JoinHostPort(host, strconv.Itoa(port))
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, explainDial(addr, err)
	}
	l := newConnection(conn)
	spared := context.AfterFunc(ctx, l.close)
	var m message
	if err = l.knock(); err == nil {
		m, err = l.receive()
	}
	switch g := m.Greeting; {
	case !spared() || err != nil || g == nil:
		err = fmt.Errorf("what listens at %s is not allsum's launcher (every node must use it)", addr)
	case g.Protocol != protocol:
		err = fmt.Errorf("the allsum at %s speaks launch protocol %d, and this one %d", addr, g.Protocol, protocol)
	case g.ID != id:
		err = fmt.Errorf("%s belongs to job %q, and this is job %q", addr, g.ID, id)
	default:
		return &coordinatorConn{connection: l, via: host, port: port, hubHost: g.Host, hubID: g.Hub, proof: prove(byAgent, g.Challenge)}, nil
	}
	l.close()
	return nil, err
}

func explainDial(addr string, err error) error {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("the name in %s does not resolve", addr)
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("nothing listens at %s", addr)
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return fmt.Errorf("%s %s", addr, noAnswer)
	}
	return err
}

// lookForRival watches, until ctx ends, for another master at the address that
// this one was given: the mark of a node that was left with --node-rank 0.
// It says hello to it, so that both can name the mistake.
func (n *node) lookForRival(ctx context.Context) {
	for ctx.Err() == nil && !isThisHost(ctx, n.Job.MasterAddr) {
		s, err := dialHub(ctx, n.Job.MasterAddr, n.Job.MasterPort, n.Job.ID)
		if err != nil {
			time.Sleep(maxRedial)
			continue
		}
		defer s.close()
		if s.hubID == n.seat.hubID {
			return // the address leads here after all
		}
		s.send(message{Hello: n.hello(s)})
		for m := (message{}); err == nil; m, err = s.receive() {
			if m.Verdict != nil && m.Verdict.Failure != nil && ctx.Err() == nil {
				n.up.stop(m.Verdict.Failure)
				break
			}
		}
		return
	}
}

func (n *node) hello(s *coordinatorConn) *joinRequest {
	return &joinRequest{
		Proof: s.proof, Challenge: randomID(), Host: n.Host, PID: os.Getppid(), Quiet: n.Quiet, Via: s.via, Patience: n.Job.JoinTimeout,
		Node: n.Job.NodeRank, Nodes: n.Job.Nodes, Procs: n.plan.procs, MaxRestarts: n.Job.MaxRestarts,
	}
}

func (n *node) sitDown(s *coordinatorConn, patience time.Duration, problem *Failure) {
	h := n.hello(s)
	if h.Master = n.hub != nil; h.Master {
		h.Via = cmp.Or(n.Job.MasterAddr, loopback)
	}
	h.Patience, h.Problem = patience, problem
	s.send(message{Hello: h})
	s.keepAlive(n.Job.Silence)
	s.inbox = make(chan message, 16)
	go func() {
		defer close(s.inbox)
		for {
			m, err := s.receive()
			if err != nil {
				s.why = err.Error()
				return
			}
			if m.Start != nil && !hmac.Equal(m.Start.Proof, prove(byHub, h.Challenge)) {
				s.why = "it did not prove that it has this node's " + tokenVar
				return
			}
			if m != (message{}) {
				s.inbox <- m
			}
		}
	}()
	n.seat = s
}
