package store

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"
)

func TestOperations(t *testing.T) { testOperations(t, newServer(t).Addr().String()) }

// testOperations runs every operation on the empty store at addr.
func testOperations(t *testing.T, addr string) {
	ctx := within(t, testTimeout)
	c, other := dial(t, addr), dial(t, addr)
	text := func(want string) func([]byte, error) { return expect(t, []byte(want)) }
	before, err := c.NumKeys(ctx)
	check(t, err)

	check(t, c.Ping(ctx))
	check(t, c.CountWorker(ctx))
	check(t, c.Set(ctx, "k", []byte("v1")))
	text("v1")(other.Get(ctx, "k"))
	check(t, c.Append(ctx, "k", []byte("+2")))
	check(t, c.Append(ctx, "appended", []byte("x")))
	check(t, c.MultiSet(ctx, map[string][]byte{"": []byte("\x00\xff"), "empty": nil}))
	expect(t, [][]byte{[]byte("v1+2"), {}, []byte("x"), {0, 0xff}})(other.MultiGet(ctx, "k", "empty", "appended", ""))
	check(t, c.MultiSet(ctx, nil))
	expect[[][]byte](t, nil)(c.MultiGet(ctx))

	expect[int64](t, 5)(c.Add(ctx, "n", 5))
	expect[int64](t, -2)(other.Add(ctx, "n", -7))
	text("-2")(c.Get(ctx, "n"))

	text("old")(c.CompareSet(ctx, "cas", []byte("old"), []byte("new")))
	expect(t, false)(c.Check(ctx, "cas"))
	text("first")(c.CompareSet(ctx, "cas", nil, []byte("first")))
	text("first")(c.CompareSet(ctx, "cas", nil, []byte("second")))
	text("third")(c.CompareSet(ctx, "cas", []byte("first"), []byte("third")))

	expect(t, true)(c.Check(ctx, "k", "empty"))
	expect(t, false)(c.Check(ctx, "k", "absent"))
	expect(t, true)(c.Delete(ctx, "appended"))
	expect(t, false)(c.Delete(ctx, "appended"))

	check(t, c.QueuePush(ctx, "q", []byte("one")))
	check(t, c.QueuePush(ctx, "q", nil))
	expect(t, 2)(other.QueueLen(ctx, "q"))
	check(t, other.Wait(ctx, "q"))
	expect(t, []string{"", "cas", "empty", "k", "n"})(c.ListKeys(ctx))
	expect(t, max(before, 1)+5)(c.NumKeys(ctx)) // PyTorch's server has counted itself as a worker
	for i, want := range []string{"one", "", ""} {
		if got, ok, err := other.QueuePop(ctx, "q"); string(got) != want || ok != (i < 2) || err != nil {
			t.Fatalf("pop %d = %q, %v, %v", i, got, ok, err)
		}
	}
	expect(t, false)(c.Check(ctx, "q"))

	const brief = 20 * time.Millisecond
	wantErr(t, c.Wait(within(t, brief), "k", "late"), context.DeadlineExceeded)
	_, err = c.Get(within(t, brief), "late")
	wantErr(t, err, context.DeadlineExceeded)
	waited := background(func() error { return c.Wait(ctx, "late", "later") })
	check(t, other.Set(ctx, "later", nil))
	check(t, other.Set(ctx, "late", nil))
	check(t, waited())

	// However often a client comes back to a barrier, it counts once.
	for polls := 0; polls < 3; {
		wantErr(t, c.Barrier(within(t, brief), "barrier", 2), context.DeadlineExceeded)
		if arrived, _ := other.Check(ctx, "barrier"); arrived || ctx.Err() != nil {
			polls++
		}
	}
	passed := background(func() error { return c.Barrier(ctx, "barrier", 2) })
	check(t, errors.Join(other.Barrier(ctx, "barrier", 2), passed()))
	text("2")(c.Get(ctx, "barrier"))
	passed = background(func() error { return c.Barrier(ctx, "second barrier", 2) })
	check(t, errors.Join(other.Barrier(ctx, "second barrier", 2), passed()))

	largest := bytes.Repeat([]byte("01234567"), MaxValueLen/8)
	longest := string(largest[:MaxKeyLen-1])
	check(t, c.Set(ctx, longest, largest))
	if got, err := other.Get(ctx, longest); err != nil || !bytes.Equal(got, largest) {
		t.Fatalf("the largest value came back as %d bytes, %v", len(got), err)
	}

	_, err = c.Add(ctx, "k", 1) // not a number
	wantErr(t, err, ErrBroken)
	wantErr(t, c.Ping(ctx), ErrBroken)
	check(t, other.Ping(ctx))
}
