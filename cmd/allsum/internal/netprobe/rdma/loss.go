package rdma

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// nakCounters are the drivers' names for how often a port had to send again, because a peer missed a packet.
var nakCounters = []string{"packet_seq_err", "seq_err_naks_rcvd", "completer_retry_err"} // mlx5, bnxt_re, rxe

// naks reads that count, if the driver has it. It is for all users of the port.
func (p PortName) naks() (count int, known bool) {
	for _, name := range nakCounters {
		text, _ := os.ReadFile(fmt.Sprintf("/sys/class/infiniband/%s/ports/%d/hw_counters/%s", p.Device, p.Number, name))
		if count, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			return count, true
		}
	}
	return 0, false
}

// countLosses makes writes of one packet each, with so few in flight that they fill no queue.
// It sends none if the driver does not count.
func (e *end) countLosses() (sent, lost int, err error) {
	const (
		packets, window = 1000, 16
		maxTime         = 750 * time.Millisecond
		counterLifespan = 15 * time.Millisecond // the kernel keeps a value for 10 ms
	)
	time.Sleep(counterLifespan)
	before, known := e.name.naks()
	if !known {
		return 0, 0, nil
	}
	inFlight := 0
	for began := time.Now(); ; {
		for ; inFlight < window && sent < packets && time.Since(began) < maxTime; sent++ {
			if err := e.qp.PostWrite(e.peer.Inbox, e.region, min(e.peer.MTU, 1024), 0); err != nil {
				return 0, 0, err
			}
			inFlight++
		}
		if inFlight == 0 {
			break
		}
		err := e.await(runtime.Gosched, func(written int) bool {
			inFlight -= written
			return written > 0
		})
		if err != nil {
			return 0, 0, err
		}
	}
	time.Sleep(counterLifespan)
	after, _ := e.name.naks()
	return sent, min(max(after-before, 0), sent), nil
}
