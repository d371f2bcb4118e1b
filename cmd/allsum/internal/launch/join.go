package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

const (
	firstNotice = 3 * time.Second  // of waiting, before anything is said
	nextNotice  = 30 * time.Second // between reminders
	maxRedial   = 250 * time.Millisecond
)

// joinUnlessStopped sets n.conn, and on the master n.coordinator. A node that cannot
// start still tries briefly, so that the others learn of its problem.
func (n *node) joinUnlessStopped(problem *Failure) *Failure {
	timeout := n.Job.JoinTimeout
	if problem != nil && !n.Job.mayLeaveOut(problem) {
		timeout = min(timeout, 5*time.Second)
	}
	if n.conn != nil {
		timeout = n.Job.Rejoin
	}
	ctx, cancel := awake.WithTimeout(context.Background(), timeout)
	defer cancel()
	result := make(chan *Failure, 1)
	go func() { result <- n.join(ctx, problem) }()
	select {
	case failure := <-result:
		return failure
	case stop := <-n.launcher.stops:
		cancel()
		if failure := <-result; failure != nil {
			return stop
		}
		n.leave(stop) // it has joined after all
		return nil
	}
}

// join opens the master port if that falls to this node, and sends the coordinator a
// join request. It keeps trying until ctx ends, since names and hosts come up late.
func (n *node) join(ctx context.Context, problem *Failure) *Failure {
	remindAt := time.Now().Add(firstNotice)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, maxRedial) {
		if f := n.coordinateIfMaster(ctx); f != nil {
			return f
		}
		conn, err := n.findCoordinator(ctx)
		if n.oldMasterIsGone(conn, err) {
			return n.outcome.Failure
		}
		if err == nil && problem == nil {
			problem, err = n.tryAdvertised(ctx, conn)
		}
		deadline, _ := ctx.Deadline() // a suspension moves it
		switch {
		case err == nil:
			n.setDialStatus(ctx, nil)
			request := n.joinRequest(time.Until(deadline))
			request.Problem = problem
			request.Master = n.coordinator != nil
			request.Via, request.Indirect = n.ranksAddr(ctx, conn)
			conn.join(request, n.Job.Silence)
			n.conn = conn
			return nil
		case errors.Is(err, auth.ErrWrongKey):
			n.setDialStatus(ctx, nil)
			return n.wrongToken()
		case errors.Is(ctx.Err(), context.Canceled): // the error says nothing about the master
		case time.Now().Before(deadline) || n.dial.Error == "": // a try that the deadline cut short says little
			n.setDialStatus(ctx, err)
		}
		if ctx.Err() == nil && time.Now().After(remindAt) {
			remindAt = remindAt.Add(nextNotice)
			n.launcher.notice(withFix(n.Host+" is waiting for the master: "+n.dial.Error, n.dial.Fix))
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			f := failf(NoJoin, "", "%s did not reach the master within %v: %s", n.Host, n.Job.JoinTimeout, n.dial.Error)
			f.Fix = cmp.Or(n.dial.Fix, fmt.Sprintf("start node 0, give all nodes its address as %s, and allow TCP to its port %d; %s",
				n.Job.addrFlag(), n.Job.MasterPort, natFix))
			return f
		}
	}
}

// oldMasterIsGone reports whether a node that wants to come back has found that its job has ended.
// It must not join another job with the same id, so it closes a connection to one.
func (n *node) oldMasterIsGone(found *coordinatorConn, err error) bool {
	if n.conn == nil {
		return false
	}
	if err == nil && found.Instance != n.conn.Instance {
		found.close()
		return true
	}
	return errors.Is(err, errNoListener) || errors.Is(err, errOtherJob)
}

// tryAdvertised makes sure that this node's ranks will reach the master at its --local-addr.
// If they never can, it returns a problem. After an error it has closed conn.
func (n *node) tryAdvertised(ctx context.Context, conn *coordinatorConn) (problem *Failure, err error) {
	addr := conn.Advertise
	if addr == "" || addr == conn.via || n.coordinator != nil {
		return nil, nil
	}
	other, err := dialCoordinator(ctx, addr, n.Job.MasterPort, n.Job.ID)
	if err == nil {
		other.close()
		return nil, nil
	}
	if cause := loopbackCause(ctx, addr, n.Host); cause != "" {
		problem = failf(NoJoin, "", "the ranks on %s could not reach the master %s at its --local-addr: %s", n.Host, conn.Host, cause)
		problem.Fix = "on " + conn.Host + ", drop --local-addr or set it to " + reachableAddr
		return problem, nil
	}
	conn.close()
	return nil, advertiseError{fmt.Errorf("it answers at %s, but not at its --local-addr: %w", conn.via, err)}
}

// ranksAddr returns the master's address for this node's ranks; see joinRequest.
func (n *node) ranksAddr(ctx context.Context, conn *coordinatorConn) (addr string, indirect bool) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout) // the coordinator is waiting for the request
	defer cancel()
	if n.coordinator == nil {
		addr = cmp.Or(conn.Advertise, conn.via)
		return addr, conn.conn.LocalAddr().(*net.TCPAddr).IP.IsLoopback() && loopbackCause(ctx, addr, n.Host) != ""
	}
	addr = cmp.Or(conn.Advertise, n.Job.MasterAddr, loopback)
	if n.OneHost {
		return addr, false
	}
	ips, own := mesh.LookUp(ctx, addr), mesh.OwnAddrs()
	return addr, len(ips) == 0 || !isRoutable(ips[0]) || !slices.Contains(own, ips[0])
}

