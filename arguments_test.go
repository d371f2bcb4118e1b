package allsum_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
)

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want %q with %q", err, kind, text)
	}
}

func TestBadArgumentsAreRefusedAndTheGroupGoesOn(t *testing.T) {
	groups := allsumtest.Groups(t, 2)
	g, x, y := groups[0], make([]float32, 8), make([]float32, 8)
	freed, live := alloc[float32](t, g, 8), alloc[float32](t, g, 8)
	staleView := freed.Slice(0, 8)
	if err := freed.Free(); err != nil {
		t.Fatal(err)
	}
	msg, counts := make([]byte, 1, 8), []int{4, 4}
	type calls = []allsum.Call
	for _, c := range []struct {
		text  string
		calls calls
	}{
		{"zero Call", calls{{}}},
		{"op(0)", calls{allsum.AllReduce(x, 0)}},
		{"op(9)", calls{allsum.ReduceScatter(x[:4], y, 9)}},
		{"xor does not work on float32, whose operators are sum, prod, min, max, avg", calls{allsum.AllReduce(x, allsum.Xor)}},
		{"and does not work on float16", calls{allsum.AllReduce([]allsum.Float16{}, allsum.And)}},
		{"sum does not work on bool, whose operators are and, or, xor", calls{allsum.Reduce([]bool{true}, allsum.Sum, 1)}},
		{"max does not work on complex64", calls{allsum.AllReduce([]complex64{1i}, allsum.Max)}},
		{"or does not work on float32", calls{allsum.ReduceScatterV(x[:4], y, counts, allsum.Or)}},
		{"dst has 4 elements, and 3", calls{allsum.ReduceScatterV(x[:4], y, []int{3, 5}, allsum.Sum)}},
		{"src has 8 elements, and 9", calls{allsum.ReduceScatterV(x[:4], y, []int{4, 5}, allsum.Sum)}},
		{"overlap in part", calls{allsum.ReduceScatterV(x[5:], x, []int{3, 5}, allsum.Sum)}},
		{"dst holds uint16 and src holds float16", calls{allsum.AllReduceInto(allsum.RawOf([]uint16{0}), allsum.RawOf([]allsum.Float16{{}}), allsum.Sum)}},
		{"no rank 2 in a group of 2", calls{allsum.Broadcast(x, 2)}},
		{"no rank -1", calls{allsum.Send(x, -1)}},
		{"no rank", calls{allsum.Recv(x, math.MinInt)}},
		{"no rank", calls{allsum.Reduce(x, allsum.Sum, 1<<48)}},
		{"dst has 7 elements, and 8", calls{allsum.AllReduceInto(x[:7], y, allsum.Sum)}},
		{"dst has 8 elements, and 16", calls{allsum.AllGather(x, y)}},
		{"src has 8 elements, and 6", calls{allsum.Scatter(x[:3], y, 0)}},
		{"cannot share equally", calls{allsum.AllToAll(x[:7], y[:7])}},
		{"counts has 0 entries for 2 ranks", calls{allsum.GatherV(x, y, nil, 0)}},
		{"counts[1] is -1", calls{allsum.AllGatherV(x, y, []int{8, -1})}},
		{"counts[1] is 9223372036854775807", calls{allsum.ScatterV(x, y, []int{8, math.MaxInt}, 0)}},
		{"sends itself 3 elements and expects 4", calls{allsum.AllToAllV(x, y, []int{4, 4}, []int{3, 5})}},
		{"overlap in part", calls{allsum.AllReduceInto(x[:4], x[1:5], allsum.Sum)}},
		{"overlap in part", calls{allsum.AllGather(x, x[4:])}},
		{"overlap in part", calls{allsum.AllReduceInto(live.Slice(0, 4).Raw(), allsum.RawOf(live.Host()[2:6]), allsum.Sum)}},
		{"cannot work in place", calls{allsum.AllToAll(x, x)}},
		{"dst holds float32 and src holds int32", calls{allsum.BroadcastInto(allsum.RawOf(x), allsum.RawOf(make([]int32, 8)), 0)}},
		{"freed", calls{allsum.AllReduce(live, allsum.Sum), allsum.AllReduceInto(live, freed, allsum.Sum)}},
		{"freed", calls{allsum.Broadcast(staleView, 0)}},
		{"nil Array", calls{allsum.Broadcast((*allsum.Array[int])(nil), 0)}},
		{"zero Raw", calls{allsum.Broadcast(allsum.Raw{}, 0)}},
		{"out of range", calls{allsum.Broadcast(live.Slice(2, 9), 0)}},
		{"pointer is nil", calls{allsum.BroadcastBytes(nil, 0)}},
		{"pointer is nil", calls{allsum.AllGatherBytes(nil, nil)}},
		{"one writes memory", calls{allsum.Send(live, 1), allsum.Recv(live, 1)}},
		{"one writes memory", calls{allsum.AllReduce(x, allsum.Sum), allsum.Send(x, 1)}},
		{"one writes memory", calls{allsum.Send(msg[:8], 1), allsum.BroadcastBytes(&msg, 1)}},
		{"one writes memory", calls{allsum.Recv(msg, 1), allsum.BroadcastBytes(&msg, 0)}},
		{"writes the counts", calls{allsum.AllToAll(counts, []int{4, 4}), allsum.AllToAllV(x, y, counts, []int{4, 4})}},
		{"writes the counts", calls{allsum.Recv(counts, 1), allsum.AllGatherV(x, y[:4], counts)}},
		{"no like recv", calls{allsum.Send(x, 0), allsum.Recv(y[:7], 0)}},
		{"no send", calls{allsum.Recv(x, 0)}},
	} {
		wantError(t, g.Do(t.Context(), c.calls...), allsum.ErrArgument, c.text)
		wantError(t, g.Start(t.Context(), c.calls...).Wait(), allsum.ErrArgument, c.text)
	}

	var noContext context.Context
	wantError(t, g.Do(noContext), allsum.ErrArgument, "context is nil")

	// What is ignored may be anything.
	x[0], y[0] = 1, 2
	root := g.Start(t.Context(), allsum.Gather(x[:2], x[:1], 0))
	if err := errors.Join(groups[1].Do(t.Context(), allsum.Gather(nil, y[:1], 0)), root.Wait(), expect(x[:2], 1, 2), live.Free()); err != nil {
		t.Error(err)
	}
}

