package rendezvous

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/allsum-go/allsum/store"
)

// A storeClient is what the rendezvous needs of a store: a [dialedStore] or a
// [callerStore]. The exported methods are those of [store.Client].
type storeClient interface {
	Set(ctx context.Context, key string, value []byte) error
	Append(ctx context.Context, key string, tail []byte) error
	Get(ctx context.Context, key string) ([]byte, error)

	// setAll stores values under keys, at once or else in order.
	setAll(ctx context.Context, keys []string, values [][]byte) error
	remove(ctx context.Context, key string) error
	// increment adds 1 to a counter, and count reads it.
	increment(ctx context.Context, key string) error
	count(ctx context.Context, key string) (int64, error)
	// poll waits for a key, and returns nil if it does not exist within the timeout.
	poll(ctx context.Context, key string, timeout time.Duration) ([]byte, error)
	// peek returns a key's value, or nil at once if there is none.
	peek(ctx context.Context, key string) ([]byte, error)
	// ends returns the addresses of this host and of the store, where they are known.
	ends() (local, remote netip.Addr)
}

// A dialedStore is a connection to the store at Config.Addr.
type dialedStore struct{ *store.Client }

func (s dialedStore) ends() (local, remote netip.Addr) { return ip(s.LocalAddr()), ip(s.RemoteAddr()) }

func (s dialedStore) setAll(ctx context.Context, keys []string, values [][]byte) error {
	entries := map[string][]byte{}
	for i, key := range keys {
		entries[key] = values[i]
	}
	return s.MultiSet(ctx, entries)
}

func (s dialedStore) remove(ctx context.Context, key string) error {
	_, err := s.Delete(ctx, key)
	return err
}

func (s dialedStore) increment(ctx context.Context, key string) error {
	_, err := s.Add(ctx, key, 1)
	return err
}

func (s dialedStore) count(ctx context.Context, key string) (int64, error) { return s.Add(ctx, key, 0) }

// dial tries to reach the store until ctx ends, since hosts and their names may come
// up late. The first try gets the timeout, which doubles whenever it runs out.
//
// It returns the last error, and passes that to onError after each try. An error
// that only says that ctx has ended does not replace an earlier one.
func dial(ctx context.Context, addr string, timeout time.Duration, onError func(error)) (*store.Client, error) {
	var last error
	pause := time.Millisecond
	for {
		try, cancel := context.WithTimeout(ctx, timeout)
		client, err := store.Dial(try, addr)
		if try.Err() != nil {
			timeout = min(2*timeout, 8*time.Second)
		}
		cancel()
		if err == nil {
			return client, nil
		}
		if last == nil || !expired(ctx) {
			last = err
		}
		onError(last)
		if !sleep(ctx, pause) {
			return nil, last
		}
		pause = min(2*pause, 100*time.Millisecond)
	}
}

// expired reports whether ctx has ended. A socket may notice the deadline a moment
// before the context does.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

func (s dialedStore) poll(ctx context.Context, key string, timeout time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	value, err := s.Get(ctx, key)
	if err != nil && ctx.Err() != nil && !errors.Is(err, store.ErrBroken) {
		return nil, nil
	}
	return value, err
}

// peekTimeout bounds peek's wait for a key that was deleted just after it was seen.
const peekTimeout = 500 * time.Millisecond

func (s dialedStore) peek(ctx context.Context, key string) ([]byte, error) {
	if ok, err := s.Check(ctx, key); !ok {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, peekTimeout)
	defer cancel()
	value, err := s.Get(limited, key)
	if err == nil || ctx.Err() != nil {
		return value, err
	}
	if ok, err := s.Check(ctx, key); !ok {
		return nil, err
	}
	return s.Get(ctx, key) // the store is only slow
}

// retract deletes a key that announces this attempt, unless another attempt has
// replaced the value.
func (a attempt) retract(ctx context.Context, client storeClient, key string) {
	if value, _ := client.peek(ctx, key); bytes.HasPrefix(value, []byte(a.id)) {
		_ = client.remove(ctx, key) // readers cope with a stale announcement
	}
}

func (a attempt) setSigned(ctx context.Context, client storeClient, key string, data []byte) error {
	return client.Set(ctx, key, a.secret.Sign(key, data))
}
