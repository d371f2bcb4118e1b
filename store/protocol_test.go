package store

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"
)

func TestALengthAloneTakesLittleMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := readRequest(bufio.NewReader(bytes.NewReader(unhex(t, "0b 0000020000000000"+keyHex+"0000800000000000 00"))), nil)
	runtime.ReadMemStats(&after)
	wantErr(t, err, io.ErrUnexpectedEOF)
	if taken := after.TotalAlloc - before.TotalAlloc; taken > 1<<20 {
		t.Errorf("took %d bytes", taken)
	}
}

func TestRequestLimit(t *testing.T) {
	entry := appendBlob(appendBlob(nil, "k"), make([]byte, MaxValueLen))
	parts := []io.Reader{bytes.NewReader(unhex(t, "0b 0900000000000000"))}
	for range 9 {
		parts = append(parts, bytes.NewReader(entry))
	}
	_, err := readRequest(bufio.NewReader(io.MultiReader(parts...)), nil)
	wantErr(t, err, ErrTooLarge)
}

// FuzzRequests feeds a stream to the server's parser and table. What parses must
// encode to the same bytes, and the table must count its bytes correctly.
func FuzzRequests(f *testing.F) {
	var all []byte
	for op, l := range layouts {
		r := request{op: opcode(op), number: 2, word: magic}
		if l.key {
			r.keys, r.values = []string{"/k"}, [][]byte{[]byte("1"), []byte("2")}[:l.values]
		}
		f.Add(encode(r, r))
		all = append(all, encode(r)...)
	}
	f.Add(all)
	f.Fuzz(func(t *testing.T, stream []byte) {
		const room = 2048
		table, s := newTable(room), &session{onWake: func() {}}
		in := bufio.NewReader(bytes.NewReader(stream))
		for {
			r, err := readRequest(in, nil)
			if err != nil {
				break
			}
			check(t, r.checkLimits())
			var same bool
			stream, same = bytes.CutPrefix(stream, encode(r))
			if !same {
				t.Fatalf("%+v is not what %x starts with", r, stream)
			}
			_ = table.apply(s, r) // after a refusal too, the table serves others
		}
		s.stopWaiting()
		used := 0
		for key, value := range table.values {
			used += cost(key, value)
		}
		for key, queue := range table.queues {
			for _, value := range queue {
				used += cost(key, value)
			}
		}
		if used > room || used+table.room != room || len(table.awaited)+len(table.barriers) > 0 {
			t.Fatalf("%d bytes are in use in %+v", used, table)
		}
	})
}

// A recording is a server that sends the same bytes, whatever it is asked.
type recording struct {
	net.Conn
	replies io.Reader
}

func (r recording) Read(b []byte) (int, error)  { return r.replies.Read(b) }
func (r recording) Write(b []byte) (int, error) { return len(b), nil }

// FuzzReplies checks that any reply gives a result or breaks the client for good.
func FuzzReplies(f *testing.F) {
	const operations = 10
	one := appendNumber(nil, 1)
	for op := range byte(operations) {
		f.Add(op, appendBlob(one, "/k"))
		f.Add(op, appendBlob(appendBlob([]byte{0}, "v"), "w"))
		f.Add(op, []byte(strings.Repeat("\xff", 20)))
	}
	f.Fuzz(func(t *testing.T, op byte, replies []byte) {
		conn, _ := net.Pipe()
		ctx, c := t.Context(), newClient(recording{conn, bytes.NewReader(replies)})
		defer c.Close()
		var err error
		n := 0
		switch op % operations {
		case 0:
			_, err = c.MultiGet(ctx, "a", "b")
		case 1:
			_, err = c.CompareSet(ctx, "k", nil, nil)
		case 2:
			_, err = c.Check(ctx, "k")
		case 3:
			_, err = c.ListKeys(ctx)
		case 4:
			_, _, err = c.QueuePop(ctx, "k")
		case 5:
			n, err = c.QueueLen(ctx, "k")
		case 6:
			err = c.Barrier(ctx, "k", 2)
		case 7:
			err = c.Ping(ctx)
		case 8:
			_, err = c.Get(ctx, "k")
		case 9:
			if c.handshake() == nil && !bytes.Contains(replies, []byte("allsum")) {
				t.Fatal("took it for a store")
			}
		}
		if n < 0 || err != nil && (!errors.Is(err, ErrBroken) || !errors.Is(c.Set(ctx, "k", nil), ErrBroken)) {
			t.Fatalf("got %d, %v", n, err)
		}
	})
}
