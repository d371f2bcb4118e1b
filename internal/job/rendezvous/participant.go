package rendezvous

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/mesh"
	"github.com/allsum-go/allsum/store"
)

const (
	minPollTime = 250 * time.Millisecond  // the least time between two looks for a new attempt
	quitTimeout = 1500 * time.Millisecond // for the coordinator's reply, once the rank's time is up
	logAfter    = 2 * time.Second         // until the first "waiting for" line, and between two that differ
	logEvery    = 15 * time.Second        // between two equal "waiting for" lines
)

// A participant is the part of the rendezvous that every rank runs, rank 0 too: it
// sends a join request, and waits for the reply.
type participant struct {
	Config
	keys    keys
	id      string // of its join request
	job     *Job
	began   time.Time
	failure *fault.Fault // why this rank cannot be part of the job, if it cannot

	callerStore *callerStore // nil without Config.Store

	requested      bool   // it has sent its request, in job.attempt
	foreignAttempt string // the id of the last attempt that it saw under another token

	lastLogged string
	loggedAt   time.Time
}

// run returns nil once the job has formed. It reconnects whenever it loses the store at Addr.
func (p *participant) run(ctx context.Context) *fault.Fault {
	if p.callerStore != nil {
		return p.runOnCallerStore(ctx)
	}
	logError := func(err error) { p.logWaitingFor(p.unreachable(err).Text) }
	for {
		client, err := dial(ctx, p.Addr, max(time.Second, p.pollTime()), logError)
		if err != nil {
			return p.giveUp(ctx, p.unreachable(err))
		}
		f, err := p.session(ctx, dialedStore{client})
		client.Close()
		if err == nil {
			return f
		}
		p.Logger.Debug("lost the store", "addr", p.Addr, "err", err)
		if !sleep(ctx, 10*time.Millisecond) {
			return p.giveUp(ctx, p.unreachable(err))
		}
	}
}

// session takes part over one connection. An error means that the connection broke.
func (p *participant) session(ctx context.Context, client storeClient) (*fault.Fault, error) {
	// extended outlasts ctx a little, so that the rank can still ask the coordinator
	// who is missing.
	extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stop := context.AfterFunc(ctx, func() {
		sleep(extended, quitTimeout)
		cancel()
	})
	defer stop()

	for ctx.Err() == nil {
		if err := p.followAttempt(ctx, extended, client); err != nil {
			return nil, err
		}
		if !p.requested {
			p.logWaitingFor(cmp.Or(p.tokenMismatch(), "rank 0"))
			continue
		}
		answer, err := p.pollSigned(ctx, client, p.job.attempt.replyKey(p.id))
		if err != nil {
			return nil, err
		}
		if answer != nil {
			return p.handleReply(extended, client, answer)
		}
		if err := p.logMissing(ctx, client); err != nil {
			return nil, err
		}
	}

	if p.requested {
		canceled := errors.Is(ctx.Err(), context.Canceled)
		if answer := p.quit(extended, client, canceled); answer != nil {
			return p.handleReply(extended, client, answer)
		}
	} else if p.foreignAttempt != "" {
		return p.giveUp(ctx, &fault.Fault{Reason: fault.TokenMismatch, Text: p.tokenMismatch()}), nil
	}
	text := fmt.Sprintf("rank 0, which has started no rendezvous for this job at %s; if an earlier job still holds that port, end it", p.Addr)
	if p.callerStore != nil {
		text = "rank 0, which is not running, or has another store or job id"
	}
	return p.giveUp(ctx, &fault.Fault{Reason: fault.MissingRank, Culprits: []int{0}, Text: text}), nil
}

// followAttempt reads the announcement, and sends a join request if the attempt is
// new to this rank. Only the wait for an announcement ends with ctx.
//
// An attempt under another token may be that of an earlier job. So the rank only
// leaves a hint in its log, and goes on waiting.
func (p *participant) followAttempt(ctx, extended context.Context, client storeClient) error {
	var value []byte
	var err error
	if p.requested {
		// The coordinator deletes the announcement just before it replies. Waiting for
		// another one would delay the reply.
		value, err = client.peek(extended, p.keys.attemptKey())
	} else {
		value, err = client.poll(ctx, p.keys.attemptKey(), p.pollTime())
	}
	if value == nil {
		return err
	}
	if p.followRedirect(value) {
		return errRedirected
	}
	latest, _, verified := parseAnnouncement(p.keys, p.Token, value)
	switch {
	case p.requested && (!verified || latest.id == p.job.attempt.id):
		return nil
	case verified:
		return p.sendRequest(extended, client, latest)
	case latest.id != "" && latest.id != p.foreignAttempt:
		p.foreignAttempt = latest.id
		return client.Append(extended, latest.logKey(), latest.line(entry{WrongToken: &p.Rank}))
	}
	sleep(ctx, p.pollTime()/4)
	return nil
}

