package allsum_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// sumOverLinks says the seconds of one 64 MiB all-reduce.
func sumOverLinks(ctx context.Context, g *allsum.Group, _ []string) error {
	src, dst := make([]int32, 16<<20), make([]int32, 16<<20)
	for i := range src {
		src[i] = int32(i + g.Rank())
	}
	call := allsum.AllReduceInto(dst, src, allsum.Sum)
	err := g.Do(ctx, call, allsum.Barrier())
	began := time.Now()
	err = errors.Join(err, g.Do(ctx, call, call, call, allsum.Barrier()))
	jobtest.Notify(fmt.Sprint("seconds ", time.Since(began).Seconds()/3))
	for i := 0; i < len(dst) && err == nil; i++ {
		err = expect(dst[i:i+1], int32(g.Size()*i+g.Size()*(g.Size()-1)/2))
	}
	return err
}

// overLinks reports how near a 64 MiB all-reduce comes to what so many hosts can
// do, if each sends at a rate. Each must send all but its own share, twice. Of a
// 1514-byte frame, 1448 bytes are data.
func overLinks(b *testing.B, hosts []*netns.Host, count int, bitsPerSecond float64) {
	least := 2 * float64(count-1) / float64(count) * (64 << 20) * 8 / bitsPerSecond
	var total float64
	for b.Loop() {
		ranks := (&jobtest.Job{Program: "links", Size: len(hosts), Hosts: hosts}).StartAll(b)
		total += said(b, ranks[0], "seconds")
		for _, r := range ranks {
			r.Succeeds()
		}
	}
	b.ReportMetric(100*least*float64(b.N)/total, "%of-rate")
	b.ReportMetric(100*least*1514/1448*float64(b.N)/total, "%of-TCP's-most")
}

func BenchmarkShapedLinks(b *testing.B) {
	hosts := jobtest.PlaceRanks(b, 0, 0, 1, 1, 2, 2, 3, 3)
	for i := 0; i < len(hosts); i += 2 {
		hosts[i].Shape(1000)
	}
	overLinks(b, hosts, 4, 1e9)
}

// Each connection gets 250 Mbit/s, and that is the rate reported against.
func BenchmarkShapedConnections(b *testing.B) {
	hosts := jobtest.PlaceRanks(b, 0, 1)
	for i, port := range []string{"sport", "dport"} { // rank 0 dials
		script := "qdisc replace dev eth0 root handle 1: htb\n"
		for class := range 256 {
			script += fmt.Sprintf("class add dev eth0 parent 1: classid 1:%x htb rate 250mbit burst 300k cburst 300k quantum 60000\n", class+1)
			script += fmt.Sprintf("filter add dev eth0 parent 1: prio 1 protocol ip u32 match ip %s %d 0x1fe flowid 1:%x\n", port, 2*class, class+1)
		}
		file := filepath.Join(b.TempDir(), "script")
		if err := os.WriteFile(file, []byte(script), 0o600); err != nil {
			b.Fatal(err)
		}
		hosts[i].Run("tc", "-batch", file)
	}
	overLinks(b, hosts, 2, 250e6)
}
