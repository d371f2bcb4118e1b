package allsum_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// A backlog is many messages from rank 1 to rank 0, each with a tag of its own.
type backlog struct {
	name       string
	from       int  // as the receives give it
	reversed   bool // the last receive is served first
	sendsFirst bool // all sends are posted before any receive, not the other way around
}

// BenchmarkPostedReceives times from the first of many posted calls until all are done.
// If that takes linear time, ns/message does not grow with their number.
func BenchmarkPostedReceives(b *testing.B) {
	for _, transport := range []string{"auto", "tcp"} {
		groups := joinPair(b, transport)
		for _, c := range []backlog{
			{name: "in-order", from: 1},
			{name: "reversed", from: 1, reversed: true},
			{name: "any-rank", from: allsum.AnyRank, reversed: true},
			{name: "sends-first", from: 1, reversed: true, sendsFirst: true},
		} {
			for _, n := range []int{1000, 10_000, 100_000} {
				b.Run(fmt.Sprintf("transport=%s/%s/messages=%d", transport, c.name, n), func(b *testing.B) {
					for b.Loop() {
						err := onBothRanks(func(rank int) error { return c.transfer(b.Context(), groups[rank], n) })
						if err != nil {
							b.Fatal(err)
						}
					}
					b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/message")
				})
			}
		}
	}
}

// transfer is one rank's part in n messages, each of which holds its tag.
func (c backlog) transfer(ctx context.Context, g *allsum.Group, n int) error {
	sends := g.Rank() == 1
	tags, data := lists.UpTo(n), make([]int, n)
	if sends {
		copy(data, tags)
		if c.reversed {
			slices.Reverse(tags)
		}
	}
	var works []allsum.Work
	for _, myTurn := range []bool{sends == c.sendsFirst, sends != c.sendsFirst} {
		for i := 0; myTurn && i < n; i++ {
			tag := tags[i]
			call := allsum.Recv(data[tag:tag+1], c.from)
			if sends {
				call = allsum.Send(data[tag:tag+1], 0)
			}
			works = append(works, g.Post(ctx, call.Tagged(tag)))
		}
		if err := g.Do(ctx, allsum.Barrier()); err != nil {
			return err
		}
	}
	for _, w := range works {
		if err := w.Wait(); err != nil {
			return err
		}
	}
	return expect(data, lists.UpTo(n)...)
}

// joinPair returns the groups of two ranks in this process.
func joinPair(b *testing.B, transport string) []*allsum.Group {
	groups := make([]*allsum.Group, 2)
	addr := jobtest.FreeAddr(b)
	err := onBothRanks(func(rank int) (err error) {
		groups[rank], err = allsum.Join(b.Context(), allsum.Config{Rank: rank, Size: 2, Addr: addr, Transport: transport})
		return err
	})
	b.Cleanup(func() {
		if err := onBothRanks(func(rank int) error { return groups[rank].Close() }); err != nil {
			b.Error(err)
		}
	})
	if err != nil {
		b.Fatal(err)
	}
	return groups
}

func onBothRanks(f func(rank int) error) error {
	second := make(chan error, 1)
	go func() { second <- f(1) }()
	return errors.Join(f(0), <-second)
}