func ip(addr net.Addr) netip.Addr { return addr.(*net.TCPAddr).AddrPort().Addr().Unmap() }

func (p *participant) sendRequest(ctx context.Context, client storeClient, a attempt) error {
	local, remote := client.ends()
	info := p.Describe(ctx, a.secret, local)
	request := JoinRequest{ID: p.id, Version: internal.ProtocolVersion(), Rank: p.Rank, Size: p.Size, RankInfo: info}
	if p.Size <= MaxSize/2 { // the log of a larger job has no room for it
		request.Release = internal.Release()
	}
	if p.failure != nil {
		request.Failure = p.failure.Text
	}
	p.job.attempt = a
	p.job.Key = a.secret
	p.job.Store = remote
	// A live coordinator lists the missing ranks again after each request. Deleting the
	// list ensures that this rank never logs one that a dead coordinator left behind.
	err := client.remove(ctx, a.missingKey())
	if err == nil {
		err = client.Append(ctx, a.logKey(), a.line(entry{Request: &request}))
	}
	p.requested = err == nil
	return err
}

// quit tells the coordinator that this rank's time is up. It returns the reply, or
// nil if none comes.
func (p *participant) quit(ctx context.Context, client storeClient, canceled bool) (answer []byte) {
	a := p.job.attempt
	err := client.Append(ctx, a.logKey(), a.line(entry{Quit: &quit{p.Rank, time.Since(p.began), canceled}}))
	for answer == nil && err == nil && ctx.Err() == nil {
		answer, err = p.pollSigned(ctx, client, a.replyKey(p.id))
	}
	return answer
}

// pollTime grows with the job, so that all waiting ranks together send the store at
// most a few thousand requests a second. A reply ends the wait at once.
func (p *participant) pollTime() time.Duration {
	return min(max(minPollTime, time.Duration(p.Size)*2*time.Millisecond), 4*time.Second)
}

// pollSigned polls for a key of this rank's attempt. A value without a valid
// signature counts as absent.
func (p *participant) pollSigned(ctx context.Context, client storeClient, key string) ([]byte, error) {
	value, err := client.poll(ctx, key, p.pollTime())
	data, ok := p.job.Key.Verify(key, value)
	if value != nil && !ok {
		sleep(ctx, minPollTime/4)
	}
	return data, err
}

// handleReply returns the fault that the coordinator's reply reports, or else reads
// the table of ranks. An error means that the connection broke.
func (p *participant) handleReply(ctx context.Context, client storeClient, answer []byte) (*fault.Fault, error) {
	var r reply
	if err := json.Unmarshal(answer, &r); err != nil {
		r.Fault = unusableReply(err)
	}
	if r.Fault == nil {
		table, verified, err := p.fetchTable(ctx, client, r.Reader)
		if err != nil {
			return nil, err
		}
		r.Fault = p.useTable(table, verified)
	}
	// These only tidy the store and let rank 0 finish sooner, so their errors do not matter.
	_ = client.remove(ctx, p.job.attempt.replyKey(p.id))
	_ = client.increment(ctx, p.job.attempt.acksKey())
	return r.Fault, nil
}

func (p *participant) useTable(table []byte, verified bool) *fault.Fault {
	if !verified {
		text := "someone without the job's ALLSUM_TOKEN has changed its table in " + p.storeName()
		return &fault.Fault{Reason: fault.TokenMismatch, Call: "join", Alone: true, Text: text}
	}
	ranks, err := unpackTable(table)
	if err != nil || len(ranks) != p.Size {
		return unusableReply(cmp.Or(err, errTable))
	}
	p.job.Ranks = ranks
	return nil
}

func unusableReply(err error) *fault.Fault {
	return &fault.Fault{Reason: fault.VersionMismatch, Call: "join", Text: fmt.Sprintf("the reply of rank 0 is of no use: %v", err)}
}

