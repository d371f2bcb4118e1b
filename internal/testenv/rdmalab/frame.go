package rdmalab

import (
	"encoding/binary"
	"net/netip"
)

// A frame is an Ethernet frame without a VLAN tag or a checksum.
type frame []byte

const (
	ethernetHeader = 14 // bytes

	typeIPv4 = 0x0800
	typeARP  = 0x0806
	typeIPv6 = 0x86dd

	protocolUDP = 17
	roceUDPPort = 4791
)

func (f frame) destinationMAC() [6]byte { return [6]byte(f) }
func (f frame) sourceMAC() [6]byte      { return [6]byte(f[6:]) }

// packet returns what the frame carries, if that has this type and at least this size.
func (f frame) packet(etherType uint16, size int) []byte {
	if len(f) < ethernetHeader+size || binary.BigEndian.Uint16(f[12:]) != etherType {
		return nil
	}
	return f[ethernetHeader:]
}

// sourceIPv4 returns the sender of an IPv4 or ARP packet, and the zero address for any other.
func (f frame) sourceIPv4() netip.Addr {
	if ip := f.packet(typeIPv4, 20); ip != nil {
		return netip.AddrFrom4([4]byte(ip[12:]))
	}
	if arp := f.packet(typeARP, 28); arp != nil {
		return netip.AddrFrom4([4]byte(arp[14:]))
	}
	return netip.Addr{}
}

// isRoCE relies on RoCE v2 having no IP options or extension headers.
func (f frame) isRoCE() bool {
	if ip := f.packet(typeIPv4, 28); ip != nil {
		return ip[9] == protocolUDP && binary.BigEndian.Uint16(ip[22:]) == roceUDPPort
	}
	if ip := f.packet(typeIPv6, 48); ip != nil {
		return ip[6] == protocolUDP && binary.BigEndian.Uint16(ip[42:]) == roceUDPPort
	}
	return false
}
