package mesh

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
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

// ListenTCP listens at a free port of a range, on loopback alone or on every interface.
func ListenTCP(loopback bool, ports Ports) (*net.TCPListener, error) {
	host := ""
	if loopback {
		host = "127.0.0.1"
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false) // Multipath TCP hides the socket options that the data path uses
	n := int(ports.Last-ports.First) + 1
	start := rand.IntN(n)
	// Two processes that bind one port at the same moment can both fail to listen, so
	// each port is tried twice.
	for try := range 2 * n {
		port := int(ports.First) + (start+try)%n
		ln, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err == nil {
			return ln.(*net.TCPListener), nil
		}
		if ports.First == 0 || !errors.Is(err, syscall.EADDRINUSE) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("all of ports %v are taken; widen ALLSUM_PORTS", ports)
}
