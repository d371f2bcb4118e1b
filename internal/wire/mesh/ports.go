package mesh

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"syscall"
)

// Ports is a range of ports. The zero value leaves the choice to the system.
type Ports struct{ First, Last uint16 }

func (p Ports) String() string {
	if p.First == 0 {
		return ""
	}
	return fmt.Sprintf("%d-%d", p.First, p.Last)
}

// Count returns the number of ports in the range.
func (p Ports) Count() int { return int(p.Last) - int(p.First) + 1 }

// KernelPorts returns the range from which the kernel picks a port for a listener, and
// for this end of each connection that it opens. It is zero if that is not known.
func KernelPorts() (p Ports) {
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range") // it also holds for IPv6
	if _, err := fmt.Sscan(string(text), &p.First, &p.Last); err != nil {
		return Ports{}
	}
	return p
}

// ErrNoLocalPort says that this host, not a peer, has no port left for a socket.
var ErrNoLocalPort = errors.New("no local port is free")

// MorePorts returns the fix for ErrNoLocalPort on a host whose kernel has some range.
func MorePorts(kernel Ports) string {
	usual := Ports{32768, 60999} // the kernel's default
	if kernel.Count() >= usual.Count() {
		return "reserve fewer ports (see `sysctl net.ipv4.ip_local_reserved_ports`), or end the programs that hold them (see `ss -tanp`)"
	}
	return fmt.Sprintf("widen the range, as by `sysctl -w net.ipv4.ip_local_port_range='%d %d'`", usual.First, usual.Last)
}

func localPortError() error {
	kernel := KernelPorts()
	return fmt.Errorf("%w in ip_local_port_range %v; %s", ErrNoLocalPort, kernel, MorePorts(kernel))
}

// ExplainDialError returns an ErrNoLocalPort in place of a dial's error, if that is the cause.
func ExplainDialError(err error) error {
	op, ok := errors.AsType[*net.OpError](err)
	if !ok || op.Addr == nil || !errors.Is(err, syscall.EADDRNOTAVAIL) {
		return err
	}
	// A host without an address to send from gives the same error, but also for UDP.
	// No packet leaves.
	conn, udpErr := net.Dial("udp", op.Addr.String())
	if udpErr == nil {
		conn.Close()
	} else if errors.Is(udpErr, syscall.EADDRNOTAVAIL) {
		return err
	}
	return localPortError()
}

// ListenTCP listens at a free port of a range, on loopback alone or on every interface.
func ListenTCP(loopback bool, ports Ports) (*net.TCPListener, error) {
	host := ""
	if loopback {
		host = "127.0.0.1"
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false) // Multipath TCP hides the socket options that the data path uses
	n := ports.Count()
	start := rand.IntN(n)
	// Two processes that bind one port at the same moment can both fail to listen, so
	// each port is tried twice.
	for try := range 2 * n {
		port := int(ports.First) + (start+try)%n
		ln, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err == nil {
			return ln.(*net.TCPListener), nil
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return nil, err
		}
		if ports.First == 0 {
			return nil, localPortError()
		}
	}
	return nil, fmt.Errorf("all of ports %v are taken; widen ALLSUM_PORTS", ports)
}
