package faulttest

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// long is more elements than any send takes without its receive.
const long = 2 << 20

func sendOf(n, to, tag int) func() allsum.Call {
	return func() allsum.Call { return allsum.Send(floats(n), to).Tagged(tag) }
}

func recvOf(n, from, tag int) func() allsum.Call {
	return func() allsum.Call { return allsum.Recv(floats(n), from).Tagged(tag) }
}

func blocking(call func() allsum.Call) program { return do(func(int) allsum.Call { return call() }) }

// post does not wait.
func post(call func() allsum.Call) program {
	return func(ctx context.Context, g *allsum.Group) error {
		g.Post(ctx, call())
		return nil
	}
}

func postAndWait(call func() allsum.Call) program {
	return func(ctx context.Context, g *allsum.Group) error { return g.Post(ctx, call()).Wait() }
}

func startRecvThenSend(ctx context.Context, g *allsum.Group) error {
	g.Start(ctx, allsum.Recv(floats(1), 1-g.Rank()))
	return g.Start(ctx, allsum.Send(floats(1), 1-g.Rank())).Wait()
}

func cancelPosted(ctx context.Context, g *allsum.Group) error {
	ctx, cancel := context.WithCancelCause(ctx)
	w := g.Post(ctx, allsum.Recv(floats(1), 0))
	cancel(errReason)
	<-w.Done()
	return w.Wait()
}

// twoWaits has a receive from rank 1 that may wait long, and one from rank 2 that may not.
func twoWaits(ctx context.Context, g *allsum.Group) error {
	g.Post(ctx, allsum.Recv(floats(1), 1)).Done()
	return within(2*time.Second, postAndWait(recvOf(1, 2, 5)))(ctx, g)
}

// pollStop looks once whether a message has come.
func pollStop(ctx context.Context, g *allsum.Group) error {
	g.Post(ctx, allsum.Recv(floats(1), allsum.AnyRank)).Done()
	return nil
}

// chat has ranks 1 and 2 exchange messages, with rank 1 mostly waiting.
func chat(ctx context.Context, g *allsum.Group) (err error) {
	for err == nil {
		err = blocking(recvOf(1, 2, 0)).but(sequence(sleep(50*time.Millisecond), blocking(sendOf(1, 1, 0))), 2)(ctx, g)
	}
	return err
}

var messageFaults = []scenario{
	{
		name: "a posted recv of another type, never waited for", size: 2, want: verdict(fault.Mismatch, nil, "element type", "tag 3"),
		program: sequence(blocking(sendOf(4, 1, 3)), idle).
			but(sequence(post(func() allsum.Call { return allsum.Recv(make([]int32, 4), allsum.AnyRank).Tagged(3) }), idle), 1),
	},
	{
		name: "a kept message of another count", size: 2, want: verdict(fault.Mismatch, nil, "count", "message 1", "tag 3"),
		program: sequence(post(sendOf(long, 1, 3)), blocking(sendOf(1, 1, 4))).
			but(sequence(blocking(recvOf(1, 0, 4)), blocking(recvOf(8, 0, 3))), 1),
	},
	{
		name: "closes on a tagged send", size: 2, program: blocking(sendOf(1, 1, 7)).but(leave, 1), mayLeave: ranks(1),
		want: verdict(fault.Left, ranks(1), "rank 0's send(1 x float32, to 1, tag 7)"),
	},
	{
		name: "closes after passing over a message", size: 2,
		program: sequence(blocking(sendOf(1, 1, 7)), blocking(sendOf(1, 1, 8)), idle).but(blocking(recvOf(1, 0, 8)), 1),
		want:    verdict(fault.Left, ranks(1), "rank 1 has not received rank 0's send(1 x float32, to 1, tag 7)"),
	},
	{
		name: "closes after a send with another tag", size: 2, program: blocking(sendOf(1, 1, 7)).but(postAndWait(recvOf(1, 0, 8)), 1),
		want: want{reason: fault.Left, culprits: ranks(0), says: []string{"tag 7", "tag 8"}},
	},
	{
		name: "closes on a recv that is never waited for", size: 2, program: post(recvOf(1, 1, 9)).but(leave, 1), mayLeave: ranks(1),
		want: verdict(fault.Left, ranks(1), "rank 0's recv(1 x float32, from 1, tag 9)"),
	},
	{
		name: "all close on a recv from any rank", size: 3, program: program(leave).but(blocking(recvOf(1, allsum.AnyRank, 2)), 0),
		want: verdict(fault.Left, nil, "from any rank, tag 2", "ranks 1,2"), mayLeave: ranks(1, 2),
	},
	{name: "a posted call is canceled", size: 2, program: program(idle).but(cancelPosted, 1), want: verdict(fault.Canceled, ranks(1), errReason.Error())},
}

