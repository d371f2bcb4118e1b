package rendezvous

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// Store is allsum.Store, which documents it.
type Store = interface {
	Set(ctx context.Context, key string, value []byte) error
	Append(ctx context.Context, key string, tail []byte) error
	Get(ctx context.Context, key string) ([]byte, error)
}

// A callerStore makes a storeClient of a Store.
//
// PyTorch's stores wait for a missing key, cannot be interrupted, and serve nothing else
// meanwhile. So a key is created before it is first read and is never removed, and an
// empty value stands for none.
//
// The first error ends all calls, the coordinator's and the participant's.
type callerStore struct {
	store    Store
	began    time.Time
	maxPause time.Duration // between two reads of a poll
	created  sync.Map      // the keys that are known to exist

	alive context.Context // given to the store; its cause is the first error
	fail  context.CancelCauseFunc
	late  context.Context // ends when the time for the rendezvous is up
	hurry context.CancelFunc
}

// slowCall is how long a call may have taken before it is given up, once the time is up.
const slowCall = time.Second

var errNoAnswer = errors.New("it has not returned")

func newCallerStore(ctx context.Context, store Store, pollTime time.Duration) *callerStore {
	s := &callerStore{store: store, began: time.Now(), maxPause: pollTime / 8}
	s.alive, s.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	s.late, s.hurry = context.WithCancel(context.Background())
	return s
}

// call runs a method of the store on another goroutine, since it may ignore its context.
func (s *callerStore) call(ctx context.Context, name, key string, method func() error) error {
	if s.alive.Err() != nil {
		return context.Cause(s.alive)
	}
	began := time.Now()
	running, done := context.WithCancel(s.alive)
	go func() {
		defer done()
		if err := method(); err != nil {
			s.fail(fmt.Errorf("%s of %q: %w", name, key, err))
		}
	}()
	select {
	case <-running.Done():
	case <-ctx.Done():
	case <-s.late.Done():
	}
	sleep(running, slowCall-time.Since(began))
	if running.Err() == nil {
		s.fail(fmt.Errorf("%s of %q: %w", name, key, errNoAnswer))
	}
	return context.Cause(s.alive)
}

func (s *callerStore) Set(ctx context.Context, key string, value []byte) error {
	return s.call(ctx, "Set", key, func() error { return s.store.Set(s.alive, key, value) })
}

func (s *callerStore) Append(ctx context.Context, key string, tail []byte) error {
	return s.call(ctx, "Append", key, func() error { return s.store.Append(s.alive, key, tail) })
}

// Get never waits. It returns nil for an empty value.
func (s *callerStore) Get(ctx context.Context, key string) ([]byte, error) {
	if _, exists := s.created.Load(key); !exists {
		if err := s.Append(ctx, key, nil); err != nil {
			return nil, err
		}
		s.created.Store(key, true)
	}
	var value []byte
	err := s.call(ctx, "Get", key, func() (err error) {
		value, err = s.store.Get(s.alive, key)
		return err
	})
	if err != nil || len(value) == 0 {
		return nil, err
	}
	return value, nil
}

func (s *callerStore) setAll(ctx context.Context, keys []string, values [][]byte) error {
	for i, key := range keys {
		if err := s.Set(ctx, key, values[i]); err != nil {
			return err
		}
	}
	return nil
}

// increment appends a random text: PyTorch's FileStore may lose one of two equal tails.
func (s *callerStore) increment(ctx context.Context, key string) error {
	return s.Append(ctx, key, []byte(rand.Text()[:idSize]))
}

func (s *callerStore) count(ctx context.Context, key string) (int64, error) {
	value, err := s.Get(ctx, key)
	return int64(len(value) / idSize), err
}

func (s *callerStore) remove(ctx context.Context, key string) error { return s.Set(ctx, key, nil) }

func (s *callerStore) peek(ctx context.Context, key string) ([]byte, error) { return s.Get(ctx, key) }

func (s *callerStore) poll(ctx context.Context, key string, timeout time.Duration) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		value, err := s.Get(ctx, key)
		pause := min(time.Since(s.began)/16+200*time.Microsecond, s.maxPause)
		if value != nil || err != nil || !sleep(limited, pause) {
			return value, err
		}
	}
}

func (s *callerStore) ends() (local, remote netip.Addr) { return }

// runOnCallerStore is run for Config.Store. It repeats no call that has failed: only
// the store's own client knows which errors pass.
func (p *participant) runOnCallerStore(ctx context.Context) *fault.Fault {
	f, err := p.session(ctx, p.callerStore)
	if err == nil && f != nil && f.Alone { // the store may be why no reply came
		err = context.Cause(p.callerStore.alive)
	}
	switch {
	case err == nil:
		return f
	case errors.Is(err, errNoAnswer):
		return p.giveUp(ctx, &fault.Fault{Reason: fault.Dropped, Text: "the store: " + err.Error()})
	}
	return &fault.Fault{Reason: fault.Failed, Call: "join", Alone: true, Text: "the store failed: " + err.Error(), Cause: err}
}
