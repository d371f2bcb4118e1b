package cpu

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"testing"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

type contextWatchdog struct{ ctx context.Context }

func (w contextWatchdog) Err() error { return w.ctx.Err() }
func (contextWatchdog) Next(uint64)  {}

// A lonelyJob has no monitor, so an error is its own verdict.
type lonelyJob struct{}

func (lonelyJob) Verdict() error                          { return nil }
func (lonelyJob) Fail(_ context.Context, err error) error { return err }

// Whatever rank 0 puts on the wire before it hangs up, rank 1 gets either exactly the
// message that it expects, or an error that names rank 0.
func FuzzWire(f *testing.F) {
	var ends [2]*mesh.Endpoint
	for rank := range ends {
		end, err := mesh.Listen(true, mesh.Ports{})
		if err != nil {
			f.Fatal(err)
		}
		f.Cleanup(end.Close)
		ends[rank] = end
	}
	for rank, end := range ends {
		end.Serve(auth.FromToken("fuzz"), rank, 2, func(peer int) []netip.AddrPort {
			return []netip.AddrPort{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), ends[peer].Port())}
		})
	}
	const digest, body = 77, "hello"
	words := func(values ...uint64) (out []byte) {
		for _, v := range values {
			out = binary.LittleEndian.AppendUint64(out, v)
		}
		return out
	}
	headers := map[bool][]byte{
		false: words(digest, uint64(len(body))),
		true:  words(uint64(len(body))<<8|uint64(elem.Uint8)<<1, 1<<32),
	}
	for p2p, header := range headers {
		f.Add(p2p, append(header, body...))
		f.Add(p2p, append(header, body[:2]...))
		f.Add(p2p, words(digest, 1<<62, 0))
		f.Add(p2p, words(1<<64-1, 0, 0))
	}
	offer := words(uint64(len(body))<<8|uint64(elem.Uint8)<<1, 2<<32, 0, 0)
	f.Add(true, slices.Concat(offer, words(0, 3<<32|1), []byte(body)))
	f.Add(true, slices.Concat(offer, words(0, 3<<32|2), []byte(body)))
	f.Add(true, slices.Concat(words(1<<8|uint64(elem.Uint8)<<1, 1<<32|7), []byte{0}, headers[true], []byte(body)))
	var group uint64
	f.Fuzz(func(t *testing.T, p2p bool, sent []byte) {
		group++
		got := make([]byte, len(body))
		call := coll.Call{Signature: coll.Signature{Kind: coll.Broadcast}, Dst: coll.BufOf(got, elem.Uint8), Digest: digest}
		route := mesh.Route{Peer: 1, Channel: mesh.Collective, Group: coll.Mix(group, 0)}
		if p2p {
			call.Kind = coll.Recv
			route = mesh.Route{Peer: 1, Channel: mesh.PointToPoint, Group: group}
		}
		b, err := New(Config{Rank: 1, Group: group, Members: []int{0, 1}, Hosts: []int{0, 1}, Sharing: []int{0, 1}, Mesh: ends[1], Job: lonelyJob{}})
		if err := errors.Join(err, call.Prepare(1, 2)); err != nil {
			t.Fatal(err)
		}
		defer b.Abort()
		conn, err := ends[0].Dial(t.Context(), route)
		if err != nil {
			t.Fatal(err)
		}
		_, err = conn.Write(sent[:min(len(sent), 1024)])
		if err := errors.Join(err, conn.Close()); err != nil {
			t.Fatal(err)
		}
		err = b.Run(contextWatchdog{t.Context()}, []coll.Call{call})
		rest, hasHeader := bytes.CutPrefix(sent, headers[p2p])
		if hasHeader && len(rest) >= len(got) {
			if err != nil || !bytes.HasPrefix(rest, got) {
				t.Fatalf("got %q (%v) of %q", got, err, rest)
			}
		} else if err == nil && p2p { // it was offered, or came after others
			if !bytes.Contains(sent, headers[true][:8]) || !bytes.Contains(sent, got) {
				t.Fatalf("got %q of %q", got, sent)
			}
		} else if blamed, ok := errors.AsType[*coll.PeerError](err); !ok || blamed.Peer != 0 {
			t.Fatalf("Run = %v, want rank 0 to be blamed", err)
		}
	})
}
