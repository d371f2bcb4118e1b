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

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/store"
)

const (
	pollTime     = 250 * time.Millisecond  // the least between two looks for a new attempt
	quitPatience = 1500 * time.Millisecond // for the chair's reply, once time is up
	logAfter     = 2 * time.Second
	logEvery     = 15 * time.Second
)

// An attendee is any rank, rank 0 too, as the store's client.
type attendee struct {
	Config
	keys      keys
	id        string
	job       *Job
	filed     bool         // a card, in job.attempt
	refusedBy string       // the id of the last attempt under another token
	trouble   *fault.Fault // why this rank cannot take part
	logged    string       // whom it last waited for
	began     time.Time
	loggedAt  time.Time
}

func (a *attendee) attend(ctx context.Context) *fault.Fault {
	for {
		client, err := dial(ctx, a.Addr, max(time.Second, a.pollTime()), func(err error) { a.waitingFor(a.unreachable(err).Text) })
		if err != nil {
			return a.ended(ctx, a.unreachable(err))
		}
		f, err := a.session(ctx, client)
		client.Close()
		if err == nil {
			return f
		}
		a.Logger.Debug("lost the store", "addr", a.Addr, "err", err)
		if !sleep(ctx, 10*time.Millisecond) {
			return a.ended(ctx, a.unreachable(err))
		}
	}
}

// dial tries until ctx ends, since hosts and their names come up late. It
// returns the last error that was not merely ctx's.
func dial(ctx context.Context, addr string, patience time.Duration, failed func(error)) (*store.Client, error) {
	var last error
	pause := time.Millisecond
	for {
		attempt, cancel := context.WithTimeout(ctx, patience)
		client, err := store.Dial(attempt, addr)
		if attempt.Err() != nil {
			patience = min(2*patience, 8*time.Second) // it may only be slow
		}
		cancel()
		if err == nil {
			return client, nil
		}
		if deadline, ok := ctx.Deadline(); last == nil || ctx.Err() == nil && (!ok || time.Now().Before(deadline)) {
			last = err
		}
		failed(last)
		if !sleep(ctx, pause) {
			return nil, last
		}
		pause = min(2*pause, 100*time.Millisecond)
	}
}

// unreachable explains a store that cannot be had.
func (a *attendee) unreachable(err error) *fault.Fault {
	f := &fault.Fault{Reason: fault.Dropped}
	_, isDNS := errors.AsType[*net.DNSError](err)
	switch {
	// It did not answer a greeting, or a request for which a session gave up waiting.
	case a.filed && (errors.Is(err, store.ErrNotStore) && errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)):
		f.Reason, f.Text = fault.Silent, "it has stopped answering"
		if a.Listen != "" && a.Rank != 0 {
			f.Culprits, f.Text = []int{0}, f.Text+", so rank 0 is frozen"
		}
	case errors.Is(err, store.ErrNotStore):
		f.Reason, f.Text = fault.NotAStore, "something listens there, but it is no store: another program holds the port"
	case isDNS:
		f.Reason, f.Text = fault.Unresolved, fmt.Sprintf("the name does not resolve (%v)", err)
	case errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, store.ErrBroken):
		f.Reason, f.Text = fault.Refused, "connection refused: nothing listens there"
		if a.filed {
			f.Text += " any more"
		}
		if a.Listen != "" && a.Rank != 0 {
			f.Culprits, f.Text = []int{0}, f.Text+", so rank 0 is not running, or has another MASTER_ADDR or MASTER_PORT"
		}
	default:
		f.Text = fmt.Sprintf("no answer: packets are dropped, or the host is down (%v)", err)
	}
	f.Text = fmt.Sprintf("the store at %s: %s", a.Addr, f.Text)
	return f
}

// ended completes a fault that this rank found alone, when ctx ended.
func (a *attendee) ended(ctx context.Context, f *fault.Fault) *fault.Fault {
	f.Alone = true
	f.Call, f.Text = "join", fmt.Sprintf("after %v, waiting for %s", time.Since(a.began).Round(100*time.Millisecond), f.Text)
	if errors.Is(ctx.Err(), context.Canceled) {
		f.Reason, f.Culprits = fault.Canceled, []int{a.Rank}
	}
	return f
}

func (a *attendee) waitingFor(what string) {
	if since := time.Since(a.loggedAt); time.Since(a.began) >= logAfter && (since >= logEvery || since >= logAfter && what != a.logged) {
		a.loggedAt, a.logged = time.Now(), what
		a.Logger.Warn("waiting for " + what)
	}
}

// session attends over one connection. An error means that it broke.
func (a *attendee) session(ctx context.Context, client *store.Client) (*fault.Fault, error) {
	// Once ctx has ended, there is still a short word with the chair.
	talk, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	go func() {
		select {
		case <-ctx.Done():
			sleep(talk, quitPatience)
			cancel()
		case <-talk.Done():
		}
	}()
	absent := &fault.Fault{Reason: fault.MissingRank, Culprits: []int{0}, Text: fmt.Sprintf(
		"rank 0, which has opened no roll call for this job at %s; if an earlier job still holds that port, end it", a.Addr)}

	for ctx.Err() == nil {
		if err := a.follow(ctx, talk, client); err != nil {
			return nil, err
		}
		if !a.filed {
			a.waitingFor(cmp.Or(a.foreign(), "rank 0"))
			continue
		}
		if answer, err := a.sealed(ctx, client, a.job.attempt.reply(a.id)); err != nil {
			return nil, err
		} else if answer != nil {
			return a.hear(talk, client, answer)
		}
		if err := a.logMissing(ctx, client); err != nil {
			return nil, err
		}
	}
	if !a.filed {
		if text := a.foreign(); text != "" {
			absent = &fault.Fault{Reason: fault.TokenMismatch, Text: text}
		}
		return a.ended(ctx, absent), nil
	}
	q := &quit{Rank: a.Rank, Waited: time.Since(a.began), Canceled: errors.Is(ctx.Err(), context.Canceled)}
	for err := a.append(talk, client, entry{Quit: q}); err == nil && talk.Err() == nil; {
		var answer []byte
		if answer, err = a.sealed(talk, client, a.job.attempt.reply(a.id)); answer != nil {
			return a.hear(talk, client, answer)
		}
	}
	return a.ended(ctx, absent), nil
}

