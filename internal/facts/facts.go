// Package facts collects what a host says of itself, without root. It judges
// nothing. Its types are part of the report's JSON form.
package facts

import "net/netip"

// A Host is all that is known of one host.
type Host struct {
	Name       string            `json:"name"`
	Interfaces []Interface       `json:"interfaces"` // in the kernel's order, loopback too
	Routes     []Route           `json:"routes"`     // of the main table, in the kernel's order
	Settings   map[string]string `json:"settings"`   // NCCL_*, GLOO_* and the like
}

// An Interface is a network interface.
type Interface struct {
	Name  string         `json:"name"`
	Up    bool           `json:"up"` // and it has a carrier
	Addrs []netip.Prefix `json:"addresses"`
	MTU   int            `json:"mtu"`
	Mbit  int            `json:"rated_mbit_per_s"` // 0 if unknown, or made up as a veth's is
}

// A Route says by which interface packets leave for some addresses.
type Route struct {
	To        netip.Prefix `json:"to"`
	Via       netip.Addr   `json:"via,omitzero"`
	Interface string       `json:"interface"`
	Metric    int          `json:"metric"`
}
