package rendezvous

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/allsum-go/allsum/store"
)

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

// poll waits for a key, and returns nil if it does not exist within the timeout.
func poll(ctx context.Context, client *store.Client, key string, timeout time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	value, err := client.Get(ctx, key)
	if err != nil && ctx.Err() != nil && !errors.Is(err, store.ErrBroken) {
		return nil, nil
	}
	return value, err
}

// peekTimeout bounds peek's wait for a key that was deleted just after it was seen.
const peekTimeout = 500 * time.Millisecond

// peek returns a key's value, or nil at once if there is none.
func peek(ctx context.Context, client *store.Client, key string) ([]byte, error) {
	if ok, err := client.Check(ctx, key); !ok {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, peekTimeout)
	defer cancel()
	value, err := client.Get(limited, key)
	if err == nil || ctx.Err() != nil {
		return value, err
	}
	if ok, err := client.Check(ctx, key); !ok {
		return nil, err
	}
	return client.Get(ctx, key) // the store is only slow
}

// retract deletes a key that announces this attempt, unless another attempt has
// replaced the value.
func (a attempt) retract(ctx context.Context, client *store.Client, key string) {
	if value, _ := peek(ctx, client, key); bytes.HasPrefix(value, []byte(a.id)) {
		_, _ = client.Delete(ctx, key) // readers cope with a stale announcement
	}
}

func (a attempt) setSigned(ctx context.Context, client *store.Client, key string, data []byte) error {
	return client.Set(ctx, key, a.secret.Sign(key, data))
}
