package rendezvous

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/store"
)

const (
	// conflictTime is how long more cards are awaited once two conflict, so that
	// the minority can be told.
	conflictTime = time.Second
	// lingerTime is how long the outcome is kept for ranks that have not heard it.
	lingerTime = 2 * time.Second
)

// A chair runs one attempt, beside rank 0's own attendee.
type chair struct {
	keys    keys
	token   auth.Key
	attempt attempt
	client  *store.Client
	roll    roll
	read    int            // bytes of the log
	posted  bool           // the job's notice
	readers map[uint64]int // by host
	veto    *fault.Fault   // the outcome, if rank 0 cannot take part

	closing context.Context
	stop    context.CancelFunc
	abandon context.CancelFunc
	done    chan struct{}
}

func openChair(addr string, k keys, token auth.Key, size int, veto *fault.Fault) *chair {
	c := &chair{keys: k, token: token, attempt: newAttempt(k, token), roll: roll{size: size}, veto: veto, done: make(chan struct{})}
	c.closing, c.stop = context.WithCancel(context.Background())
	var ctx context.Context
	ctx, c.abandon = context.WithCancel(context.Background())
	go func() {
		defer close(c.done)
		// Whatever goes wrong with the store, the attendees meet and report too.
		for c.closing.Err() == nil {
			var err error
			if c.client, err = dial(c.closing, addr, time.Second, func(error) {}); err != nil {
				return
			}
			err = c.run(ctx)
			c.client.Close()
			if err == nil {
				return
			}
			sleep(c.closing, 10*time.Millisecond)
		}
	}()
	return c
}

func (c *chair) close() {
	c.stop()
	timer := time.AfterFunc(lingerTime+quitPatience, c.abandon) // the store may be frozen
	<-c.done
	timer.Stop()
	c.abandon()
}

func (c *chair) run(ctx context.Context) error {
	c.roll, c.read = roll{size: c.roll.size}, 0
	if err := c.client.Append(ctx, c.attempt.log(), nil); err != nil {
		return err
	}
	if err := c.client.Set(ctx, c.keys.attempt(), c.attempt.announcement(nil)); err != nil {
		return err
	}
	decided, outcome, err := c.gather(ctx)
	if err != nil {
		return err
	}
	if decided {
		if err := c.announce(ctx, outcome); err != nil {
			return err
		}
	}
	used := []string{c.attempt.log(), c.attempt.missing(), c.attempt.table(), c.attempt.heard()}
	for _, rank := range c.readers {
		used = append(used, c.attempt.shelf(rank))
	}
	for _, key := range used {
		_, _ = c.client.Delete(ctx, key) // only tidiness
	}
	c.withdraw(ctx)
	return nil
}

// withdraw spares later ranks a stale attempt, unless another has replaced it.
func (c *chair) withdraw(ctx context.Context) {
	if ok, _ := c.client.Check(ctx, c.keys.attempt()); ok {
		if value, _ := poll(ctx, c.client, c.keys.attempt(), pollTime); bytes.HasPrefix(value, []byte(c.attempt.id)) {
			_, _ = c.client.Delete(ctx, c.keys.attempt())
		}
	}
}

// pace is the pause between two looks at the store, so long after the first.
// Each look brings the whole log, which is therefore read at 10 MB/s at most.
func (c *chair) pace(since time.Time) time.Duration {
	return max(min(time.Since(since)/16+200*time.Microsecond, 50*time.Millisecond), time.Duration(c.read)*100*time.Nanosecond)
}

// insist announces the attempt again if a stranger, or the rank 0 of a job with
// another token, has taken its place. To one of this job's own it gives way.
func (c *chair) insist(ctx context.Context) error {
	value, err := peek(ctx, c.client, c.keys.attempt())
	if _, _, ours := announced(c.keys, c.token, value); ours || err != nil {
		return err
	}
	return c.client.Set(ctx, c.keys.attempt(), c.attempt.announcement(nil))
}

// gather reads cards until there is an outcome, or rank 0 has given up.
func (c *chair) gather(ctx context.Context) (decided bool, outcome *fault.Fault, err error) {
	var conflictAt time.Time
	published := 0 // bytes of the log, when the missing were last listed
	for began := time.Now(); c.closing.Err() == nil; sleep(c.closing, c.pace(began)) {
		if err := c.readLog(ctx); err != nil {
			return false, nil, err
		}
		conflict, missing := c.roll.conflict(), c.roll.missing()
		if conflict != nil && conflictAt.IsZero() {
			conflictAt = time.Now()
		}
		switch {
		case c.veto != nil:
			return true, c.veto, nil
		case conflict != nil && (len(c.roll.claims) >= c.roll.expected() || c.roll.quit != nil || time.Since(conflictAt) > conflictTime):
			return true, conflict, nil
		case conflict == nil && c.roll.quit != nil:
			return true, c.roll.givenUp(), nil
		case conflict == nil && len(missing) == 0:
			return true, nil, nil
		}
		if time.Since(began) < pollTime {
			continue
		}
		if c.read != published {
			published, err = c.read, c.listMissing(ctx, missing)
		}
		if err := cmp.Or(err, c.insist(ctx)); err != nil {
			return false, nil, err
		}
	}
	return false, nil, nil
}

func (c *chair) listMissing(ctx context.Context, missing []int) error {
	text := lists.Ranks(missing)
	if hint := c.roll.hint(missing); hint != "" {
		text += " (" + hint + ")"
	}
	return c.client.Set(ctx, c.attempt.missing(), c.attempt.secret.Sign(c.attempt.missing(), []byte(text)))
}

func (c *chair) readLog(ctx context.Context) error {
	log, err := c.client.Get(ctx, c.attempt.log())
	if err != nil || len(log) < c.read {
		return err
	}
	c.attempt.entries(log[c.read:], c.roll.add)
	c.read = len(log)
	return nil
}

// announce answers each card, and stays until the answers are heard. After a
// conflict it also stays for the ranks that are still to come.
func (c *chair) announce(ctx context.Context, outcome *fault.Fault) error {
	if outcome == nil {
		cards := c.roll.cards()
		table := packTable(cards)
		if len(table) > longTable {
			c.readers = readers(cards)
		}
		if err := c.client.Set(ctx, c.attempt.table(), c.attempt.secret.Sign(c.attempt.table(), table)); err != nil {
			return err
		}
		if err := c.post(ctx, table); err != nil {
			return err
		}
		c.withdraw(ctx)
	}
	answered := 0
	var closingAt time.Time
	for began, pause := time.Now(), c.closing; ; sleep(pause, c.pace(began)) {
		replies := map[string][]byte{}
		for _, claim := range c.roll.claims[answered:] {
			key, answer := c.attempt.reply(claim.ID), reply{Fault: outcome}
			if rank, ok := c.readers[claim.Host]; ok && claim.Shm {
				answer.Reader = &rank
			}
			replies[key] = c.attempt.secret.Sign(key, encode(answer))
		}
		if answered = len(c.roll.claims); len(replies) > 0 {
			if err := c.client.MultiSet(ctx, replies); err != nil {
				return err
			}
		}
		heard, err := c.client.Add(ctx, c.attempt.heard(), 0)
		if err != nil || int(heard) >= answered && (c.roll.quit != nil || answered >= c.roll.expected()) {
			return err
		}
		if c.closing.Err() != nil && closingAt.IsZero() {
			closingAt, pause = time.Now(), ctx
		}
		if !closingAt.IsZero() && time.Since(closingAt) > lingerTime {
			return nil
		}
		if outcome != nil {
			if err := c.readLog(ctx); err != nil {
				return err
			}
		}
	}
}
