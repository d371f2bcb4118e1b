// Package ipc lets ranks that share a GPU reach each other's memory, and
// turns their collectives into tasks for one kernel.
//
// Memory is lent and recalled on Unix sockets, beside the groups' traffic and by
// goroutines of this package. So a rank can free a block at any time, in a call
// or not, and never frees one that another process still maps.
package ipc

import (
	"bufio"
	"encoding/json"
	"net"
	"sync"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

// A message is a borrower's request or a lender's answer, if it has a number.
// Without one it is a lender's recall, or a borrower's word that it has complied.
type message struct {
	Number uint64
	Block  uint64
	Pass   string // in a request

	// In an answer:
	Trouble string
	Addr    uintptr // in the lender's process
	Size    int
	Handle  driver.Handle
	Local   bool // in a request too: both ends are in one process, and need no handle
}

// A wire is one end of the connection between a borrower and a lender.
type wire struct {
	conn *net.UnixConn
	mu   sync.Mutex
}

// send drops a message that cannot leave: whoever reads the wire sees it break.
func (w *wire) send(m message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = json.NewEncoder(w.conn).Encode(m)
}

// receive calls f for each message, until the wire breaks, or brings a line that is
// no message or is longer than bufio.MaxScanTokenSize.
func (w *wire) receive(f func(message)) {
	for lines := bufio.NewScanner(w.conn); lines.Scan(); {
		var m message
		if json.Unmarshal(lines.Bytes(), &m) != nil {
			return
		}
		f(m)
	}
}
