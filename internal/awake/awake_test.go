package awake

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesDoNotCount(t *testing.T) {
	start := time.Now()
	at := func(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	h := &history{seen: start}
	for _, ms := range []int{100, 200, 5200, 5300, 9300} { // two pauses, of 5 s and 4 s
		h.since(start, at(ms))
	}
	for from, want := range map[int]time.Duration{0: 400, 200: 200, 3000: 200, 5250: 150, 9350: 50} {
		if got := h.since(at(from), at(9400)); got != want*time.Millisecond {
			t.Errorf("since %d ms: %v, want %d ms", from, got, want)
		}
	}
}

func TestPauseMovesTheDeadlineOfAContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, cause := time.Now(), errors.New("late")
		ctx, cancel := WithTimeoutCause(t.Context(), 2*time.Second, cause)
		defer cancel()
		child, cancelChild := context.WithCancel(ctx)
		defer cancelChild()
		synctest.Wait()
		ctx.(*timeoutContext).history.seen = began.Add(-5 * time.Second)
		deadline, _ := ctx.Deadline()
		<-child.Done()
		if took := time.Since(began); took != 7*time.Second || !deadline.Equal(time.Now()) {
			t.Errorf("it ended after %v, with a deadline after %v, want 7s", took, deadline.Sub(began))
		}
		if !errors.Is(child.Err(), context.DeadlineExceeded) || !errors.Is(context.Cause(child), cause) {
			t.Errorf("the error is %v, and the cause %v", child.Err(), context.Cause(child))
		}
	})
}

func TestContextEndsWithItsParent(t *testing.T) {
	parent, cancelParent := context.WithCancel(t.Context())
	ctx, cancel := WithTimeout(parent, time.Hour)
	defer cancel()
	cancelParent()
	if !errors.Is(ctx.Err(), context.Canceled) {
		t.Errorf("the error is %v", ctx.Err())
	}
}
