package faulttest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// A scenario is a program that must end in a verdict.
type scenario struct {
	name     string
	size     int
	program  program
	want     want
	mayLeave []int // ranks that may have left the job before the verdict
}

func runScenario(ctx context.Context, g *allsum.Group, args []string) error {
	all := slices.Concat(mismatches, earlyCloses, selfReported, timeouts, messageFaults, messageTimeouts, endlessJobs, []scenario{pingPong})
	return all[slices.IndexFunc(all, func(s scenario) bool { return s.name == args[0] })].program(ctx, g)
}

// disagree returns a scenario in which the second call of rank odd differs from the usual one.
func disagree(name string, odd int, usual, other func() allsum.Call, says ...string) scenario {
	call := func(f func() allsum.Call) program { return do(func(int) allsum.Call { return f() }) }
	return scenario{
		name: name, size: 4, program: sequence(sumOnce, call(usual).but(call(other), odd)),
		want: verdict(fault.Mismatch, ranks(odd), append(says, "call 2, ")...),
	}
}

func allReduce(n int, op allsum.Op) func() allsum.Call {
	return func() allsum.Call { return allsum.AllReduce(floats(n), op) }
}

func broadcast(n, root int) func() allsum.Call {
	return func() allsum.Call { return allsum.Broadcast(floats(n), root) }
}

func reduce(n, root int) func() allsum.Call {
	return func() allsum.Call { return allsum.Reduce(floats(n), allsum.Sum, root) }
}

func allGatherV(counts ...int) func() allsum.Call {
	return func() allsum.Call { return allsum.AllGatherV(floats(8), floats(2), counts) }
}

// allToAllV sends so many elements to each of four ranks, and expects 5 from each.
func allToAllV(counts ...int) program {
	return do(func(int) allsum.Call {
		return allsum.AllToAllV(floats(20), floats(counts[0]+counts[1]+counts[2]+counts[3]), []int{5, 5, 5, 5}, counts)
	})
}

func send(n, to int) program { return do(func(int) allsum.Call { return allsum.Send(floats(n), to) }) }

func recv(n, from int) program {
	return do(func(int) allsum.Call { return allsum.Recv(floats(n), from) })
}

func broadcastFrom(root int) program {
	return do(func(int) allsum.Call { return broadcast(10, root)() })
}