var messageTimeouts = []scenario{
	{name: "started recvs hold up sends", size: 2, program: startRecvThenSend, want: verdict(fault.Deadlock, ranks(0, 1), "use Post")},
	{
		name: "tags that do not meet", size: 2, program: postAndWait(sendOf(long, 1, 7)).but(postAndWait(recvOf(long, 0, 8)), 1),
		want: verdict(fault.Deadlock, ranks(0, 1), "cycle", "tag 7", "tag 8"),
	},
	{
		name: "tags that do not meet in a split group", size: 4,
		program: inHalves(leave, sequence(blocking(sendOf(1, 1, 7)), blocking(recvOf(1, 1, 0))).but(blocking(recvOf(1, 0, 8)), 1)),
		want:    verdict(fault.Deadlock, ranks(1, 3), "recv(1 x float32, from 0 [rank 1], tag 8)"),
	},
	{
		name: "sleeps with a posted recv", size: 3, program: program(sumOnce).but(sequence(post(recvOf(1, 0, 1)), idle), 2),
		want: verdict(fault.Timeout, ranks(2), "its last was recv(1 x float32, from 0, tag 1)"),
	},
	{
		name: "one could send to any rank", size: 3, program: program(sumOnce).but(postAndWait(recvOf(1, allsum.AnyRank, 4)), 0).but(idle, 2),
		want: verdict(fault.Timeout, ranks(2)),
	},
	{
		name: "two could send to any rank", size: 3, program: program(idle).but(blocking(recvOf(1, allsum.AnyRank, 4)), 0),
		want: verdict(fault.Timeout, nil, "any one of ranks 1,2", "tag 4"),
	},
	{
		name: "sleeps after polling a posted recv", size: 4, program: program(sumOnce).but(sequence(pollStop, idle), 1),
		want: verdict(fault.Deadlock, ranks(1)),
	},
	{
		name: "the deadline of a recv that nobody waits for", size: 3,
		program: program(chat).but(within(2*time.Second, sequence(post(recvOf(1, 1, 5)), idle)), 0),
		want:    want{reason: fault.Timeout, culprits: ranks(1), deadline: true},
	},
	{
		name: "one of two posted waits expires", size: 3, program: program(idle).but(twoWaits, 0),
		want: want{reason: fault.Timeout, culprits: ranks(2), deadline: true, says: []string{"from 2, tag 5"}},
	},
}

// None of these is a fault, however long it takes.
func TestPatientProgramsRaiseNoAlarm(t *testing.T) {
	for name, p := range map[string]program{
		"a listener that its own rank stops": program(leave).but(func(ctx context.Context, g *allsum.Group) error {
			time.AfterFunc(5*time.Second, func() { g.Post(ctx, allsum.Send(floats(1), 0)) })
			return postAndWait(recvOf(1, allsum.AnyRank, 0))(ctx, g)
		}, 0),
		"a message that is polled for longer than the timeout": sequence(
			program(leave).but(pollStop, 0),
			sequence(slices.Repeat([]program{sleep(time.Second), sumOnce}, 30)...),
			program(leave).but(blocking(sendOf(1, 0, 0)), 1),
		),
	} {
		synctest.Test(t, func(t *testing.T) {
			groups := allsumtest.Groups(t, 2, func(cfg *allsum.Config) { cfg.Timeout = 10 * time.Second })
			if err := errors.Join(runOnAll(t, groups, p)...); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
}

func TestMessageFaults(t *testing.T)   { runScenarios(t, messageFaults) }
func TestMessageTimeouts(t *testing.T) { runScenarios(t, messageTimeouts, shortTimeout) }