func (n *node) joinRequest(timeout time.Duration) *joinRequest {
	return &joinRequest{
		Host: n.Host, PID: os.Getppid(), Quiet: n.Quiet, Timeout: timeout,
		Node: n.Job.NodeRank, Nodes: n.Job.Nodes, Procs: n.plan.procs, MaxRestarts: n.Job.MaxRestarts,
		MinNodes: n.Job.minNodes(), Preflight: n.Job.Preflight, PreflightProcs: n.preflightPlan.procs, Excluded: IsExcluded(n.Job.Exclude, n.Host),
	}
}

func (n *node) wrongToken() *Failure {
	f := refused(n.Host, "its "+env.TokenVariable+" differs from the master's")
	f.Fix = "give all nodes the same " + env.TokenVariable
	return f
}

// setDialStatus records how a try to reach the master went, and tells the launcher
// of a change.
func (n *node) setDialStatus(ctx context.Context, err error) {
	var status dialStatus
	if err != nil {
		status.Error = strings.ReplaceAll(err.Error(), "\n", "; ") // errors.Join gives each address a line
		status.Fix = n.dialFix(ctx, err)
	}
	if n.Quiet && errors.Is(err, errNoListener) { // its launcher started it only once the master was listening
		status.Error = strings.ReplaceAll(status.Error, errNoListener.Error(), "the connection is refused")
	}
	if errors.Is(err, errNoAnswer) {
		status.Reason = fault.Dropped
	}
	if status != n.dial {
		n.dial = status
		n.launcher.send(event{Dial: &status})
	}
}

// coordinateIfMaster starts the coordinator if this node is the master, and has none yet.
func (n *node) coordinateIfMaster(ctx context.Context) *Failure {
	job := n.Job
	if n.coordinator != nil || n.conn != nil || !job.MayBeFirst(ctx) {
		return nil
	}
	mustServe := job.NodeRank == 0 || job.Serve == Always
	port, err := openMasterPort(net.JoinHostPort(n.listenHost(), strconv.Itoa(job.MasterPort)))
	switch inUse := errors.Is(err, syscall.EADDRINUSE); {
	case inUse && (!mustServe || n.hostHasCoordinator(ctx)):
		return nil // another node on this host was first
	case inUse:
		f := failf(NoJoin, n.Host, "port %d on %s is in use, perhaps by an earlier job: "+
			"`ss -ltnp sport = :%[1]d` names its owner, and %[3]s takes another", job.MasterPort, n.Host, job.portFlag())
		f.Reason = fault.PortInUse
		return f
	case err != nil:
		return failf(NoJoin, n.Host, "cannot open the master port on %s: %v", n.Host, err)
	}
	n.Job.MasterPort = port.number()
	n.coordinator = startCoordinator(port, job, n.Host, n.masterFix(ctx), n.History)
	if !job.IsOneNode() || n.Remote {
		n.launcher.send(event{Listening: &listening{Addrs: ownAddrs(), Port: port.number(), Token: ownToken()}})
	}
	return nil
}

// hostHasCoordinator reports whether a coordinator of this job holds the master port
// on this host. If so, this node joins it, and it reports that two nodes claim to be first.
func (n *node) hostHasCoordinator(ctx context.Context) bool {
	if n.Job.IsOneNode() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := dialCoordinator(ctx, loopback, n.Job.MasterPort, n.Job.ID)
	if err == nil {
		conn.close()
	}
	return err == nil
}

// findCoordinator tries each address at which the master may be, once. It returns an
// authenticated connection.
func (n *node) findCoordinator(ctx context.Context) (*coordinatorConn, error) {
	hosts := n.Masters
	switch {
	case n.coordinator != nil:
		hosts = []string{cmp.Or(n.listenHost(), loopback)}
	case len(hosts) == 0:
		hosts = []string{cmp.Or(n.Job.MasterAddr, loopback)}
	}
	conn, err := dialAny(ctx, hosts, n.Job.MasterPort, n.Job.ID)
	if err != nil {
		return nil, err
	}
	return conn, conn.authenticate(ctx, ownToken())
}

// watchForOtherMaster runs on the master until ctx ends. If another coordinator of
// this job answers at --master-addr, this node was left with --node-rank 0 by mistake.
// It then joins that one too, so that both can name the mistake.
func (n *node) watchForOtherMaster(ctx context.Context) {
	for ctx.Err() == nil && !isThisHost(ctx, n.Job.MasterAddr) {
		other, err := dialCoordinator(ctx, n.Job.MasterAddr, n.Job.MasterPort, n.Job.ID)
		if err != nil {
			time.Sleep(maxRedial)
			continue
		}
		if other.Instance != n.conn.Instance { // the address may lead here after all
			if f := n.verdictOf(ctx, other); f != nil && ctx.Err() == nil {
				n.launcher.stop(f)
			}
		}
		other.close()
		return
	}
}

// verdictOf joins another master, and returns the failure that it answers with, if any.
func (n *node) verdictOf(ctx context.Context, other *coordinatorConn) *Failure {
	if err := other.authenticate(ctx, ownToken()); errors.Is(err, auth.ErrWrongKey) {
		return n.wrongToken()
	}
	other.join(n.joinRequest(n.Job.JoinTimeout), n.Job.Silence)
	for m := range other.inbox { // which ends at once if the handshake has failed
		if m.Verdict != nil {
			return m.Verdict.Failure
		}
	}
	return nil
}