// follow looks for the latest attempt, and files a card if that is a new one. In
// an attempt under another token it only leaves word, and goes on waiting: that
// may be an earlier job's.
func (a *attendee) follow(ctx, talk context.Context, client *store.Client) error {
	if a.filed { // a chair withdraws its attempt just before it replies
		if open, err := client.Check(talk, a.keys.attempt()); !open {
			return err
		}
	}
	value, err := poll(ctx, client, a.keys.attempt(), a.pollTime())
	if value == nil {
		return err
	}
	switch latest, _, ours := announced(a.keys, a.Token, value); {
	case ours && a.filed && latest.id == a.job.attempt.id:
	case ours:
		return a.file(talk, client, latest)
	case a.filed:
	case latest.id != "" && latest.id != a.refusedBy:
		a.refusedBy = latest.id
		return client.Append(talk, latest.log(), latest.line(entry{Outsider: &a.Rank}))
	default:
		sleep(ctx, a.pollTime()/4)
	}
	return nil
}

// foreign says whom this rank waits for, if it has seen only attempts under another token.
func (a *attendee) foreign() string {
	if a.refusedBy == "" {
		return ""
	}
	return fmt.Sprintf("a rank 0 with the ALLSUM_TOKEN of rank %d: the one at %s has another, or only one of the two has any", a.Rank, a.Addr)
}

// pollTime grows with the job, so that waiting ranks ask the store for at most
// some thousands of things a second. A reply ends the wait at once.
func (a *attendee) pollTime() time.Duration {
	return min(max(pollTime, time.Duration(a.Size)*2*time.Millisecond), 4*time.Second)
}

// poll waits a little for a key, and returns nil if it is not there by then.
func poll(ctx context.Context, client *store.Client, key string, patience time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	value, err := client.Get(ctx, key)
	if err != nil && ctx.Err() != nil && !errors.Is(err, store.ErrBroken) {
		return nil, nil
	}
	return value, err
}

// sealed polls for an entry of this rank's attempt. One that the chair has not
// sealed counts as absent.
func (a *attendee) sealed(ctx context.Context, client *store.Client, key string) ([]byte, error) {
	value, err := poll(ctx, client, key, a.pollTime())
	text, ok := a.job.Key.Verify(key, value)
	if value != nil && !ok {
		sleep(ctx, pollTime/4)
	}
	return text, err
}

func (a *attendee) logMissing(ctx context.Context, client *store.Client) error {
	if time.Since(a.began) < logAfter || time.Since(a.loggedAt) < logAfter {
		return nil
	}
	key := a.job.attempt.missing()
	value, err := poll(ctx, client, key, pollTime)
	missing, _ := a.job.Key.Verify(key, value)
	if err == nil && ctx.Err() == nil {
		a.waitingFor(cmp.Or(string(missing), "rank 0"))
	}
	return err
}

func ip(addr net.Addr) netip.Addr { return addr.(*net.TCPAddr).AddrPort().Addr().Unmap() }

func (a *attendee) file(ctx context.Context, client *store.Client, at attempt) error {
	claim := JoinRequest{ID: a.id, Version: version, Rank: a.Rank, Size: a.Size, RankInfo: a.Describe(ctx, at.secret, ip(client.LocalAddr()))}
	a.job.attempt, a.job.Key, a.job.Store = at, at.secret, ip(client.RemoteAddr())
	if a.trouble != nil {
		claim.Trouble = a.trouble.Text
	}
	// A chair that is alive lists the missing anew, so a dead one's list is never read.
	_, err := client.Delete(ctx, at.missing())
	if err == nil {
		err = a.append(ctx, client, entry{Card: &claim})
	}
	a.filed = err == nil
	return err
}

func (a *attendee) append(ctx context.Context, client *store.Client, e entry) error {
	return client.Append(ctx, a.job.attempt.log(), a.job.attempt.line(e))
}

// hear takes in the chair's reply.
func (a *attendee) hear(ctx context.Context, client *store.Client, answer []byte) (*fault.Fault, error) {
	var r reply
	at := a.job.attempt
	err := json.Unmarshal(answer, &r)
	if err == nil && r.Fault == nil {
		var table []byte
		var ok bool
		if table, ok, err = a.table(ctx, client, r.Reader); err != nil {
			return nil, err
		}
		if !ok {
			r.Fault = &fault.Fault{Reason: fault.TokenMismatch, Call: "join", Alone: true, Text: fmt.Sprintf(
				"someone without the job's ALLSUM_TOKEN has changed its table in the store at %s", a.Addr)}
		} else if a.job.Ranks, err = unpackTable(table); err == nil && len(a.job.Ranks) != a.Size {
			err = errTable
		}
	}
	if err != nil {
		r.Fault = &fault.Fault{Reason: fault.VersionMismatch, Call: "join", Text: fmt.Sprintf("the reply of rank 0 is of no use: %v", err)}
	}
	// These only tidy up, and let rank 0 go sooner.
	_, _ = client.Delete(ctx, at.reply(a.id))
	_, _ = client.Add(ctx, at.heard(), 1)
	return r.Fault, nil
}
