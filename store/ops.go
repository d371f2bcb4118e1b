package store

import (
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
)

const keyPrefix = "/"

func wireKeys(keys ...string) []string {
	prefixed := make([]string, len(keys))
	for i, key := range keys {
		prefixed[i] = keyPrefix + key
	}
	return prefixed
}

// write sends a request that has no reply. To learn when the server has applied it,
// it then sends the smallest request that has one.
func (c *Client) write(ctx context.Context, name string, op opcode, keys []string, values ...[]byte) error {
	r := request{op: op, keys: wireKeys(keys...), values: values}
	_, err := roundTrip(ctx, c, name, (*exchange).number, r, request{op: opNumKeys})
	return err
}

// Set stores a value, and returns once the server has done so.
func (c *Client) Set(ctx context.Context, key string, value []byte) error {
	return c.write(ctx, "set", opSet, []string{key}, value)
}

// Append adds to the end of a value, creating the key if it is missing, and
// returns once the server has done so.
func (c *Client) Append(ctx context.Context, key string, tail []byte) error {
	return c.write(ctx, "append to", opAppend, []string{key}, tail)
}

// MultiSet stores several values in one step, and returns once the server has done so.
func (c *Client) MultiSet(ctx context.Context, entries map[string][]byte) error {
	keys := slices.Sorted(maps.Keys(entries))
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i] = entries[key]
	}
	return c.write(ctx, "set", opMultiSet, keys, values...)
}

// Get waits until the key exists, and returns its value. A key that is deleted
// in between reads as empty.
func (c *Client) Get(ctx context.Context, key string) ([]byte, error) {
	values, err := c.get(ctx, opGet, wireKeys(key))
	if err != nil {
		return nil, err
	}
	return values[0], nil
}

// MultiGet waits until all the keys exist, and returns their values in the same order.
func (c *Client) MultiGet(ctx context.Context, keys ...string) ([][]byte, error) {
	return c.get(ctx, opMultiGet, wireKeys(keys...))
}

