package tcp

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/coll"
)

func TestLastReceiptArrivesThroughAFullSocket(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, fd := range fds {
		defer unix.Close(fd)
		if err := unix.SetNonblock(fd, true); err != nil {
			t.Fatal(err)
		}
	}
	receiver := &Pipe{in: &Socket{local: New(nil), fd: fds[0]}}
	sender := &Pipe{out: &Socket{local: New(nil), fd: fds[1]}, receipts: make([]byte, 0, 5*receiptSize/2)}

	last := coll.Receipt{Bytes: 1, Wanted: 2, OnNCCL: 3}
	for receiver.SendReceipt(last) {
		last.Accepted++
		if last.Accepted > 1e6 {
			t.Fatal("the socket never filled up")
		}
	}
	last.Accepted++
	var got coll.Receipt
	for i, sent := 0, false; i < 1e6 && got != last && err == nil; i++ {
		sent = sent || receiver.SendReceipt(last)
		got, err = sender.Receipt()
	}
	if got != last {
		t.Errorf("got %+v (%v), want %+v", got, err, last)
	}
}
