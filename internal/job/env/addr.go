package env

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

const (
	defaultHost = "127.0.0.1"
	defaultPort = 29500
	maxHostLen  = 253 // as in DNS
)

// An AddrError says which argument of Addr is at fault, so that the caller can
// name the flag or variable that it came from.
type AddrError struct {
	InPort bool   // the port is at fault, and not the host
	Value  string // that argument, as given
	Reason string // what is wrong with it
}

func (e *AddrError) Error() string {
	part := "host"
	if e.InPort {
		part = "port"
	}
	return fmt.Sprintf("%s %q: %s", part, e.Value, e.Reason)
}

// Addr joins a host and a port, as people and tools write them, into host:port.
//
// The host is a name or an IP address (IPv6 with or without brackets), perhaps
// with "tcp://" before it and a port after it. The port is a number, or a whole
// address of which only the port counts, as Kubernetes writes for a Service. An
// empty host is 127.0.0.1; an empty port is the one in the host, or else 29500.
// Any error is an *AddrError.
func Addr(host, port string) (string, error) { return joinAddr(host, port, defaultPort) }

// joinAddr is Addr with a choice of the port to use if neither value has one.
func joinAddr(host, port string, fallback int) (string, error) {
	name, inHost, err := splitAddr(host)
	if err != nil {
		return "", &AddrError{Value: host, Reason: err.Error()}
	}
	number, err := portOf(port)
	if err == nil && number != 0 && inHost != 0 && number != inHost {
		err = fmt.Errorf("contradicts the port in %q", host)
	}
	if err != nil {
		return "", &AddrError{InPort: true, Value: port, Reason: err.Error()}
	}
	return net.JoinHostPort(cmp.Or(name, defaultHost), strconv.Itoa(cmp.Or(number, inHost, fallback))), nil
}

var errPort = errors.New("a port is a number from 1 to 65535")

// portOf returns the port in a number or an address, and 0 for an empty string.
func portOf(s string) (int, error) {
	s = strings.TrimSpace(s)
	if s == "" {
		return 0, nil
	}
	if !strings.Contains(s, ":") {
		return parsePort(s)
	}
	_, port, err := splitAddr(s)
	if err == nil && port == 0 {
		err = errPort
	}
	return port, err
}

func parsePort(s string) (int, error) {
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil || n == 0 {
		return 0, errPort
	}
	return int(n), nil
}

// splitAddr returns a host without brackets, or "", and a port, or 0.
func splitAddr(s string) (host string, port int, err error) {
	s = strings.TrimSpace(s)
	if scheme, rest, ok := strings.Cut(s, "://"); ok {
		if !strings.EqualFold(scheme, "tcp") {
			return "", 0, errors.New("the only scheme is tcp://")
		}
		s = strings.TrimSuffix(rest, "/")
	}
	if host, ok := parseHost(s); ok {
		return host, 0, nil
	}
	if colon := strings.LastIndexByte(s, ':'); colon >= 0 {
		if host, ok := parseHost(s[:colon]); ok {
			port, err = parsePort(s[colon+1:])
			return host, port, err
		}
	}
	return "", 0, errors.New("not a host name or an IP address")
}

// parseHost accepts a name, an IP address, an IP address in brackets, or nothing.
func parseHost(s string) (host string, ok bool) {
	bare := s
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		bare = s[1 : len(s)-1]
	}
	if ip, err := netip.ParseAddr(bare); err == nil {
		return bare, isName(ip.Zone())
	}
	return s, isName(s)
}

func isName(s string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
	return len(s) <= maxHostLen && !strings.HasPrefix(s, "-") && strings.Trim(s, allowed) == ""
}