func (c *Client) get(ctx context.Context, op opcode, keys []string) ([][]byte, error) {
	var values [][]byte
	wait := request{op: opWait, keys: keys}
	err := c.block(ctx, "get", wait, func(x *exchange) bool {
		x.send(encode(wait))
		if !x.await(ctx) {
			return false
		}
		x.send(encode(request{op: op, keys: keys}))
		for range keys {
			values = append(values, x.value())
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// Add adds to a counter, and returns the sum. A counter is a value in decimal,
// and a missing one counts as 0. Any other value makes the server hang up.
func (c *Client) Add(ctx context.Context, key string, delta int64) (int64, error) {
	return roundTrip(ctx, c, "add to", (*exchange).number, request{op: opAdd, keys: wireKeys(key), number: delta})
}

// CountWorker tells the store that one more rank has connected. A PyTorch rank
// that serves the store does not go on until every rank has done this, once.
func (c *Client) CountWorker(ctx context.Context) error {
	_, err := roundTrip(ctx, c, "add to", (*exchange).number, request{op: opAdd, keys: []string{"init/"}, number: 1})
	return err
}

// CompareSet stores desired if the key holds expected, or is missing and
// expected is empty. It returns the value that the key holds afterwards, or
// expected if the key is still missing.
//
// Do not wait for a key that CompareSet writes if the server may be PyTorch's:
// one of its two servers wakes waiters too early, and the other never.
func (c *Client) CompareSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	r := request{op: opCompareSet, keys: wireKeys(key), values: [][]byte{expected, desired}}
	return roundTrip(ctx, c, "compare and set", (*exchange).value, r)
}

// Check reports whether all the keys exist. A queue exists while it is not empty.
func (c *Client) Check(ctx context.Context, keys ...string) (bool, error) {
	ready := func(x *exchange) bool { return x.status() == replyReady }
	return roundTrip(ctx, c, "check", ready, request{op: opCheck, keys: wireKeys(keys...)})
}

// Wait returns once each of the keys has existed, as a value or as a queue.
func (c *Client) Wait(ctx context.Context, keys ...string) error {
	r := request{op: opWait, keys: wireKeys(keys...)}
	return c.block(ctx, "wait for", r, func(x *exchange) bool {
		x.send(encode(r))
		return x.await(ctx)
	})
}

// Delete removes a key's value, and reports whether there was one.
func (c *Client) Delete(ctx context.Context, key string) (bool, error) {
	n, err := roundTrip(ctx, c, "delete", (*exchange).number, request{op: opDelete, keys: wireKeys(key)})
	return n > 0, err
}

// length reads how many keys or queued values there are.
func (x *exchange) length() int { return x.count("a count", math.MaxInt) }

// NumKeys returns the number of values in the store, CountWorker's counter included.
func (c *Client) NumKeys(ctx context.Context) (int, error) {
	return roundTrip(ctx, c, "count keys", (*exchange).length, request{op: opNumKeys})
}

// ListKeys returns the keys of all values, sorted, without CountWorker's counter.
func (c *Client) ListKeys(ctx context.Context) ([]string, error) {
	return roundTrip(ctx, c, "list keys", func(x *exchange) []string {
		var keys []string
		for n := x.count("a key count", MaxStoreLen/entryCost); n > 0 && x.err == nil; n-- {
			if key, ok := strings.CutPrefix(x.key(), keyPrefix); ok {
				keys = append(keys, key)
			}
		}
		slices.Sort(keys)
		return keys
	}, request{op: opListKeys})
}

// Ping makes a round trip to the server.
func (c *Client) Ping(ctx context.Context) error {
	nonce := rand.Uint32()
	_, err := roundTrip(ctx, c, "ping", func(x *exchange) struct{} {
		if x.word() != nonce {
			x.fail(errors.New("the server returned another nonce"))
		}
		return struct{}{}
	}, request{op: opPing, word: nonce})
	return err
}

// QueuePush puts a value at the end of a queue, and returns once the server has
// done so. A queue and a value of the same key are separate things.
func (c *Client) QueuePush(ctx context.Context, key string, value []byte) error {
	return c.write(ctx, "push to", opQueuePush, []string{key}, value)
}

// QueuePop takes the oldest value from a queue; ok is false if it is empty. To
// block, call Wait on the key first. If ctx ends meanwhile, the value may be lost.
func (c *Client) QueuePop(ctx context.Context, key string) (value []byte, ok bool, err error) {
	value, err = roundTrip(ctx, c, "pop from", func(x *exchange) []byte {
		if x.length() == 0 {
			return nil
		}
		return x.value() // not nil, even if empty
	}, request{op: opQueuePop, keys: wireKeys(key)})
	return value, value != nil, err
}

// QueueLen returns the number of values in a queue.
func (c *Client) QueueLen(ctx context.Context, key string) (int, error) {
	return roundTrip(ctx, c, "measure queue", (*exchange).length, request{op: opQueueLen, keys: wireKeys(key)})
}

// Barrier adds 1 to the counter under key, and returns once that has reached
// size. The counter is never reset, so each barrier needs a key of its own, and
// any other write to that key lets the waiters pass early.
//
// An arrival cannot be taken back. If ctx ends first, this client's next Barrier
// on the key goes on waiting, and does not count again.
func (c *Client) Barrier(ctx context.Context, key string, size int) error {
	r := request{op: opBarrier, keys: wireKeys(key), number: int64(size)}
	return c.block(ctx, "barrier", r, func(x *exchange) (passed bool) {
		if c.arrived[key] {
			passed = x.pollCounter(ctx, r.keys[0], r.number)
		} else {
			c.arrived[key] = true
			x.send(encode(r))
			passed = x.await(ctx)
		}
		if passed {
			delete(c.arrived, key)
		}
		return passed
	})
}

// pollCounter reports whether a counter reaches target before ctx ends. The
// protocol has no way to wait for that without adding to it.
func (x *exchange) pollCounter(ctx context.Context, key string, target int64) bool {
	const interval = 25 * time.Millisecond
	for {
		x.send(encode(request{op: opGet, keys: []string{key}}))
		x.budget = MaxValueLen
		value := x.value()
		if x.err != nil {
			return false
		}
		if n, err := strconv.ParseInt(string(value), 10, 64); err == nil && n >= target {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(interval):
		}
	}
}
