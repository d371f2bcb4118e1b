package rendezvous

import (
	"context"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

const (
	// conflictTime is how long the coordinator waits for more requests once two
	// conflict, so that it can tell which ranks are the minority.
	conflictTime = time.Second
	// lingerTime is how long after close it waits for ranks to read their replies.
	lingerTime = 2 * time.Second
)

// A coordinator runs one attempt. It is a goroutine of rank 0, and a client of the
// store like any participant.
type coordinator struct {
	token   auth.Key
	attempt attempt
	failure *fault.Fault // if set, rank 0 cannot join, and this is the reply to all

	client      storeClient
	state       joinState
	logRead     int            // how many bytes of the log are in state
	readers     map[uint64]int // the rank that reads the table, by host; see hostcache.go
	wroteRecord bool

	closing context.Context // ends when close is called
	stop    context.CancelFunc
	abort   context.CancelFunc // ends all requests to the store
	done    chan struct{}
}

// startCoordinator runs an attempt for the job of rank 0's participant. It uses the
// caller's store if there is one, and otherwise that at addr.
func startCoordinator(p *participant, addr string) *coordinator {
	ctx, abort := context.WithCancel(context.Background())
	c := &coordinator{token: p.Token, attempt: newAttempt(p.keys, p.Token), failure: p.failure, abort: abort, done: make(chan struct{})}
	c.closing, c.stop = context.WithCancel(context.Background())
	go func() {
		defer close(c.done)
		if p.callerStore != nil {
			_ = c.session(ctx, p.callerStore, p.Size) // the participant gets the same error
		} else {
			c.run(ctx, addr, p.Size)
		}
	}()
	return c
}

func (c *coordinator) close() {
	c.stop()
	timer := time.AfterFunc(lingerTime+quitTimeout, c.abort) // the store may be frozen
	<-c.done
	timer.Stop()
	c.abort()
}

// run starts over whenever it loses the store. It reports no errors: the
// participants have the same ones, and report them.
func (c *coordinator) run(ctx context.Context, addr string, size int) {
	for c.closing.Err() == nil {
		client, err := dial(c.closing, addr, time.Second, func(error) {})
		if err != nil {
			return
		}
		err = c.session(ctx, dialedStore{client}, size)
		client.Close()
		if err == nil {
			return
		}
		sleep(c.closing, 10*time.Millisecond)
	}
}

// session runs the attempt over one connection. An error means that the connection broke.
func (c *coordinator) session(ctx context.Context, client storeClient, size int) error {
	c.client = client
	c.state, c.logRead = joinState{size: size}, 0
	a := c.attempt
	if err := c.client.Append(ctx, a.logKey(), nil); err != nil { // so that reading the log never waits
		return err
	}
	if err := c.announce(ctx); err != nil {
		return err
	}
	if err := c.collect(ctx); err != nil {
		return err
	}
	used := []string{a.logKey(), a.missingKey(), a.tableKey(), a.acksKey()}
	for _, rank := range c.readers {
		used = append(used, a.cacheKey(rank))
	}
	for _, key := range used {
		_ = c.client.remove(ctx, key) // a key that stays does no harm
	}
	a.retract(ctx, c.client, a.attemptKey())
	return nil
}

func (c *coordinator) announce(ctx context.Context) error {
	return c.client.Set(ctx, c.attempt.attemptKey(), c.attempt.announcement(nil))
}

// restoreAnnouncement announces the attempt again if a client without the token has
// replaced the announcement. It leaves that of another rank 0 with the same token.
func (c *coordinator) restoreAnnouncement(ctx context.Context) error {
	value, err := c.client.peek(ctx, c.attempt.attemptKey())
	if err != nil {
		return err
	}
	if _, _, verified := parseAnnouncement(c.attempt.keys, c.token, value); verified {
		return nil
	}
	return c.announce(ctx)
}

// pollPause is the pause between two reads of the log. It grows with the time since
// the first. Each read returns the whole log, so it also keeps them under 10 MB/s.
func (c *coordinator) pollPause(began time.Time) time.Duration {
	backoff := min(time.Since(began)/16+200*time.Microsecond, 50*time.Millisecond)
	return max(backoff, time.Duration(c.logRead)*100*time.Nanosecond)
}

// collect reads join requests until the outcome is decided, and then replies to them.
// If close is called first, it replies to none.
func (c *coordinator) collect(ctx context.Context) error {
	began := time.Now()
	var conflictAt time.Time
	listedAt := 0 // the value of logRead when the missing ranks were last listed
	for ; c.closing.Err() == nil; sleep(c.closing, c.pollPause(began)) {
		if err := c.readLog(ctx); err != nil {
			return err
		}
		conflict, missing := c.state.conflict(), c.state.missing()
		if conflict != nil && conflictAt.IsZero() {
			conflictAt = time.Now()
		}
		switch {
		case c.failure != nil:
			return c.replyToAll(ctx, c.failure)
		case conflict != nil:
			if !c.state.awaitsRequests() || time.Since(conflictAt) > conflictTime {
				return c.replyToAll(ctx, conflict)
			}
		case c.state.quit != nil:
			return c.replyToAll(ctx, c.state.afterQuit())
		case len(missing) == 0:
			return c.replyToAll(ctx, nil)
		}
		if time.Since(began) < minPollTime { // a job that forms at once needs none of the rest
			continue
		}
		if c.logRead != listedAt {
			listedAt = c.logRead
			if err := c.listMissing(ctx, missing); err != nil {
				return err
			}
		}
		if err := c.restoreAnnouncement(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *coordinator) readLog(ctx context.Context) error {
	log, err := c.client.Get(ctx, c.attempt.logKey())
	if err != nil || len(log) < c.logRead {
		return err
	}
	c.attempt.entries(log[c.logRead:], c.state.add)
	c.logRead = len(log)
	return nil
}

// listMissing writes the text that waiting ranks log.
func (c *coordinator) listMissing(ctx context.Context, missing []int) error {
	text := lists.Ranks(missing)
	if hint := c.state.tokenHint(missing); hint != "" {
		text += " (" + hint + ")"
	}
	return c.attempt.setSigned(ctx, c.client, c.attempt.missingKey(), []byte(text))
}

// publishTable writes the table of a job that has formed, for its ranks and for
// observers. It retracts the announcement, so that no later rank joins this attempt.
func (c *coordinator) publishTable(ctx context.Context) error {
	a := c.attempt
	infos := c.state.rankInfos()
	table := packTable(infos)
	if len(table) > maxUncachedTable {
		c.readers = tableReaders(infos)
	}
	if err := a.setSigned(ctx, c.client, a.tableKey(), table); err != nil {
		return err
	}
	c.wroteRecord = true
	if err := c.client.Set(ctx, a.recordKey(), a.announcement(table)); err != nil {
		return err
	}
	a.retract(ctx, c.client, a.attemptKey())
	return nil
}

// replyToAll answers each join request, and waits until the replies have been read. A nil
// outcome means that the job has formed. If it cannot form, replyToAll also waits for the
// ranks that are still to come, and answers them. After close, it waits for lingerTime at most.
func (c *coordinator) replyToAll(ctx context.Context, outcome *fault.Fault) error {
	if outcome == nil {
		if err := c.publishTable(ctx); err != nil {
			return err
		}
	}
	began := time.Now()
	var closedAt time.Time
	answered := 0
	for {
		if err := c.sendReplies(ctx, c.state.requests[answered:], outcome); err != nil {
			return err
		}
		answered = len(c.state.requests)
		acks, err := c.client.count(ctx, c.attempt.acksKey())
		if err != nil {
			return err
		}
		if int(acks) >= answered && !c.state.awaitsRequests() {
			return nil
		}
		if outcome != nil {
			if err := c.readLog(ctx); err != nil {
				return err
			}
		}
		switch {
		case c.closing.Err() == nil:
			sleep(c.closing, c.pollPause(began))
		case closedAt.IsZero():
			closedAt = time.Now()
		case time.Since(closedAt) <= lingerTime:
			sleep(ctx, c.pollPause(began))
		default:
			return nil
		}
	}
}

func (c *coordinator) sendReplies(ctx context.Context, requests []JoinRequest, outcome *fault.Fault) error {
	if len(requests) == 0 {
		return nil
	}
	var keys []string
	var replies [][]byte
	// Rank 0 gets its reply last, so that it learns of a store that fails meanwhile.
	for _, request := range slices.Backward(byRank(requests)) {
		r := reply{Fault: outcome}
		if reader, ok := c.readers[request.Host]; ok && request.Shm {
			r.Reader = &reader
		}
		key := c.attempt.replyKey(request.ID)
		keys = append(keys, key)
		replies = append(replies, c.attempt.secret.Sign(key, encode(r)))
	}
	return c.client.setAll(ctx, keys, replies)
}