var mismatches = []scenario{
	disagree("count", 2, allReduce(1024, allsum.Sum), allReduce(1022, allsum.Sum), "the count differs", "1022 x", "1024 x"),
	disagree("count of rank 0", 0, allReduce(1024, allsum.Sum), allReduce(0, allsum.Sum), "the count differs"),
	disagree("a short call among long ones", 1, allReduce(1<<20, allsum.Sum), allReduce(2, allsum.Sum), "the count differs"),
	disagree("a long call among short ones", 3, allReduce(2, allsum.Sum), allReduce(1<<20, allsum.Sum), "the count differs"),
	disagree("type", 1, allReduce(64, allsum.Sum), func() allsum.Call { return allsum.AllReduce(make([]int32, 64), allsum.Sum) },
		"the element type differs", "int32", "float32"),
	disagree("operator", 3, allReduce(64, allsum.Sum), allReduce(64, allsum.Max), "the operator differs", "sum", "max"),
	disagree("collective", 2, allReduce(64, allsum.Sum), allsum.Barrier, "the collective differs", "barrier", "allreduce"),
	disagree("a broadcast among allreduces", 2, allReduce(64, allsum.Sum), broadcast(64, 2), "the collective differs"),
	disagree("root", 3, broadcast(64, 0), broadcast(64, 1), "the root differs", "root 0", "root 1"),
	disagree("two broadcast", 1, broadcast(64, 0), broadcast(64, 1), "the root differs"),
	disagree("nobody broadcasts", 0, broadcast(64, 0), broadcast(64, 1), "the root differs"),
	disagree("two reduce", 1, reduce(64, 0), reduce(64, 1), "the root differs"),
	disagree("nobody reduces", 0, reduce(64, 0), reduce(64, 1), "the root differs"),
	disagree("a root that only sends and closes", 0, broadcast(64, 0), broadcast(62, 0), "the count differs"),
	disagree("counts", 0, allGatherV(2, 2, 2, 2), allGatherV(2, 3, 1, 2), "the counts differ"),
	{name: "a tie", size: 4, program: program(sumOnce).but(sumLong, 1, 2), want: verdict(fault.Mismatch, nil, "100 x", "100000 x")},
	{name: "two odd ranks", size: 5, program: program(sumOnce).but(sumLong, 1).but(broadcastFrom(0), 4), want: verdict(fault.Mismatch, ranks(1, 4))},
	{
		name: "a root that runs far ahead", size: 3, want: verdict(fault.Mismatch, ranks(0), "call 1, "),
		program: broadcastFrom(0).but(sequence(slices.Repeat([]program{do(func(int) allsum.Call { return broadcast(1, 0)() })}, 1000)...), 0),
	},
	{name: "a split among other calls", size: 3, program: program(sumOnce).but(inHalves(leave, leave), 1), want: verdict(fault.Mismatch, ranks(1), "split")},
	{name: "a mismatch in a split group", size: 6, program: inHalves(sumOnce, program(sumOnce).but(sumLong, 1)), want: verdict(fault.Mismatch, ranks(3))},
	{
		name: "alltoallv counts", size: 4, program: sequence(allToAllV(5, 5, 5, 5).but(allToAllV(5, 5, 5, 7), 1), sumOnce),
		want: verdict(fault.Mismatch, nil, "call 1, ", "rank 3 disagrees with rank 1", "7 elements where 5"),
	},
	{name: "send and recv counts", size: 2, program: send(10, 1).but(recv(8, 0), 1), want: verdict(fault.Mismatch, nil, "count", "10 x", "8 x")},
	{
		name: "send and recv types", size: 2, want: verdict(fault.Mismatch, nil, "element type", "int32", "float32"),
		program: send(1<<20, 1).but(do(func(int) allsum.Call { return allsum.Recv(make([]int32, 1<<20), 0) }), 1),
	},
}

var earlyCloses = []scenario{
	{name: "closes before a call", size: 4, program: program(sumOnce).but(leave, 2), want: verdict(fault.Left, ranks(2)), mayLeave: ranks(2)},
	{
		name: "rank 0 closes between calls", size: 5, program: sequence(sumLong, program(sumLong).but(leave, 0)),
		want: verdict(fault.Left, ranks(0), "call 2, "), mayLeave: ranks(0),
	},
	{name: "closes on a root", size: 3, program: broadcastFrom(0).but(leave, 2), want: verdict(fault.Left, ranks(2)), mayLeave: ranks(2)},
	{name: "closes on a recv", size: 2, program: recv(10, 1).but(leave, 1), want: verdict(fault.Left, ranks(1)), mayLeave: ranks(1)},
	{name: "closes on a send", size: 2, program: send(10, 1).but(leave, 1), want: verdict(fault.Left, ranks(1)), mayLeave: ranks(1)},
	{name: "closes with a send of its own pending", size: 3, program: program(sumOnce).but(send(10, 0), 1), want: verdict(fault.Left, ranks(1))},
	{name: "closes a split group", size: 6, program: inHalves(sumOnce, program(sumOnce).but(leave, 2)), want: verdict(fault.Left, ranks(5))},
}

var errReason = errors.New("the loss is NaN")

func abort(_ context.Context, g *allsum.Group) error {
	g.Abort(errReason)
	return g.Err()
}

func cancelAfter(after time.Duration) program {
	return func(ctx context.Context, g *allsum.Group) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		time.AfterFunc(after, func() { cancel(errReason) })
		return sumOnce(ctx, g)
	}
}

