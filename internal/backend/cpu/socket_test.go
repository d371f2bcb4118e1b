package cpu

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"testing"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

type contextWatch struct{ ctx context.Context }

func (w contextWatch) Err() error       { return w.ctx.Err() }
func (contextWatch) Blocked(_, _ []int) {}
func (contextWatch) Next(uint64)        {}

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
	const tag, body = 77, "hello"
	words := func(values ...uint64) (out []byte) {
		for _, v := range values {
			out = binary.LittleEndian.AppendUint64(out, v)
		}
		return out
	}
	heads := map[bool][]byte{false: words(tag, uint64(len(body))), true: words(uint64(len(body))<<8 | uint64(elem.Uint8)<<1)}
	for pairwise, head := range heads {
		f.Add(pairwise, append(head, body...))
		f.Add(pairwise, append(head, body[:2]...))
		f.Add(pairwise, words(tag, 1<<62, 0))
		f.Add(pairwise, words(1<<64-1, 0, 0))
	}
	var group uint64
	f.Fuzz(func(t *testing.T, pairwise bool, sent []byte) {
		group++
		got := make([]byte, len(body))
		call := coll.Call{Signature: coll.Signature{Kind: coll.Broadcast}, Dst: coll.BufOf(got, elem.Uint8), Digest: tag}
		route := mesh.Route{Peer: 1, Channel: mesh.Collective, Group: coll.Mix(group, 0)}
		if pairwise {
			call.Kind, route.Channel, route.Group = coll.Recv, mesh.PointToPoint, group
		}
		b, err := New(Config{Rank: 1, Group: group, Members: []int{0, 1}, Hosts: []int{0, 1}, Sharing: []int{0, 1}, Mesh: ends[1]})
		if err = errors.Join(err, call.Prepare(1, 2)); err != nil {
			t.Fatal(err)
		}
		defer b.Abort()
		conn, err := ends[0].Dial(t.Context(), route)
		if err != nil {
			t.Fatal(err)
		}
		_, err = conn.Write(sent[:min(len(sent), 1024)])
		if err = errors.Join(err, conn.Close()); err != nil {
			t.Fatal(err)
		}
		err = b.Run(contextWatch{t.Context()}, []coll.Call{call})
		rest, headed := bytes.CutPrefix(sent, heads[pairwise])
		if headed && len(rest) >= len(got) {
			if err != nil || !bytes.HasPrefix(rest, got) {
				t.Fatalf("got %q (%v) of %q", got, err, rest)
			}
		} else if blamed, ok := errors.AsType[*coll.PeerError](err); !ok || blamed.Peer != 0 {
			t.Fatalf("Run = %v, want rank 0 to be blamed", err)
		}
	})
}
