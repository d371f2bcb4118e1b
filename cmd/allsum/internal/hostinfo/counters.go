package hostinfo

import (
	"context"
	"os"
	"path"
	"strconv"
)

// The files that count errors, under an interface's or a port's directory.
var (
	interfaceCounters = []string{
		"statistics/rx_errors", "statistics/tx_errors", "statistics/rx_crc_errors", "statistics/rx_length_errors", "carrier_down_count",
	}
	portCounters = []string{
		"counters/symbol_error", "counters/link_downed", "counters/link_error_recovery", "counters/port_rcv_errors",
		"counters/local_link_integrity_errors", "counters/excessive_buffer_overrun_errors", "counters/port_xmit_discards",
		"hw_counters/local_ack_timeout_err", "hw_counters/packet_seq_err",
	}
)

// CountersNow returns the present values of what is in [Host.Counters]. If a device
// does not answer, it notes that in h, and returns nil.
func (h *Host) CountersNow() Counters {
	counters, ok := within(context.Background(), machine{root: os.DirFS("/")}.counters)
	if !ok {
		h.skip("error counters at the end of the check", noAnswer)
	}
	return counters
}

// counters reads the RDMA ports, and the interfaces that have a device. Others are left
// out, since a veth has no cable, and a bond repeats the counts of its members.
func (m machine) counters() Counters {
	all := Counters{}
	read := func(device, dir string, files []string) {
		for _, file := range files {
			n, err := strconv.ParseUint(m.text(dir+file), 10, 64)
			if err != nil { // the file is absent, or says "N/A (no PMA)"
				continue
			}
			if all[device] == nil {
				all[device] = map[string]uint64{}
			}
			if n > 0 {
				all[device][path.Base(file)] = n
			}
		}
	}
	for _, name := range m.list("sys/class/net") {
		if dir := "sys/class/net/" + name + "/"; m.exists(dir + "device") {
			read(name, dir, interfaceCounters)
		}
	}
	m.eachPort(func(p Port, dir string) { read(p.Name(), dir, portCounters) })
	return all
}