// unreachable explains why the store cannot be reached.
func (p *participant) unreachable(err error) *fault.Fault {
	_, isDNS := errors.AsType[*net.DNSError](err)
	handshakeTimedOut := errors.Is(err, store.ErrNotStore) && errors.Is(err, context.DeadlineExceeded)
	requestTimedOut := errors.Is(err, context.Canceled) // a session's extended context has ended
	servedByPeer := p.Listen != "" && p.Rank != 0

	dialErr := mesh.ExplainDialError(err)

	f := new(fault.Fault)
	switch {
	case errors.Is(dialErr, mesh.ErrNoLocalPort):
		f.Reason, f.Text = fault.Failed, dialErr.Error()
		f.Culprits = []int{p.Rank}
	case p.requested && (handshakeTimedOut || requestTimedOut):
		f.Reason, f.Text = fault.Silent, "it has stopped answering"
		if servedByPeer {
			f.Culprits = []int{0}
			f.Text += ", so rank 0 is frozen"
		}
	case errors.Is(err, store.ErrNotStore):
		f.Reason, f.Text = fault.NotAStore, "something listens there, but it is no store: another program holds the port"
	case isDNS:
		f.Reason, f.Text = fault.Unresolved, fmt.Sprintf("the name does not resolve (%v)", err)
	case errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, store.ErrBroken):
		f.Reason, f.Text = fault.Refused, "connection refused: nothing listens there"
		if p.requested {
			f.Text += " any more"
		}
		if servedByPeer {
			f.Culprits = []int{0}
			f.Text += ", so rank 0 is not running, or has another MASTER_ADDR or MASTER_PORT"
		}
	case errors.Is(err, syscall.ENETUNREACH):
		f.Reason, f.Text = fault.Dropped, "this host has no route to that address"
		f.Fix = "add a route, or give this host's ranks a --master-addr of rank 0's host that they can reach"
	default:
		f.Reason, f.Text = fault.Dropped, fmt.Sprintf("no answer: packets are dropped, or the host is down (%v)", err)
	}
	f.Text = fmt.Sprintf("the store at %s: %s", p.Addr, f.Text)
	if !p.requested && (f.Reason == fault.Refused || f.Reason == fault.Dropped) {
		p.blameMasterAddr(f, err)
	}
	return f
}

// blameMasterAddr adds to a failed dial what is odd about the address that was dialed.
func (p *participant) blameMasterAddr(f *fault.Fault, err error) {
	op, ok := errors.AsType[*net.OpError](err)
	if !ok || op.Addr == nil {
		return
	}
	switch dialed := ip(op.Addr); {
	case dialed.IsLoopback() && p.Rank != 0:
		f.Text += fmt.Sprintf(". %v is a loopback address, which cannot lead to a rank 0 on another host", dialed)
	case p.servesStore() && !dialed.IsLoopback() && !mesh.IsOwnAddr(dialed):
		f.Text += fmt.Sprintf(". Rank 0 serves the store on this host, but %v is another host's address, or is translated (NAT)", dialed)
		f.Fix = "give all ranks an address of rank 0's host as --master-addr; in containers, " + mesh.AvoidNAT
	}
}

// tokenMismatch says whom this rank waits for, if it has seen an attempt under
// another token. Otherwise it returns "".
func (p *participant) tokenMismatch() string {
	if p.foreignAttempt == "" {
		return ""
	}
	return fmt.Sprintf("a rank 0 with the ALLSUM_TOKEN of rank %d: the one at %s has another, or only one of the two has any", p.Rank, cmp.Or(p.Addr, p.storeName()))
}

func (p *participant) storeName() string {
	if p.callerStore != nil {
		return "the store"
	}
	return "the store at " + p.Addr
}

// giveUp completes the fault of a rank whose ctx ended before it had a reply. The
// fault's text says what the rank was waiting for.
func (p *participant) giveUp(ctx context.Context, f *fault.Fault) *fault.Fault {
	f.Alone = true
	f.Continues = true
	f.Call = "join"
	f.Text = fmt.Sprintf("after %v, waiting for %s", time.Since(p.began).Round(100*time.Millisecond), f.Text)
	if errors.Is(ctx.Err(), context.Canceled) {
		f.Reason, f.Culprits = fault.Canceled, []int{p.Rank}
	}
	return f
}

// mayLog reports whether enough time has passed for a new "waiting for" line.
func (p *participant) mayLog() bool {
	return time.Since(p.began) >= logAfter && time.Since(p.loggedAt) >= logAfter
}

func (p *participant) logWaitingFor(what string) {
	repeatsTooSoon := what == p.lastLogged && time.Since(p.loggedAt) < logEvery
	if p.mayLog() && !repeatsTooSoon {
		p.lastLogged, p.loggedAt = what, time.Now()
		p.Logger.Warn("waiting for " + what)
	}
}

// logMissing logs the coordinator's list of the ranks that have not joined yet.
func (p *participant) logMissing(ctx context.Context, client storeClient) error {
	if !p.mayLog() {
		return nil
	}
	key := p.job.attempt.missingKey()
	value, err := client.poll(ctx, key, minPollTime)
	if err == nil && ctx.Err() == nil {
		missing, _ := p.job.Key.Verify(key, value)
		p.logWaitingFor(cmp.Or(string(missing), "rank 0"))
	}
	return err
}