func TestMisuseOfArrays(t *testing.T) {
	groups := allsumtest.Groups(t, 2)
	g := groups[0]
	_, err := allsum.Alloc[int](g, -1)
	wantError(t, err, allsum.ErrArgument, "-1")
	if _, err := allsum.Alloc[float64](g, 1<<50); err == nil || !strings.Contains(err.Error(), "more memory") {
		t.Errorf("Alloc of 8 PiB: %v", err)
	}

	a := alloc[int](t, g, 4)
	wantError(t, a.CopyFrom(make([]int, 3)), allsum.ErrArgument, "3 elements")
	wantError(t, a.Slice(3, 2).CopyTo(nil), allsum.ErrArgument, "out of range")
	wantError(t, a.Slice(0, 2).Free(), allsum.ErrArgument, "view")
	w := g.Start(t.Context(), allsum.AllReduce(a, allsum.Sum))
	wantError(t, a.Free(), allsum.ErrArgument, "still using")
	if err := errors.Join(groups[1].Do(t.Context(), allsum.AllReduce(make([]int, 4), allsum.Sum)), w.Wait(), a.Free()); err != nil {
		t.Fatal(err)
	}
	wantError(t, a.Free(), allsum.ErrArgument, "freed")
	wantError(t, a.CopyTo(make([]int, 4)), allsum.ErrArgument, "freed")
	if a.Host() != nil {
		t.Error("a freed Array still shows its memory")
	}
}

func TestSecondIssuerIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups, first := allsumtest.Groups(t, 2), make(chan error)
		go func() { first <- groups[0].Do(t.Context(), allsum.Barrier()) }()
		time.Sleep(time.Second)
		wantError(t, groups[0].Do(t.Context(), allsum.Barrier()), allsum.ErrArgument, "another goroutine")
		if err := errors.Join(groups[1].Do(t.Context(), allsum.Barrier()), <-first); err != nil {
			t.Error(err)
		}
	})
}

func TestBadConfig(t *testing.T) {
	for text, cfg := range map[string]allsum.Config{
		"world size of 0":         {},
		"no rank 4 in a world of": {Rank: 4, Size: 4},
		"local rank -1":           {Size: 1, LocalRank: -1},
		`"udp"`:                   {Size: 1, Transport: "udp"},
		"70000":                   {Size: 2, Addr: "127.0.0.1:70000"},
		`"=nosuch0"`:              {Size: 2, Interface: "=nosuch0"},
		"gpu.Open":                {Size: 1, Device: new(allsum.Device)},
	} {
		_, err := allsum.Join(t.Context(), cfg)
		wantError(t, err, allsum.ErrConfig, text)
	}
}

func TestFromEnv(t *testing.T) {
	good := map[string]string{
		"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1", "MASTER_ADDR": "::1", "MASTER_PORT": "1234",
		"ALLSUM_TRANSPORT": "tcp", "ALLSUM_INTERFACE": "^docker", "ALLSUM_TIMEOUT": "2m", "ALLSUM_SILENCE": "0.5",
	}
	for name, value := range good {
		t.Setenv(name, value)
	}
	want := allsum.Config{
		Rank: 3, Size: 4, LocalRank: 1, Addr: "[::1]:1234", Transport: "tcp", Interface: "^docker", Timeout: 2 * time.Minute, Silence: time.Second / 2,
	}
	if got, err := allsum.FromEnv(); got != want || err != nil {
		t.Errorf("FromEnv = %+v, %v", got, err)
	}
	for name := range good {
		if name != "MASTER_ADDR" && name != "ALLSUM_INTERFACE" {
			t.Setenv(name, "junk")
			_, err := allsum.FromEnv()
			wantError(t, err, allsum.ErrConfig, name)
			wantError(t, err, allsum.ErrConfig, "junk")
			t.Setenv(name, good[name])
		}
	}
}