var selfReported = []scenario{
	{name: "abort", size: 4, program: program(sumOnce).but(abort, 2), want: verdict(fault.Aborted, ranks(2), errReason.Error())},
	{name: "rank 0 aborts while the rest are idle", size: 3, program: program(idle).but(abort, 0), want: verdict(fault.Aborted, ranks(0))},
	{name: "abort in a split group", size: 5, program: inHalves(program(sumOnce).but(abort, 2), sumOnce), want: verdict(fault.Aborted, ranks(4))},
	{
		name: "cancel", size: 4, program: program(sumOnce).but(idle, 3).but(cancelAfter(100*time.Millisecond), 1),
		want: verdict(fault.Canceled, ranks(1), errReason.Error()),
	},
	{
		name: "a deadline that has passed", size: 3, program: program(sumOnce).but(within(0, sumOnce), 1),
		want: want{reason: fault.Aborted, culprits: ranks(1), deadline: true},
	},
}

// The timeouts are scenarios that nothing but a timeout ends.
var timeouts = []scenario{
	{
		name: "one of 8 sleeps", size: 8, program: sequence(sumOnce, program(sumOnce).but(idle, 2)),
		want: verdict(fault.Timeout, ranks(2), "call 2, ", "waiting for rank 2", "alive but late", "its last was call 1, allreduce"),
	},
	{name: "six of 8 sleep", size: 8, program: program(idle).but(sumLong, 3, 6), want: verdict(fault.Timeout, ranks(0, 1, 2, 4, 5, 7), "alive but late")},
	{name: "sleeps on a root that closes", size: 3, program: broadcastFrom(0).but(idle, 1), want: verdict(fault.Timeout, ranks(1))},
	{name: "sleeps on a chain of recvs", size: 3, program: recv(1, 1).but(recv(1, 2), 1).but(idle, 2), want: verdict(fault.Timeout, ranks(2))},
	{name: "sleeps on a long send", size: 2, program: send(8<<20, 1).but(idle, 1), want: verdict(fault.Timeout, ranks(1), "send(")},
	{name: "sleeps in another group", size: 6, program: inHalves(leave, program(sumOnce).but(idle, 1)), want: verdict(fault.Timeout, ranks(3))},
	{
		name: "a context's deadline", size: 4, program: program(sumOnce).but(within(2*time.Second, sumOnce), 0).but(idle, 3),
		want: want{reason: fault.Timeout, culprits: ranks(3), deadline: true},
	},
	{
		name: "a cycle of recvs", size: 5, program: program(sumOnce).but(recv(1, 2), 1).but(recv(1, 4), 2).but(recv(1, 1), 4),
		want: verdict(fault.Deadlock, ranks(1, 2, 4), "cycle", "recv(1 x float32, from 4)"),
	},
	{name: "a cycle of sends", size: 2, program: send(8<<20, 1).but(send(8<<20, 0), 1), want: verdict(fault.Deadlock, ranks(0, 1), "cycle")},
	{name: "a cycle through two groups", size: 4, program: crossedGroups, want: verdict(fault.Deadlock, ranks(0, 2), "cycle")},
}

// crossedGroups has ranks 0 and 2 use their two groups in opposite orders.
func crossedGroups(ctx context.Context, g *allsum.Group) error {
	half, err := g.Split(ctx, g.Rank()%2, 0)
	if err != nil {
		return err
	}
	if g.Rank() == 0 {
		return sumOnce(ctx, half)
	}
	return sumOnce(ctx, g)
}

// The endlessJobs run until the test kills, stops or disconnects a rank.
var endlessJobs = []scenario{
	{name: "allreduce", program: endless(sumLong)},
	{name: "broadcast", program: endless(broadcastFrom(0))},
	{name: "send and recv", program: endless(ring)},
	{name: "split groups", program: inHalves(endless(sumLong), endless(sumLong))},
	{name: "idle", program: endless(idle)},
}

// pingPong is an endless job too. Only ranks 0 and 3 make calls.
var pingPong = scenario{
	name: "ping-pong",
	program: endless(idle).
		but(sequence(send(1, 3), recv(1, 3), endless(sequence(send(1, 3), recv(1, 3)))), 0).
		but(endless(sequence(recv(1, 0), send(1, 0))), 3),
}
